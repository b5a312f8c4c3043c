"""Commands in a pod's containers, through the API server."""

import io
import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from agents.protocol import Size
from agents.runtimes.kubernetes.api import Api, ApiError
from agents.runtimes.kubernetes.channels import BLOCK_BYTES, Channels, StreamError

__all__ = ["STDERR", "STDOUT", "Command", "CommandFailed", "PodLine", "StreamError"]

STDIN, STDOUT, STDERR, STATUS, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255
EXEC_PROTOCOL = "v5.channel.k8s.io"  # the first that can end a command's input
FORWARD_PROTOCOL = "v4.channel.k8s.io"
MAX_PRINTED_BYTES = 2**24
_KEPT_ERROR_BYTES = 1_000
# containerd ends a command's input, without a word, as soon as its output is closed, as by `cat >file`. And the end of
# a command that leaves much input unread is never reported. So a shell holds the output open, and reads what is left.
_TAKING_ALL_INPUT = ["sh", "-c", '"$@"; code=$?; cat >/dev/null; exit $code', "sh"]


class CommandFailed(Exception):
    """Its text is the last of what the command complained of."""

    def __init__(self, code: int, complaint: str) -> None:
        super().__init__(complaint or f"exit code {code}")
        self.code = code


class Command:
    """One thread may read while another writes."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._status = b""
        self._errors = b""

    def __enter__(self) -> "Command":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self) -> tuple[int, bytes] | None:
        """The next of STDOUT or STDERR, and None at the end."""
        while message := self._channels.receive():
            channel, data = message
            if channel == STATUS:
                self._status = (self._status + data)[: 2**16]
            elif channel in (STDOUT, STDERR):
                return message
        return None

    def read_output(self) -> bytes:
        """The next of STDOUT, and nothing at the end."""
        while part := self.read():
            if part[0] == STDOUT:
                return part[1]
            self._errors = (self._errors + part[1])[-_KEPT_ERROR_BYTES:]
        return b""

    def write(self, data: bytes) -> None:
        self._channels.send(STDIN, data)

    def end_input(self) -> None:
        self._channels.send(CLOSE, bytes([STDIN]))

    def resize(self, size: Size) -> None:
        self._channels.send(RESIZE, json.dumps({"Width": size.columns, "Height": size.rows}).encode())

    def exit_code(self) -> int:
        """Once all is read. Raises StreamError if it never ran, or nobody saw it end."""
        try:
            status = json.loads(self._status)
            if status["status"] == "Success":
                return 0
            for cause in (status.get("details") or {}).get("causes") or []:
                if cause.get("reason") == "ExitCode":
                    return int(cause["message"]) % 256
            trouble = str(status["message"])[:500].rstrip(".")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StreamError("The line to the pod broke before the command had ended") from None
        raise StreamError(f"The cluster could not run the command: {trouble}")

    def check(self) -> None:
        if code := self.exit_code():
            raise CommandFailed(code, self._errors.decode(errors="replace").strip().rpartition("\n")[2].rstrip("."))

    def wait_no_longer_than(self, seconds: float | None) -> None:
        """For each later read and write, which then raises StreamError."""
        self._channels.patience_s = seconds

    def close(self) -> None:
        self._channels.close()


@dataclass(frozen=True)
class PodLine:
    """The way to one pod. Every method blocks, and raises StreamError."""

    api: Api
    namespace: str
    pod: str

    def open(
        self,
        container: str,
        command: Sequence[str],
        *,
        stdin: bool = True,
        terminal: bool = False,
        patience_s: float | None = None,
    ) -> Command:
        flags = {"stdin": stdin, "stdout": True, "stderr": not terminal, "tty": terminal}
        query = [("container", container), *((name, "true") for name, is_set in flags.items() if is_set)]
        channels = self._channels("exec", query + [("command", word) for word in command], EXEC_PROTOCOL)
        running = Command(channels)
        running.wait_no_longer_than(patience_s)
        return running

    def run(
        self, container: str, command: Sequence[str], stdin: bytes | IO[bytes] | None = None, timeout_s: float = 60
    ) -> bytes:
        """Gives what it printed, or raises CommandFailed. `timeout_s` is the longest that nothing may move."""
        source = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
        if source is not None:
            command = [*_TAKING_ALL_INPUT, *command]
        printed = bytearray()
        with self.open(container, command, stdin=source is not None, patience_s=timeout_s) as running:
            if source is not None:  # On a thread, since a command may print before it has read all.
                threading.Thread(target=_feed, args=[running, source], name="feed", daemon=True).start()
            while data := running.read_output():
                printed += data
                if len(printed) > MAX_PRINTED_BYTES:
                    raise CommandFailed(1, f"it printed more than {MAX_PRINTED_BYTES:,} bytes")
            running.check()
        return bytes(printed)

    def forward(self, port: int) -> Channels:
        return self._channels("portforward", [("ports", str(port))], FORWARD_PROTOCOL)

    def _channels(self, action: str, query: Sequence[tuple[str, str]], protocol: str) -> Channels:
        route = f"/api/v1/namespaces/{self.namespace}/pods/{self.pod}/{action}"
        try:
            return Channels(self.api.configuration, route, query, protocol)
        except ApiError as error:
            raise StreamError(error.message.rstrip(".")) from None
        except StreamError as error:
            self.api.hear_of(error.status, str(error))
            raise


def _feed(command: Command, source: IO[bytes]) -> None:
    with suppress(StreamError):  # The reader learns why.
        try:
            while data := source.read(BLOCK_BYTES):
                command.write(data)
        except (OSError, ValueError) as error:
            if not isinstance(error, StreamError):
                command.close()  # An end of input would pass a part off as the whole.
            return
        command.end_input()
