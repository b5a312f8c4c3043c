"""The agent's state folder: its lock, its credentials, and files that must survive a kill."""

import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from agents import clock
from agents.errors import AgentError
from agents.protocol import Credentials

log = logging.getLogger(__name__)
Value = TypeVar("Value", bound=BaseModel)

CREDENTIALS_FILE = "credentials.json"


def default_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/gpuyard-agent")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gpuyard-agent"


def lock_folder(folder: Path) -> int:
    """Makes the folder this process's own until it ends or closes the returned descriptor."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / "agent.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise AgentError(f"Cannot use the state folder {folder}: {error.strerror}. Give another --state.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise AgentError(f"Another agent is using {folder}. Stop it, or give another --state.") from None
    return descriptor


def write_private(path: Path, text: str, *, flush: bool = False) -> None:
    """Replaces the file in one step. With `flush` it also survives a power cut."""
    draft, left = path.with_name(f".{path.name}.draft"), text.encode()
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:  # A file object would double the system calls, and a member's start writes six such files.
        while left:
            left = left[os.write(descriptor, left) :]
        if flush:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    os.replace(draft, path)


def write_or_spare(path: Path, spare: Path, text: str) -> None:
    """While the disk is full, the text is kept at `spare`, in memory."""
    try:
        write_private(path, text)
    except OSError:
        write_private(spare, text)
    else:
        spare.unlink(missing_ok=True)


def read_or_spare(path: Path, spare: Path) -> str:
    with suppress(FileNotFoundError):
        return spare.read_text(encoding="utf-8")
    return path.read_text(encoding="utf-8")


class Kept(Generic[Value]):
    """A value that outlives the agent if it can. Neither a damaged file nor a full disk stops the agent."""

    def __init__(self, path: Path, shape: type[Value]) -> None:
        self._path = path
        try:
            self.value = shape.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            self.value = shape()

    def save(self) -> None:
        try:
            write_private(self._path, self.value.model_dump_json())
        except OSError as error:
            log.warning("Cannot write %s: %s", self._path, error.strerror)


class _Scale(BaseModel):
    boot: str = ""
    epoch: float | None = None


def keep_clock(folder: Path, boot: str) -> None:
    """Or a restart after the host's clock was set would move the deadline of every member."""
    kept = Kept(folder / "clock.json", _Scale)
    scale = _Scale(boot=boot, epoch=clock.adopt_scale(kept.value.epoch if boot and kept.value.boot == boot else None))
    if scale != kept.value:
        kept.value = scale
        kept.save()


def save_credentials(folder: Path, credentials: Credentials) -> None:
    write_private(folder / CREDENTIALS_FILE, credentials.model_dump_json(indent=2), flush=True)


def load_credentials(folder: Path) -> Credentials:
    path = folder / CREDENTIALS_FILE
    try:
        return Credentials.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise AgentError(f"{path} does not exist. Enrol this host first, with `gpuyard-agent join`.") from None
    except OSError as error:
        raise AgentError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValidationError, UnicodeError):
        raise AgentError(f"{path} is damaged. Remove it and enrol this host again.") from None
