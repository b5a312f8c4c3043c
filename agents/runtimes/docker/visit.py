"""A command that a user runs inside a job's container, with the job's user, limits and environment."""

import socket
import time
from contextlib import suppress
from typing import Any, cast

import docker

from agents.errors import CannotEnter
from agents.protocol import Channel, Size
from agents.runtimes.docker.engine import ENGINE_ERRORS, FRAME, explain
from agents.runtimes.driver import BEST_SHELL, TERMINAL_TYPE
from agents.runtimes.inside import CONTROL, SHELL

# The engine cannot signal what it has started in a container, so the command first tells its process id.
_PRELUDE = f'echo $$; . {CONTROL}/secrets; exec "$@"'


class DockerVisit:
    def __init__(self, api: docker.APIClient, container: str, command: list[str], terminal: Size | None) -> None:
        self._api = api
        self._container = container
        self._terminal = terminal
        self._pid = ""
        try:
            details = api.inspect_container(container)
            self._shell = shell = _shell_of(details)
            if shell != [SHELL] and not command:
                raise CannotEnter(f"The job's image has no {SHELL}. Name a program of the image to run.")
            self._id = api.exec_create(
                container,
                [*shell, "-c", _PRELUDE, "sh", *(command or BEST_SHELL)] if shell else command,
                stdin=True,
                tty=terminal is not None,
                environment={"TERM": TERMINAL_TYPE} if terminal else None,
            )["Id"]
            stream = api.exec_start(self._id, tty=terminal is not None, socket=True)
        except ENGINE_ERRORS as error:
            raise CannotEnter(f"Docker could not run the command: {explain(error)}.") from None
        self._stream = cast(Any, stream)
        self._socket: socket.socket = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(None)
        # The first output may have been read along with the reply's headers.
        self._output = self._stream._response.raw._fp.fp
        self._heading = b"" if shell else None
        if terminal:
            self.resize(terminal)

    def read(self) -> tuple[int, bytes] | None:
        while part := self._read_part():
            channel, data = part
            if self._heading is not None and channel == Channel.OUTPUT:
                line, newline, data = (self._heading + data).partition(b"\n")
                self._heading = None if newline else line
                if newline and line.strip().isdigit():
                    self._pid = line.strip().decode()
                elif newline:
                    data = line + newline + data  # It is the engine's complaint.
            if data:
                return channel, data
        return None

    def write(self, data: bytes) -> None:
        if data:
            self._socket.sendall(data)
        elif self._terminal:
            self._socket.sendall(b"\x04")
        else:
            self._socket.shutdown(socket.SHUT_WR)

    def resize(self, size: Size) -> None:
        with suppress(*ENGINE_ERRORS):
            self._api.exec_resize(self._id, height=size.rows, width=size.columns)

    def wait(self) -> int:
        try:
            while (state := self._api.exec_inspect(self._id))["Running"]:
                time.sleep(0.05)
        except ENGINE_ERRORS:
            raise CannotEnter("The job has ended.") from None
        self._pid = ""
        return (state["ExitCode"] or 0) % 256

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._stream._response.close()
        if self._pid:
            with suppress(*ENGINE_ERRORS):
                signal = [*self._shell, "-c", 'kill -HUP "-$0" || kill -HUP "$0"', self._pid]
                self._api.exec_start(self._api.exec_create(self._container, signal)["Id"], detach=True)

    def _read_part(self) -> tuple[int, bytes] | None:
        with suppress(OSError, ValueError):
            if self._terminal:
                return (Channel.OUTPUT, data) if (data := self._output.read1(2**16)) else None
            if len(head := self._output.read(FRAME.size)) == FRAME.size:
                stream, length = FRAME.unpack(head)
                return Channel.OUTPUT if stream == 1 else Channel.ERRORS, self._output.read(length)
        return None


def _shell_of(details: dict[str, Any]) -> list[str]:
    """The image's own, or the one that it was lent. An earlier agent lent none."""
    if not details["HostConfig"].get("Init"):
        return [SHELL]
    entrypoint = details["Config"]["Entrypoint"]
    return entrypoint[: entrypoint.index("-c")] if entrypoint[0].startswith(f"{CONTROL}/") else []
