"""A member's folder in memory, for what must not reach a disk. It outlasts the agent, but not a reboot."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from agents.files.workspace import Workspace
from agents.logs.spool import SPARE
from agents.state import read_or_spare

MEMORY = "/dev/shm"
_LINK = "memory"


def find_memory(workspace: Workspace) -> Path | None:
    with suppress(OSError):
        folder = (workspace.root / _LINK).readlink()
        # After a reboot, anybody could make a folder of that name.
        if stat.S_ISDIR((found := folder.lstat()).st_mode) and found.st_uid == os.geteuid():
            return folder
    return None


def memory_of(workspace: Workspace) -> Path:
    if folder := find_memory(workspace):
        return folder
    folder = Path(tempfile.mkdtemp(prefix="gpuyard-", dir=MEMORY))
    (workspace.root / _LINK).unlink(missing_ok=True)
    (workspace.root / _LINK).symlink_to(folder)
    return folder


def secrets_folder(workspace: Workspace) -> Path:
    """The part that the job may read. Nobody else can, as the folder above it is closed."""
    folder = memory_of(workspace) / "secrets"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder


def make_spare(workspace: Workspace) -> None:
    """Room for the member's log and record while the disk is full. It is linked now, while there is room for that."""
    (memory_of(workspace) / SPARE).mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (workspace.log / SPARE).symlink_to(f"../{_LINK}/{SPARE}")


def spare_record(workspace: Workspace) -> Path:
    return workspace.log / SPARE / workspace.record.name


def read_record(workspace: Workspace) -> str:
    if find_memory(workspace):
        return read_or_spare(workspace.record, spare_record(workspace))
    return workspace.record.read_text(encoding="utf-8")


def release_memory(workspace: Workspace) -> None:
    if folder := find_memory(workspace):
        shutil.rmtree(folder, ignore_errors=True)
