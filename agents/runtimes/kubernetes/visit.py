"""A command that a user runs inside a job's pod, with the job's user, limits and environment."""

import re
import secrets
from contextlib import suppress

from agents.errors import CannotEnter
from agents.protocol import Channel, Size
from agents.runtimes.driver import BEST_SHELL, TERMINAL_TYPE
from agents.runtimes.inside import CONTROL
from agents.runtimes.kubernetes.streams import STDOUT, CommandFailed, PodLine, StreamError

TOOLS = f"{CONTROL}/bin"  # the helper image's, so that the job's need have none
SHELL = f"{TOOLS}/sh"
LINGER_S = 3
# Kubernetes cannot signal what it has started in a container, so the command first tells its process id.
_PRELUDE = f"echo $$; . {CONTROL}/secrets"
_BECOME = f'exec {TOOLS}/env -- "$@"'  # busybox's shell might take a tool of its own for the image's.
_ANY_SHELL = [SHELL, "-c", f'[ -x {BEST_SHELL[0]} ] && exec "$@"; PATH=$PATH:{TOOLS} exec {SHELL}', "sh", *BEST_SHELL]


class PodVisit:
    def __init__(self, line: PodLine, container: str, command: list[str], terminal: Size | None) -> None:
        self._line = line
        self._container = container
        self._terminal = terminal
        self._pid = ""
        self._heading: bytes | None = b""
        self._errors = b""
        self._code: int | None = None
        self._mark = f"\x1f{secrets.token_hex(8)}:"
        if terminal:  # A size that is sent arrives only after the command has started.
            size = f"{TOOLS}/stty rows {terminal.rows} cols {terminal.columns}"
            script = f"export TERM={TERMINAL_TYPE}; {size} 2>/dev/null; {_PRELUDE}; {_BECOME}"
        else:
            # containerd cuts the input short once the output is closed, and tells of no exit while a child has it
            # open. So a shell stays behind, which holds the output, and writes the exit code after the errors.
            tell = f"code=$?; echo '{self._mark}'$code >&3; exit $code"
            script = f"{_PRELUDE}; exec 3>&2 2>/dev/null; ({_BECOME} 2>&3 3>&-); {tell}"
        try:
            words = [SHELL, "-c", script, "sh", *(command or _ANY_SHELL)]
            self._command = line.open(container, words, terminal=terminal is not None)
        except StreamError as error:
            raise CannotEnter(f"{error}.") from None

    def read(self) -> tuple[int, bytes] | None:
        with suppress(StreamError):
            while part := self._command.read():
                channel, data = part
                if self._heading is not None and channel == STDOUT:
                    line, newline, data = (self._heading + data).partition(b"\n")
                    self._heading = None if newline else line
                    if newline and line.strip().isdigit():
                        self._pid = line.strip().decode()
                    elif newline or len(line) > 100:  # It is the runtime's complaint.
                        self._heading, data = None, line + newline + data
                elif channel != STDOUT:
                    data = self._without_code(data)
                if data:
                    return Channel.OUTPUT if channel == STDOUT else Channel.ERRORS, data
        rest, self._errors = self._errors, b""
        return (Channel.ERRORS, rest) if rest else None

    def write(self, data: bytes) -> None:
        if data or self._terminal:
            self._command.write(data or b"\x04")
        else:
            self._command.end_input()

    def resize(self, size: Size) -> None:
        if self._terminal:
            self._command.resize(size)

    def wait(self) -> int:
        try:
            code = self._command.exit_code() if self._code is None else self._code
        except StreamError as error:
            raise CannotEnter(f"{error}.") from None
        self._pid = ""
        return code

    def hang_up(self) -> None:
        self._command.close()
        if self._pid:
            with suppress(StreamError, CommandFailed):
                self._line.run(self._container, [SHELL, "-c", 'kill -HUP "-$0" || kill -HUP "$0"', self._pid])

    def _without_code(self, data: bytes) -> bytes:
        data, mark, self._errors = self._errors + data, self._mark.encode(), b""
        if found := re.search(mark + rb"([0-9]{1,3})\n", data):
            self._code = int(found[1]) % 256
            self._command.wait_no_longer_than(LINGER_S)
            return data[: found.start()] + data[found.end() :]
        at = data.rfind(mark[:1], -len(mark) - 3)
        if at >= 0 and mark.startswith(data[at : at + len(mark)]):  # The rest of it may be on its way.
            data, self._errors = data[:at], data[at:]
        return data
