"""A command that a user runs beside a job of the process runtime, in the job's folder and environment."""

import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path
from typing import Any

from agents.errors import CannotEnter
from agents.protocol import Channel, Size
from agents.runtimes.driver import BEST_SHELL, TERMINAL_TYPE

LOOK_EVERY_S = 0.1


class ProcessVisit:
    def __init__(self, command: list[str], terminal: Size | None, environment: dict[str, str], folder: Path) -> None:
        self._terminal = terminal
        self._hung_up = False
        if terminal:
            ours, theirs = os.openpty()
            self._input, self._outputs = _file(os.dup(ours)), {_file(ours): Channel.OUTPUT}
            self.resize(terminal)
            # A session's leader takes the first terminal that it opens for its own, and Ctrl-C then works.
            script, streams = f'exec "$@" <>{os.ttyname(theirs)} >&0 2>&0', [theirs] * 3
            environment = environment | {"TERM": TERMINAL_TYPE}
        else:
            (their_input, own_input), (output, their_output), (errors, their_errors) = (os.pipe() for _ in range(3))
            self._input = _file(own_input)
            self._outputs = {_file(output): Channel.OUTPUT, _file(errors): Channel.ERRORS}
            script, streams = 'exec "$@"', [their_input, their_output, their_errors]
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", script, "sh", *(command or BEST_SHELL)],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise CannotEnter(f"The node could not run the command: {error}.") from None
        finally:
            for descriptor in set(streams):
                os.close(descriptor)

    def read(self) -> tuple[int, bytes] | None:
        while self._outputs and not self._hung_up:
            # What it has left in the background may keep the output open for ever.
            ended = self._process.poll() is not None
            ready = _ready(list(self._outputs), select.POLLIN)
            if ended and not ready:
                break
            for output in ready:
                with suppress(OSError):  # A terminal reports its end as an error.
                    if (data := output.read(2**16)) is None:
                        continue
                    if data:
                        return self._outputs[output], data
                del self._outputs[output]
                if not self._terminal:
                    output.close()
        self._outputs = {}
        return None

    def write(self, data: bytes) -> None:
        if not data and not self._terminal:
            self._input.close()
            return
        data = data or b"\x04"
        while data and not self._hung_up:
            if _ready([self._input], select.POLLOUT):
                data = data[self._input.write(data) or 0 :]

    def resize(self, size: Size) -> None:
        fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("4H", size.rows, size.columns, 0, 0))

    def wait(self) -> int:
        code = self._process.wait()
        return code if code >= 0 else 128 - code

    def hang_up(self) -> None:
        self._hung_up = True
        if self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGHUP)
        self._input.close()
        self._process.wait()


def _file(descriptor: int) -> Any:
    os.set_blocking(descriptor, False)
    reads = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return open(descriptor, {os.O_RDONLY: "rb", os.O_WRONLY: "wb", os.O_RDWR: "r+b"}[reads], buffering=0)


def _ready(files: list[Any], event: int) -> list[Any]:
    poller = select.poll()
    for file in files:
        poller.register(file, event)
    descriptors = {descriptor for descriptor, _ in poller.poll(LOOK_EVERY_S * 1_000)}
    return [file for file in files if file.fileno() in descriptors]
