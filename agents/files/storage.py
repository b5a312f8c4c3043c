"""Finds, and where allowed creates, the folders of a job's volumes and checkpoints."""

import fcntl
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from agents.errors import CannotStart
from agents.files.hard_limits import make_folder, set_limit
from agents.files.owner import Owner
from agents.files.workspace import remove_tree
from agents.protocol import Launch, Mount

COPY_TRIES = 5
WAIT_FOR_COPY_S = 0.2


@dataclass(frozen=True)
class Storage:
    checkpoint: Path
    volumes: list[tuple[Mount, Path]]
    created: list[Path]  # new, empty, and still the agent's


def prepare_storage(
    launch: Launch,
    local_checkpoints: Path,
    owner: Owner,
    pause: Callable[[float], None],
    unlocked: Mapping[str, Path] | None = None,
) -> Storage:
    """The caller hands `created` over to the job's user. `pause` sleeps, and raises on a stop.

    `unlocked` has each encrypted volume in the clear, by name.
    """
    volumes = [
        (mount, (unlocked or {})[mount.name] if mount.vault else volume_folder(mount, owner, launch.uid, launch.gid))
        for mount in launch.mounts
    ]
    root = launch.checkpoint.root
    if root is None:
        local_checkpoints.mkdir(mode=0o700, exist_ok=True)
    attempts = _below(Path(root) if root else local_checkpoints, launch.checkpoint.path, "the job's checkpoints")
    make_parents(attempts / "attempt")
    folder = attempts / str(launch.attempt)
    earlier = [int(p.name) for p in attempts.iterdir() if p.name.isdecimal() and int(p.name) < launch.attempt]
    if earlier and not folder.exists():
        with _turn_to_copy(folder, pause):
            if folder.name not in os.listdir(attempts):  # NFS may remember that a name was missing.
                _copy_despite_writers(attempts / str(max(earlier)), folder, owner)
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    return Storage(checkpoint=folder, volumes=volumes, created=[folder] if _unclaimed(folder) else [])


def has_shared_checkpoint(launch: Launch) -> bool | None:
    """Whether the attempt's folder on the operator's storage holds anything. None if the agent cannot tell."""
    if launch.checkpoint.root is not None:
        with suppress(OSError):
            return any(Path(launch.checkpoint.root, launch.checkpoint.path, str(launch.attempt)).iterdir())
    return None


def drop_unused_checkpoint(launch: Launch, local_checkpoints: Path) -> None:
    """Most jobs save no checkpoint. On shared storage the empty folder stays, as other ranks may still use it."""
    if launch.checkpoint.root is None:
        with suppress(OSError, CannotStart):
            attempts = _below(local_checkpoints, launch.checkpoint.path, "the job's checkpoints")
            if [path.name for path in attempts.iterdir()] == [str(launch.attempt)]:
                (attempts / str(launch.attempt)).rmdir()
                attempts.rmdir()


def stored_folder(mount: Mount) -> Path:
    return _below(Path(mount.root), mount.path, f"the volume {mount.name}")


def missing_folder(mount: Mount) -> CannotStart:
    return CannotStart(f"The folder of the volume {mount.name} is missing on this node: {stored_folder(mount)}.")


def volume_folder(mount: Mount, owner: Owner, uid: int, gid: int) -> Path:
    folder = stored_folder(mount)
    if mount.create:
        make_parents(folder)
        with suppress(FileExistsError):
            make_folder(folder, mount.quota_bytes)
        if _unclaimed(folder):
            owner.hand_over([folder], uid, gid)
    if not folder.is_dir():
        raise missing_folder(mount)
    if mount.quota_bytes:
        set_limit(folder, mount.quota_bytes)
    return folder


def _unclaimed(folder: Path) -> bool:
    """Whether the agent made the folder, now or just before it was killed, and has not given it away."""
    status = folder.stat()
    return status.st_uid == os.geteuid() and stat.S_IMODE(status.st_mode) & 0o777 == 0o700 and not os.listdir(folder)


def _below(root: Path, path: str, purpose: str) -> Path:
    if not root.is_absolute() or not root.is_dir():
        raise CannotStart(f"The storage for {purpose} is missing on this node: {root}.")
    top = os.path.realpath(root)
    folder = os.path.realpath(os.path.join(top, path))
    if ".." in path.split("/") or os.path.commonpath([top, folder]) != top:
        raise CannotStart(f"The folder for {purpose} leads outside its storage: {path}.")
    return Path(folder)


def make_parents(folder: Path) -> None:
    # Other projects' folders may lie below the same parents, so these stay the agent's. Nobody else may list them.
    for parent in reversed(list(takewhile(lambda parent: not parent.exists(), folder.parents))):
        parent.mkdir(mode=0o711, exist_ok=True)


@contextmanager
def _turn_to_copy(folder: Path, pause: Callable[[float], None]) -> Iterator[None]:
    """Lets one rank copy for all. Where the storage has no locks each copies, and the quickest wins."""
    lock = folder.with_name(f".{folder.name}.lock")
    descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        while _is_locked_by_another(descriptor):
            pause(WAIT_FOR_COPY_S)
        yield
    finally:
        with suppress(OSError):  # On NFS it is stale once another host has removed it.
            os.close(descriptor)
    with suppress(OSError):
        lock.unlink()


def _is_locked_by_another(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _copy_despite_writers(source: Path, target: Path, owner: Owner) -> None:
    # A node that is cut off may still run the last attempt, and a file that it renames or deletes fails the copy.
    for _ in range(COPY_TRIES - 1):
        with suppress(CannotStart):
            return _copy_once(source, target, owner)
    _copy_once(source, target, owner)


def _copy_once(source: Path, target: Path, owner: Owner) -> None:
    # The copy gets its name only when whole, as a half-copied checkpoint would seed the next attempt.
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        owner.copy(source, draft)
        if not target.exists():
            draft.rename(target)
    except OSError:
        if not target.exists():  # Otherwise another rank was quicker.
            raise
    finally:
        if draft.exists():
            owner.take_back(draft)
            remove_tree(draft)
