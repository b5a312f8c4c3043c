"""One project's namespace, and the objects that fence it. Each step looks first, and writes only what differs."""

import time
from collections.abc import Callable, Mapping

from agents import clock
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.cluster import OWNER_LABEL
from agents.runtimes.kubernetes.labels import PROJECT, namespace_of
from agents.runtimes.kubernetes.quotas import as_quantities, in_thousandths

NAMESPACES = "/api/v1/namespaces"
BINDING, ROLE, QUOTA = "gpuyard-agent", "gpuyard-project", "gpuyard"
DENY_POLICY, EGRESS_POLICY, GANG_POLICY = "gpuyard-deny", "gpuyard-egress", "gpuyard-gang-"
RESTRICTED = {
    "pod-security.kubernetes.io/enforce": "restricted",
    "pod-security.kubernetes.io/enforce-version": "latest",
}
TAKES_EFFECT_S = 15
_RBAC = "rbac.authorization.k8s.io"


class Foreign(Exception):
    """The name is taken by a namespace that the agent did not make."""


class Terminating(Exception):
    """Somebody has deleted the namespace, and it is not gone yet."""


class Namespace:
    """Its methods raise `ApiError`."""

    def __init__(self, api: Api, owner: str, project: str) -> None:
        self.name = namespace_of(owner, project)
        self._api = api
        self._owner = owner
        self._labels = {OWNER_LABEL: owner, PROJECT: self.name.removeprefix(f"{owner}-"), **RESTRICTED}
        self._path = f"{NAMESPACES}/{self.name}"

    def claim(self, *, create: bool) -> bool:
        """Whether it exists. If so, it is restricted, and the agent has its rights there."""
        found = self._api.find(self._path)
        if found is None and not create:
            return False
        if found is None:
            self._create(NAMESPACES, {"metadata": {"name": self.name, "labels": self._labels}})
            found = self._api.get(self._path)
        labels = found["metadata"].get("labels", {})
        if labels.get(OWNER_LABEL) != self._owner:
            raise Foreign
        if found["metadata"].get("deletionTimestamp"):
            raise Terminating
        if not self._labels.items() <= labels.items():
            self._api.patch(self._path, {"metadata": {"labels": self._labels}})
        self._bind()
        return True

    def set_quota(self, hard: Mapping[str, int]) -> None:
        collection, spec = f"{self._path}/resourcequotas", {"hard": as_quantities(hard)}
        path, body = f"{collection}/{QUOTA}", self._object(QUOTA, spec=spec)
        found = self._api.find(path)
        if found is None:
            self._create(collection, body)
        elif found["spec"].keys() - {"hard"} or in_thousandths(found["spec"].get("hard", {})) != hard:
            self._api.replace(path, body)
        else:
            return
        # The API server goes by the status, which a controller fills in.
        _await(lambda: in_thousandths(self._api.get(path)["status"].get("hard", {})) == hard)

    def set_policies(self, specs: Mapping[str, Json]) -> None:
        """Removes those of other gangs, and leaves alone any that the cluster's operators have added."""
        collection = f"/apis/networking.k8s.io/v1/namespaces/{self.name}/networkpolicies"
        found = {policy["metadata"]["name"]: policy["spec"] for policy in self._api.list(collection)}
        for name, spec in specs.items():
            if name not in found:
                self._create(collection, self._object(name, spec=spec))
            elif found[name] != spec:
                self._api.replace(f"{collection}/{name}", self._object(name, spec=spec))
        for name in found.keys() - specs.keys():
            if name.startswith(GANG_POLICY):
                self._api.delete(f"{collection}/{name}")

    def _bind(self) -> None:
        collection = f"/apis/{_RBAC}/v1/namespaces/{self.name}/rolebindings"
        subjects = [{"apiGroup": _RBAC, "kind": "User", "name": self._user()}]
        role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": ROLE}
        body = self._object(BINDING, subjects=subjects, roleRef=role)
        found = self._api.find(f"{collection}/{BINDING}")
        if found is None:
            self._create(collection, body)
        elif found.get("subjects") != subjects or found["roleRef"] != role:
            self._api.replace(f"{collection}/{BINDING}", body)
        else:
            return
        _await(self._has_rights)
        # No pod is admitted until a controller has made this.
        _await(lambda: self._api.find(f"{self._path}/serviceaccounts/default") is not None)

    def _user(self) -> str:
        review = self._api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {"kind": "SelfSubjectReview"})
        return str(review["status"]["userInfo"]["username"])

    def _has_rights(self) -> bool:
        asked = {"spec": {"resourceAttributes": {"namespace": self.name, "verb": "create", "resource": "pods"}}}
        review = self._api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", asked)
        return bool(review["status"]["allowed"])

    def _object(self, name: str, **fields: object) -> Json:
        return {"metadata": {"name": name, "labels": {OWNER_LABEL: self._owner}}, **fields}

    def _create(self, collection: str, body: Json) -> None:
        try:
            self._api.create(collection, body)
        except ApiError as error:
            if error.status != 409:
                raise


def is_in_use(api: Api, name: str, owner: str) -> bool:
    """Whether the agent has made this namespace, and nobody has deleted it. True if it cannot tell."""
    try:
        metadata = (api.find(f"{NAMESPACES}/{name}") or {}).get("metadata", {})
    except ApiError:
        return True
    return metadata.get("labels", {}).get(OWNER_LABEL) == owner and not metadata.get("deletionTimestamp")


def _await(holds: Callable[[], bool]) -> None:
    """Gives up quietly: whatever needed it then fails with the API server's own words."""
    until, pauses = clock.now() + TAKES_EFFECT_S, clock.backoff(1)
    while not holds() and clock.now() < until:
        time.sleep(next(pauses))
