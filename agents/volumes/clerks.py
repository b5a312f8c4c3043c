"""Starts a clerk as the project's user, in whichever way this agent's own rights allow."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from agents.errors import CannotStart
from agents.files.owner import Owner
from agents.protocol import RuntimeName
from agents.runtimes.docker.driver import DockerDriver
from agents.runtimes.docker.host_programs import HOST_PROGRAMS, HostPrograms
from agents.volumes import clerk

# It returns when the clerk has ended.
RunClerk = Callable[[Path, dict[str, Any], socket.socket], None]

_PYTHON = [os.path.realpath(sys.executable), "-I", "-S"]
_FAILURE = "The host could not open the folder"


class Site(Protocol):
    """A host's driver, or a cluster's storage."""

    name: RuntimeName
    owner: Owner


def clerks_for(driver: Site) -> RunClerk:
    if isinstance(driver, DockerDriver) and os.geteuid():
        return partial(run_in_engine, driver.programs)
    if driver.name == "process":  # Its jobs run as the agent's own user.
        return lambda folder, orders, connection: run_here(folder, orders | {"uid": None}, connection)
    return run_here


def run_here(folder: Path, orders: dict[str, Any], connection: socket.socket) -> None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        _hand_over(ours, orders, connection)
        command = [*_PYTHON, clerk.__file__, str(folder)]
        done = subprocess.run(command, stdin=theirs.fileno(), stderr=subprocess.PIPE, env={}, cwd="/")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CannotStart(f"{_FAILURE}: {last_line}")


def run_in_engine(programs: HostPrograms, folder: Path, orders: dict[str, Any], connection: socket.socket) -> None:
    """For an agent that is not root, and so cannot become another user by itself."""
    python = Path(sys.base_prefix).resolve()
    with (
        tempfile.TemporaryDirectory() as name,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as desk,
        ThreadPoolExecutor(1) as thread,
    ):
        Path(name, "clerk.py").write_bytes(Path(clerk.__file__).read_bytes())
        desk.bind(f"{name}/socket")
        desk.listen()
        desk.settimeout(0.2)
        folders = {"/volume": folder, "/desk": Path(name)}
        if not any(python.is_relative_to(mounted) for mounted in HOST_PROGRAMS):
            folders[str(python)] = python
        running = thread.submit(
            programs.run,
            [*_PYTHON, "-B", "/desk/clerk.py", "/volume", "/desk/socket"],
            folders=folders,
            failure=_FAILURE,
            network_mode="none",
            cap_add=["DAC_OVERRIDE", "SETUID", "SETGID"],
        )
        while not running.done():
            with suppress(TimeoutError), desk.accept()[0] as caller:
                _hand_over(caller, orders, connection)
                break
        running.result()


def _hand_over(desk: socket.socket, orders: dict[str, Any], connection: socket.socket) -> None:
    socket.send_fds(desk, [json.dumps(orders).encode()], [connection.fileno()])
