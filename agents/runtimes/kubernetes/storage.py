"""The operator's storage, as a cluster's pods get it.

Nothing in a `restricted` pod can give a folder to another user. So the agent mounts the storage as a host does, and
makes, hands over and copies folders with a host's code. A pod then mounts only its own, from its namespace's claim.
"""

import os
import posixpath
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agents.errors import AgentError, CannotStart
from agents.files.owner import Owner, RootOwner
from agents.files.storage import has_shared_checkpoint, prepare_storage, volume_folder
from agents.files.workspace import remove_tree
from agents.protocol import Launch, RuntimeName
from agents.runtimes.inside import CHECKPOINT
from agents.runtimes.kubernetes.api import Api, Json
from agents.runtimes.kubernetes.carrier import Carrier
from agents.runtimes.kubernetes.claims import Claims, Share
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.streams import CommandFailed, PodLine
from agents.server import Server
from agents.surveys import Surveyor
from agents.volumes.keeper import Keeper

MARK = ".gpuyard-storage"  # It holds one random name, by which a pod shows that it has the agent's folder.
MARKS = "/gpuyard-marks"  # Below /gpuyard, a job could move it away.


@dataclass
class PodStorage:
    volumes: list[Json] = field(default_factory=list)
    job_mounts: list[Json] = field(default_factory=list)
    helper_mounts: list[Json] = field(default_factory=list)
    targets: dict[str, str] = field(default_factory=dict)  # by the volume's name
    notes: list[str] = field(default_factory=list)


class ClusterStorage:
    name: RuntimeName = "kubernetes"

    def __init__(self, api: Api, problems: Problems, state: Path, declared: Iterable[str] = ()) -> None:
        """Each of `declared` is PATH=CLASS. Raises AgentError."""
        self._problems = problems
        self._claims = Claims(api, problems)
        self._shares = {share.path: share for share in parse_shares(declared) if self._is_usable(share)}
        self._carried = state / "checkpoints"
        self.owner: Owner = RootOwner()
        self.carrier = Carrier(self._carried)
        self.keeper = Keeper(self, None, sorted(self._shares))
        self.scratch = state / "uploads"
        remove_tree(self.scratch)
        self.scratch.mkdir(mode=0o700)

    def start(self, server: Server) -> None:
        Surveyor(server, self.owner, self._carried).start()

    def prepare(self, namespace: str, launch: Launch, pause: Callable[[float], None]) -> PodStorage:
        """Before the pod is made. Raises CannotStart and ApiError. `pause` sleeps, and raises on a stop."""
        if encrypted := [mount.name for mount in launch.mounts if mount.vault]:
            raise CannotStart(f"The volume {encrypted[0]} is encrypted, and a pod cannot mount it.")
        result = PodStorage()
        for share in self._shares_of(launch):
            claim = self._claims.ensure(namespace, share, pause)
            result.volumes.append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
            if _mark_of(share):
                result.helper_mounts.append(_mount(share, Path(share.path, MARK), f"{MARKS}/{claim}", read_only=True))
        try:
            result.job_mounts.append(self._checkpoint(launch, pause, result))
            for mount in launch.mounts:
                folder = volume_folder(mount, self.owner, launch.uid, launch.gid)
                result.job_mounts.append(_mount(self._share(mount.root), folder, mount.target, mount.read_only))
        except OSError as error:
            raise CannotStart(f"The cluster's agent could not prepare the job's folders: {error}.") from None
        result.targets = {mount.name: mount.target for mount in launch.mounts}
        result.notes = [mount.note for mount in launch.mounts if mount.note]
        return result

    def verify(self, line: PodLine, helper: str, launch: Launch) -> None:
        """A class that gives each claim a new disk would take the job's files, and no host would ever find them."""
        for share in self._shares_of(launch):
            if not (mark := _mark_of(share)):
                continue
            key = f"storage_differs:{line.namespace}/{share.claim}"
            try:
                line.run(helper, ["sh", "-c", 'test -e "$0"', f"{MARKS}/{share.claim}/{mark}"])
            except CommandFailed:
                cause = f"The claim {share.claim} in {line.namespace} is not the storage at {share.path}."
                fix = f"Make every volume of the class {share.storage_class} that same folder, and delete the claim."
                self._problems.report(key, cause, fix)
                raise CannotStart(f"{cause} Tell an operator.") from None
            self._problems.clear(key)

    def has_checkpoint(self, launch: Launch) -> bool | None:
        return has_shared_checkpoint(launch)

    def _checkpoint(self, launch: Launch, pause: Callable[[float], None], result: PodStorage) -> Json:
        if launch.checkpoint.root is None:
            mount = {"name": "checkpoint", "mountPath": CHECKPOINT}
            result.volumes.append({"name": "checkpoint", "emptyDir": {}})
            result.helper_mounts.append(mount)
            return mount
        storage = prepare_storage(launch.model_copy(update={"mounts": []}), self._carried, self.owner, pause)
        self.owner.hand_over(storage.created, launch.uid, launch.gid)
        return _mount(self._share(launch.checkpoint.root), storage.checkpoint, CHECKPOINT, read_only=False)

    def _shares_of(self, launch: Launch) -> list[Share]:
        roots = filter(None, [launch.checkpoint.root, *(mount.root for mount in launch.mounts)])
        return list(dict.fromkeys(map(self._share, roots)))

    def _share(self, root: str) -> Share:
        if share := self._shares.get(posixpath.normpath(root)):
            return share
        raise CannotStart(f"This cluster no longer reaches the storage at {root}.")

    def _is_usable(self, share: Share) -> bool:
        if not os.path.isdir(share.path):
            cause, fix = f"The agent has no folder {share.path}", "Mount the storage there, and restart the agent."
        elif os.geteuid():
            cause = f"The agent is not root, and cannot give folders in {share.path} to projects"
            fix = "Run it as deploy/kubernetes/storage/agent.yaml does."
        else:
            return True
        consequence = "so jobs with volumes or checkpoints on that storage keep away from this cluster"
        self._problems.report(f"storage_unusable:{share.path}", f"{cause}, {consequence}.", fix, warning=True)
        return False


def parse_shares(declared: Iterable[str]) -> list[Share]:
    shares: dict[str, Share] = {}
    for text in declared:
        share = Share.parse(text)
        if shares.setdefault(share.path, share) != share:
            raise AgentError(f"--storage gives {share.path} two storage classes. Give it one.")
    return list(shares.values())


def _mark_of(share: Share) -> str | None:
    """None for a storage that the agent can only read."""
    folder = Path(share.path, MARK)
    with suppress(OSError):
        if not (folder.is_dir() and os.listdir(folder)):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            (folder / secrets.token_hex(8)).touch()
        return min(os.listdir(folder))
    return None


def _mount(share: Share, folder: Path, target: str, read_only: bool) -> Json:
    # The kubelet follows no link that leads out of a volume, as every absolute one does on its node.
    below = folder.resolve().relative_to(Path(share.path).resolve())
    mount = {"name": share.claim, "mountPath": target, "subPath": str(below)}
    return mount | ({"readOnly": True, "recursiveReadOnly": "IfPossible"} if read_only else {})
