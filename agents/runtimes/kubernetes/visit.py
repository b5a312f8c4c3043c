"""A command that a user runs inside a job's pod, with the job's user, limits and environment."""

from contextlib import suppress

from agents.errors import CannotEnter
from agents.protocol import Channel, Size
from agents.runtimes.driver import BEST_SHELL, TERMINAL_TYPE
from agents.runtimes.inside import CONTROL
from agents.runtimes.kubernetes.streams import STDOUT, CommandFailed, PodLine, StreamError

TOOLS = f"{CONTROL}/bin"  # the helper image's, so that the job's need have none
SHELL = f"{TOOLS}/sh"
# Kubernetes cannot signal what it has started in a container, so the command first tells its process id. `env`
# looks for it in the image, where busybox's shell might take a tool of its own by that name.
_PRELUDE = f'echo $$; . {CONTROL}/secrets; exec {TOOLS}/env -- "$@"'
_ANY_SHELL = [SHELL, "-c", f'[ -x {BEST_SHELL[0]} ] && exec "$@"; PATH=$PATH:{TOOLS} exec {SHELL}', "sh", *BEST_SHELL]


class PodVisit:
    def __init__(self, line: PodLine, container: str, command: list[str], terminal: Size | None) -> None:
        self._line = line
        self._container = container
        self._terminal = terminal
        self._pid = ""
        self._heading: bytes | None = b""
        script = _PRELUDE
        if terminal:  # A size that is sent arrives only after the command has started.
            size = f"{TOOLS}/stty rows {terminal.rows} cols {terminal.columns}"
            script = f"export TERM={TERMINAL_TYPE}; {size} 2>/dev/null; {script}"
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
                if data:
                    return Channel.OUTPUT if channel == STDOUT else Channel.ERRORS, data
        return None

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
            code = self._command.exit_code()
        except StreamError as error:
            raise CannotEnter(f"{error}.") from None
        self._pid = ""
        return code

    def hang_up(self) -> None:
        self._command.close()
        if self._pid:
            with suppress(StreamError, CommandFailed):
                self._line.run(self._container, [SHELL, "-c", 'kill -HUP "-$0" || kill -HUP "$0"', self._pid])
