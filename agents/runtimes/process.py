"""Runs jobs as plain processes of the agent's own user. It isolates nothing, and is only for trying GPUyard out."""

import json
import marshal
import os
import pwd
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from agents import clock
from agents.errors import CannotEnter, CannotStart
from agents.files.owner import Owner
from agents.files.storage import Storage
from agents.files.workspace import Workspace
from agents.logs.shipper import LogShipper
from agents.probes.usage import Usage, process_usage
from agents.protocol import Fault, Launch, RuntimeName, Size
from agents.runtimes import supervisor
from agents.runtimes.driver import (
    IMAGE_REQUESTED,
    Container,
    Exit,
    Visit,
    command_line,
    job_environment,
    job_secrets,
    volume_variable,
)
from agents.runtimes.ports import connect_to_loopback
from agents.runtimes.process_visit import ProcessVisit
from agents.state import write_private

INHERITED = ("LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH")
_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from agents.runtimes.nursery import main; main()"


class ProcessDriver:
    name: RuntimeName = "process"

    def __init__(self, state: Path) -> None:
        self.owner = Owner()
        self.path = _path_with_python(state / "bin")
        self._lock = threading.Lock()
        self._nursery: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # The first job then tries again.
            self._nursery = _spawn_nursery()

    def folders(self) -> list[Path]:
        return []

    def faults(self) -> list[Fault]:
        return []

    def members_present(self) -> list[int] | None:
        return None

    def prune_images(self, keep_s: float, needs_room: Callable[[], bool]) -> None:
        pass

    def container(self, member_id: int, launch: Launch, workspace: Workspace, log: LogShipper) -> Container:
        return Process(self, launch, workspace, log)

    def remove_strays(self, known: Collection[int], unreadable: Collection[Workspace]) -> None:
        for workspace in unreadable:
            _kill_orphans(workspace)

    def start_supervisor(self, instructions: bytes) -> bool:
        with self._lock:
            if self._nursery is None or self._nursery.poll() is not None:
                self.close()
                self._nursery = _spawn_nursery()
            assert self._nursery.stdin
            assert self._nursery.stdout
            self._nursery.stdin.write(instructions)
            self._nursery.stdin.flush()
            return self._nursery.stdout.read(1) == supervisor.STARTED

    def close(self) -> None:
        """Jobs run on."""
        if nursery := self._nursery:
            self._nursery = None
            nursery.communicate()


class Process:
    def __init__(self, driver: ProcessDriver, launch: Launch, workspace: Workspace, log: LogShipper) -> None:
        self._driver = driver
        self._launch = launch
        self._workspace = workspace
        self._control = workspace.control
        self._log = log
        self._instructions = b""

    def has_started(self) -> bool:
        return (self._control / "started").exists()

    def is_running(self) -> bool:
        try:  # The FIFO opens only while the supervisor reads it.
            os.close(os.open(self._control / "orders", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def prepare(self, storage: Storage, pause: Callable[[float], None], tell: Callable[[str], None]) -> None:
        launch, workspace = self._launch, self._workspace
        command = command_line(launch, default=[])
        if not command:
            raise CannotStart("The job has no command, and this node runs plain processes, so it cannot use an image.")
        if launch.env.get(IMAGE_REQUESTED) == "1":
            self._log.note(f"This node runs jobs as plain processes, so the image {launch.image} is not used.")
        for mount, _ in storage.volumes:
            self._log.note(
                f"This node runs jobs as plain processes, so the volume {mount.name} is not at {mount.target}. "
                f"Its path is in ${volume_variable(mount.name)}."
            )
        os.mkfifo(self._control / "orders", 0o600)
        os.mkfifo(self._control / "news", 0o600)
        (self._control / "exit").write_text(" " * 64)  # The result must find room even on a full disk.
        folders = (str(self._control), str(workspace.log))
        environment = self._environment(storage)
        write_private(self._control / "environment", json.dumps(environment))
        job = (command, self._with_secrets(environment), str(workspace.work))
        self._instructions = marshal.dumps((*folders, launch.memory_mib * 2**20, *job))

    def start(self) -> None:
        if not self._driver.start_supervisor(self._instructions):
            raise CannotStart("The node could not start a process for it.")

    def wait(self) -> Exit:
        with suppress(FileNotFoundError):
            self._follow_news()
        try:
            code, at, out_of_memory = (self._control / "exit").read_text().split()
            return Exit(int(code), clock.from_wall(float(at)), out_of_memory == "1")
        except (FileNotFoundError, ValueError):
            _kill_orphans(self._workspace)
            return Exit(None, clock.now())

    def usage(self) -> Usage | None:
        try:
            first, _, earlier = (self._control / "started").read_text().partition(" ")
            pid, earlier_s = int(first), float(earlier or 0)  # An older agent's supervisor gives only its pid.
        except (OSError, ValueError):
            return None
        usage = process_usage(pid, supervisor.descendants(pid), earlier_s)
        return usage if self.is_running() else None  # The supervisor may have gone on to another job.

    def last_egress(self) -> int | None:
        return None

    def written_bytes(self) -> int:
        return 0

    def connect(self, port: int, timeout_s: float) -> socket.socket:
        # The loopback is the host's, where a port may be that of another job or of the server.
        if port != self._launch.port and not any(_listens(it, port) for it in _processes_of(self._workspace)):
            raise ConnectionRefusedError("None of its processes listens there")
        return connect_to_loopback(socket.socket, port, timeout_s)

    def enter(self, command: list[str], terminal: Size | None) -> Visit:
        try:
            environment = json.loads((self._control / "environment").read_bytes())
        except OSError:
            raise CannotEnter("This job was started by an earlier version of the agent. Run it again.") from None
        (self._control / "visited").touch()
        return ProcessVisit(command, terminal, self._with_secrets(environment), self._workspace.work)

    def terminate(self) -> None:
        self._order(supervisor.TERMINATE)

    def kill(self) -> None:
        self._order(supervisor.KILL)

    def remove(self) -> None:
        if (self._control / "visited").exists():
            _kill_orphans(self._workspace)
        while self.is_running():
            self.kill()
            time.sleep(0.005)

    def _follow_news(self) -> None:
        with open(os.open(self._control / "news", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as news:
            poller = select.poll()
            poller.register(news, select.POLLIN)
            while (heard := news.read(2**16)) != b"":  # None means no news yet, and b"" that the supervisor has gone.
                if heard:
                    self._log.notify()
                poller.poll()

    def _order(self, order: bytes) -> None:
        with suppress(OSError):  # Nobody reads the FIFO once the job has ended.
            descriptor = os.open(self._control / "orders", os.O_WRONLY | os.O_NONBLOCK)
            with open(descriptor, "wb", buffering=0) as orders:
                orders.write(order)

    def _environment(self, storage: Storage) -> dict[str, str]:
        own = job_environment(
            self._launch,
            user=_user_name(),
            home=str(self._workspace.home),
            path=self._driver.path,
            outputs=str(self._workspace.outputs),
            checkpoint=str(storage.checkpoint),
            volumes={mount.name: str(folder) for mount, folder in storage.volumes},
        )
        inherited = {"LANG": "C.UTF-8"} | {name: os.environ[name] for name in INHERITED if name in os.environ}
        return inherited | own

    def _with_secrets(self, environment: dict[str, str]) -> dict[str, str]:
        return environment | job_secrets(self._launch) | {"CUDA_VISIBLE_DEVICES": ",".join(self._launch.gpus)}


def _spawn_nursery() -> subprocess.Popen[bytes]:
    packages = Path(supervisor.__file__).parents[2]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, packages],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={name: os.environ[name] for name in INHERITED if name in os.environ},
        start_new_session=True,
    )


def _kill_orphans(workspace: Workspace) -> None:
    """Ends what no supervisor will: what is left of a job whose own was killed, and what visitors started."""
    for process in _processes_of(workspace):
        with suppress(psutil.Error, OSError):
            process.kill()


def _processes_of(workspace: Workspace) -> Iterator[psutil.Process]:
    """Unlike a process id, a job's output folder is its alone."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("GPUYARD_OUTPUT_DIR") == str(workspace.outputs):
                yield process


def _listens(process: psutil.Process, port: int) -> bool:
    try:
        return any(it.status == psutil.CONN_LISTEN and it.laddr[1:] == (port,) for it in process.net_connections("tcp"))
    except psutil.Error:
        return False


def _path_with_python(folder: Path) -> str:
    path = os.environ.get("PATH") or os.defpath
    if shutil.which("python", path=path):
        return path
    folder.mkdir(exist_ok=True)
    # A script, because Python called through a link elsewhere does not find its virtual environment.
    python = shutil.which("python3", path=path) or sys.executable
    (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
    (folder / "python").chmod(0o755)
    return f"{path}:{folder}"


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return "gpuyard"
