"""One claim for each storage in each project's namespace. The agent has no right to the volumes behind them."""

import hashlib
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

from agents import clock
from agents.errors import AgentError, CannotStart
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.problems import Problems

BIND_S = 60
ASK_EVERY_S = 0.5
_DECLARATION = re.compile(r"(/[^\0]+)=([a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?)")


@dataclass(frozen=True)
class Share:
    path: str  # as the operator declared it on the server, and where the agent has it
    storage_class: str  # whose every volume is that folder

    @classmethod
    def parse(cls, text: str) -> "Share":
        if not (found := _DECLARATION.fullmatch(text.strip())):
            raise AgentError(
                f"--storage takes a path and a storage class, as in /mnt/gpuyard=gpuyard, not {text[:200]!r}."
            )
        return cls(posixpath.normpath(found[1]), found[2])

    @property
    def claim(self) -> str:
        return "storage-" + hashlib.sha256(f"{self.path}={self.storage_class}".encode()).hexdigest()[:10]

    def manifest(self) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": self.claim, "annotations": {"gpuyard.io/storage": self.path}},
            "spec": {
                "storageClassName": self.storage_class,
                "accessModes": ["ReadWriteMany"],
                "resources": {"requests": {"storage": "1Gi"}},  # A claim must name a size. It limits nothing.
            },
        }


class Claims:
    def __init__(self, api: Api, problems: Problems) -> None:
        self._api = api
        self._problems = problems

    def ensure(self, namespace: str, share: Share, pause: Callable[[float], None]) -> str:
        """Waits until it is bound, since the kubelet would wait for ever. Raises CannotStart and ApiError."""
        key, until = f"storage_unbound:{namespace}/{share.claim}", clock.now() + BIND_S
        while state := self._obstacle(namespace, share):
            if clock.now() > until:
                cause = f"The claim {share.claim} in {namespace}, for the storage at {share.path}, {state}."
                fix = (
                    f"The storage class {share.storage_class} needs a free ReadWriteMany volume for each project, or a "
                    f"provisioner that binds at once. `kubectl -n {namespace} describe pvc {share.claim}` tells more."
                )
                self._problems.report(key, cause, fix)
                raise CannotStart(f"{cause} Tell an operator.")
            pause(ASK_EVERY_S)
        self._problems.clear(key)
        return share.claim

    def _obstacle(self, namespace: str, share: Share) -> str:
        collection = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
        try:
            claim = self._api.find(f"{collection}/{share.claim}") or self._api.create(collection, share.manifest())
        except ApiError as error:
            if error.passing or error.right:
                raise
            return f"was refused: {error.message[:500].rstrip('.')}"
        if claim["metadata"].get("deletionTimestamp"):
            return "is being deleted"
        return {"Bound": "", "Lost": "has lost its volume"}.get(claim.get("status", {}).get("phase"), "got no volume")
