"""One small Python that forks the jobs' supervisors. Starting a new Python would cost more than all else in a start."""

import gc
import marshal
import os
import select
import signal
import sys

from agents.runtimes import supervisor

REFUSED, _FREE = b"R", b"F"
# Even a fork costs more than a short job, so this many supervisors stay for further ones. The rest end with theirs.
MOST_KEPT = 32


class _Line:
    """To a new supervisor, which takes one job at a time for as long as the line is open."""

    def __init__(self) -> None:
        pipes: list[int] = []
        try:
            pipes += os.pipe()
            pipes += os.pipe()
            its_orders, self._orders, self.answers, its_answers = pipes
            if os.fork() == 0:
                _serve(its_orders, its_answers)
            pipes = [its_orders, its_answers]
        finally:
            for end in pipes:
                os.close(end)

    def start(self, instructions: bytes) -> bool:
        try:
            while instructions:
                instructions = instructions[os.write(self._orders, instructions) :]
        except OSError:
            return False
        return os.read(self.answers, 1) == supervisor.STARTED

    def close(self) -> None:
        os.close(self._orders)
        os.close(self.answers)


def main() -> None:
    """Answers each set of instructions on its input with one byte, and ends with the agent."""
    signal.signal(signal.SIGCHLD, _reap)
    gc.freeze()  # A collection in a supervisor would copy every page.
    kept: dict[int, _Line] = {}
    while True:
        try:
            instructions = marshal.dumps(marshal.load(sys.stdin.buffer))
        except EOFError:
            return
        started = _start_with_kept(instructions, kept) or _start_with_new(instructions, kept)
        os.write(1, supervisor.STARTED if started else REFUSED)


def _start_with_kept(instructions: bytes, kept: dict[int, _Line]) -> bool:
    """To try again with another is safe, since a supervisor refuses a job that has been started."""
    for answers in select.select(list(kept), [], [], 0)[0]:
        if os.read(answers, 1) == _FREE and kept[answers].start(instructions):
            return True
        kept.pop(answers).close()
    return False


def _start_with_new(instructions: bytes, kept: dict[int, _Line]) -> bool:
    try:
        line = _Line()
    except OSError:
        return False
    if (started := line.start(instructions)) and len(kept) < MOST_KEPT:
        kept[line.answers] = line
    else:
        line.close()
    return started


def _serve(orders: int, answers: int) -> None:
    """Never returns. Any failure, such as a closed line, ends the process."""
    try:
        os.setsid()
        os.dup2(orders, 0)
        os.dup2(answers, 1)
        os.closerange(3, 2 * MOST_KEPT + 16)  # the other lines, which must close when the nursery ends
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with open(0, "rb") as instructions:
            while True:
                supervisor.supervise(*marshal.load(instructions))
                os.write(1, _FREE)
    finally:
        os._exit(0)


def _reap(*_: object) -> None:
    """It also wakes a supervisor that has been stopped, which would hold up every later start."""
    try:
        while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if os.WIFSTOPPED(child[1]):
                os.kill(child[0], signal.SIGCONT)
    except ChildProcessError:
        pass
