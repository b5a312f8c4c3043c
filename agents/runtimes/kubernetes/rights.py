"""The rights that the agent lacks, each named until the API server says that it has been granted."""

import threading
from collections import defaultdict

from agents.runtimes.kubernetes.api import Api, ApiError, Right
from agents.runtimes.kubernetes.lease import NAME
from agents.runtimes.kubernetes.namespaces import is_in_use
from agents.runtimes.kubernetes.problems import Problems

MAX_WATCHED = 200
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def needed(namespace: str) -> list[Right]:
    """What it has in a project's namespace follows from the last two."""
    own = [("secrets", ""), ("leases", "coordination.k8s.io")]
    return [
        *(Right(verb, resource) for resource in ("nodes", "pods") for verb in ("list", "watch")),
        *(Right("create", resource, group, namespace) for resource, group in own),
        *(Right(verb, resource, group, namespace, NAME) for resource, group in own for verb in ("get", "update")),
        *(Right(verb, "namespaces") for verb in ("create", "get", "list", "patch")),
        Right("create", "rolebindings", "rbac.authorization.k8s.io"),
        Right("bind", "clusterroles", "rbac.authorization.k8s.io", name="gpuyard-project"),
    ]


def fix_for(namespace: str) -> str:
    fix = "Apply deploy/kubernetes/rights.yaml of this version, and run the agent as its service account."
    return fix if namespace == "gpuyard" else f"{fix} Make its Role and RoleBinding in the namespace {namespace} too."


def is_granted(api: Api, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    review = api.call("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}}, guarded=False, retry_for_s=0.1)
    return bool(review.get("status", {}).get("allowed"))


def in_words(rights: list[Right]) -> str:
    """As in: list or watch nodes; create secrets in the namespace gpuyard."""
    verbs: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for right in rights:
        verbs[right.resource, right.group, right.namespace][right.verb] = None
    return "; ".join(
        f"{' or '.join(its)} {'.'.join(filter(None, [resource, group]))}"
        + (namespace and f" in the namespace {namespace}")
        for (resource, group, namespace), its in verbs.items()
    )


class Rights:
    def __init__(self, api: Api, problems: Problems, namespace: str) -> None:
        self._api = api
        self._problems = problems
        self._namespace = namespace
        self._doubted = dict.fromkeys(needed(namespace))
        self._user = ""
        self._lock = threading.Lock()
        api.on_refusal = self._refused

    def review(self) -> None:
        """A refusal alone is not reported, since a new namespace's binding takes a moment to count."""
        with self._lock:
            doubted = list(self._doubted)
        try:
            lacking = [right for right in doubted if not is_granted(self._api, right) and self._is_due(right)]
        except ApiError:
            return
        with self._lock:
            for right in set(doubted) - set(lacking):
                del self._doubted[right]
        if lacking:
            who = f"The agent, as {self._user}," if self._user else "The agent"
            self._problems.report("missing_rights", f"{who} may not {in_words(lacking)}.", fix_for(self._namespace))
        else:
            self._problems.clear("missing_rights")

    def _is_due(self, right: Right) -> bool:
        """Its rights in a project's namespace go with that, and it has none in a stranger's."""
        return right.namespace in ("", self._namespace) or is_in_use(self._api, right.namespace, self._namespace)

    def _refused(self, right: Right, user: str) -> None:
        with self._lock:
            if len(self._doubted) < MAX_WATCHED:
                self._user = user
                self._doubted[right if right.name == NAME else right._replace(name="")] = None
