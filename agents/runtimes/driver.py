"""What differs between the runtimes that really run programs, and the parts of a launch that they share."""

import re
import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agents.files.owner import Owner
from agents.files.storage import Storage
from agents.files.workspace import Workspace
from agents.logs.shipper import LogShipper
from agents.probes.usage import Usage
from agents.protocol import GANG_FOLDER, LAUNCHER, Fault, Launch, RuntimeName, Size

AUTHORITY_FILE = ".gpuyard-ca.pem"  # in the job's home
IMAGE_REQUESTED = "GPUYARD_IMAGE_REQUESTED"
BEST_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec /bin/sh"]
TERMINAL_TYPE = "xterm-256color"

# One shell runs the setup and becomes the command, so that `cd`, `export` and `. venv/bin/activate` carry over.
_SETUP_THEN_COMMAND = 'set -e; eval "$1"; set +e; shift; exec "$@"'


@dataclass(frozen=True)
class Exit:
    code: int | None  # None: the program disappeared, and nobody saw it end
    at: float
    out_of_memory: bool = False


class Visit(Protocol):
    """A user's command inside a member. One thread reads while another writes."""

    def read(self) -> tuple[int, bytes] | None:
        """The next output, with its channel. None at the end."""

    def write(self, data: bytes) -> None:
        """Nothing at all ends the input."""

    def resize(self, size: Size) -> None: ...

    def wait(self) -> int: ...

    def hang_up(self) -> None:
        """Sends SIGHUP to a command that still runs."""


class Container(Protocol):
    """One member's program. It outlives the agent, and a new object for the same member finds it again."""

    def has_started(self) -> bool: ...

    def is_running(self) -> bool: ...

    def prepare(self, storage: Storage, pause: Callable[[float], None], tell: Callable[[str], None]) -> None:
        """Does all that can be done ahead. `pause` sleeps, and raises on a stop. `tell` reports on a pull."""

    def start(self) -> None: ...

    def wait(self) -> Exit:
        """Returns when the program has ended and all of its output is in the spool."""

    def usage(self) -> Usage | None:
        """Must not block. None if its processes cannot be found."""

    def last_egress(self) -> int | None:
        """Once it has ended: all the bytes that it sent to others than its gang, if that is known."""

    def written_bytes(self) -> int:
        """On the host's disk, outside its workspace."""

    def connect(self, port: int, timeout_s: float) -> socket.socket:
        """To the member's loopback. Raises OSError."""

    def enter(self, command: list[str], terminal: Size | None) -> Visit:
        """Raises CannotEnter."""

    def terminate(self) -> None:
        """Called every second until the end. The program gets one SIGTERM."""

    def kill(self) -> None: ...

    def remove(self) -> None: ...


class Driver(Protocol):
    name: RuntimeName
    owner: Owner

    def folders(self) -> list[Path]:
        """Where else than in the state folder it needs room."""

    def faults(self) -> list[Fault]:
        """What keeps it from running jobs now."""

    def members_present(self) -> list[int] | None:
        """Those that have a container, running or not. None if that cannot be told."""

    def prune_images(self, keep_s: float, needs_room: Callable[[], bool]) -> None: ...

    def container(self, member_id: int, launch: Launch, workspace: Workspace, log: LogShipper) -> Container: ...

    def remove_strays(self, known: Collection[int], unreadable: Collection[Workspace]) -> None:
        """Ends whatever this agent once started and has no record of."""


def command_line(launch: Launch, default: list[str]) -> list[str]:
    command = ["/bin/sh", "-c", launch.command] if isinstance(launch.command, str) else launch.command or default
    if command and launch.gang and LAUNCHER in launch.gang.files:
        command = ["/bin/sh", f"{GANG_FOLDER}/{LAUNCHER}", *command]
    if command and launch.setup:
        return ["/bin/sh", "-c", _SETUP_THEN_COMMAND, "sh", launch.setup, *command]
    return command


def job_environment(
    launch: Launch, *, user: str, home: str, path: str, outputs: str, checkpoint: str, volumes: dict[str, str]
) -> dict[str, str]:
    """All variables but the secrets. The job may change the first few, and never those that name paths or devices."""
    return {
        "PATH": f"{home}/.local/bin:{path}",  # where `pip install --user` puts commands
        "PYTHONUNBUFFERED": "1",
        **({"GPUYARD_CA_FILE": f"{home}/{AUTHORITY_FILE}"} if launch.authority else {}),
        **{name: value for name, value in launch.env.items() if name != IMAGE_REQUESTED},
        **{volume_variable(name): folder for name, folder in volumes.items()},
        "GPUYARD_OUTPUT_DIR": outputs,
        "GPUYARD_CHECKPOINT_DIR": checkpoint,
        "HOME": home,
        "USER": user,
        "NVIDIA_VISIBLE_DEVICES": ",".join(launch.gpus) or "void",
    }


def volume_variable(name: str) -> str:
    return "GPUYARD_VOLUME_" + re.sub("[^A-Z0-9]", "_", name.upper())


def job_secrets(launch: Launch) -> dict[str, str]:
    """The secrets, less any that would replace a variable of the agent's."""
    reserved = re.compile(r"HOME|USER|NVIDIA_VISIBLE_DEVICES|GPUYARD_(OUTPUT_DIR|CHECKPOINT_DIR|VOLUME_.*)")
    return {name: value for name, value in launch.secrets.items() if not reserved.fullmatch(name)}
