"""One small Python that forks each job's supervisor. Starting a new Python would cost more than all else in a start."""

import gc
import marshal
import os
import signal
import sys

from agents.runtimes import supervisor

REFUSED = b"R"


def main() -> None:
    """Answers each set of instructions on its input with one byte, and ends with the agent."""
    signal.signal(signal.SIGCHLD, _reap)
    gc.freeze()  # A collection in a supervisor would copy every page.
    while True:
        try:
            instructions = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        os.write(1, _fork(instructions))


def _fork(instructions: tuple[object, ...]) -> bytes:
    listening, telling = os.pipe()
    with open(listening, "rb", buffering=0) as answer:
        try:
            if os.fork() == 0:
                try:
                    os.setsid()
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                    os.dup2(telling, 1)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    supervisor.supervise(*instructions)  # type: ignore[arg-type]
                finally:
                    os._exit(0)
        except OSError:
            return REFUSED
        finally:
            os.close(telling)
        return answer.read(1) or REFUSED


def _reap(*_: object) -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass
