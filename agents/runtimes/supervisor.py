"""The parent of a job of the process runtime. It outlives the agent, keeps the output, and records the exit.

Every running job has its own, so it imports little. It talks to whichever agent is alive through the member's control
folder: `orders` is a FIFO that takes TERMINATE and KILL, `news` is a FIFO that gets a byte when the spool grows and
closes when all is over, and `exit` holds the result. `started` bars a second start, and holds its pid and the CPU
seconds of its earlier jobs.
"""

import ctypes
import os
import select
import signal
import time

from agents.logs import spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

TERMINATE, KILL, STARTED = b"T", b"K", b"S"
MEMORY_CHECK_S = 0.25
STOP_CHECK_S = 0.05
PR_SET_CHILD_SUBREAPER = 36
RESET = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGTERM, signal.SIGXFSZ)
# init.sh treats the same programs in the same way.
SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
FILTERS = ("awk", "cat", "grep", "gzip", "sed", "tee", "tr", "ts")

_prctl = ctypes.CDLL(None).prctl


class Supervisor:
    def __init__(self, control: str, log: str, memory_bytes: int) -> None:
        self._control = control
        self._memory_bytes = memory_bytes
        self._orders = os.open(f"{control}/orders", os.O_RDWR | os.O_NONBLOCK)
        self._news = os.open(f"{control}/news", os.O_RDWR | os.O_NONBLOCK)
        self._spool = spool.SpoolWriter(log)
        self._streams: dict[int, int] = {}
        self._job = 0
        self._code: int | None = None
        self._out_of_memory = False
        self._signalled: set[int] | None = None  # None until the order to stop
        self._child_ended, self._notifier = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._notifier, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def start(self, command: list[str], environment: dict[str, str], folder: str) -> None:
        (out, job_out), (err, job_err) = os.pipe(), os.pipe()
        self._streams = {out: spool.STDOUT, err: spool.STDERR}
        self._job = _spawn(command, environment, folder, job_out, job_err) or os.fork()
        if self._job == 0:
            _become_job(command, environment, folder, job_out, job_err)
        os.close(job_out)
        os.close(job_err)

    def run(self) -> None:
        check_memory_at = time.monotonic() + MEMORY_CHECK_S
        # After SIGTERM the shell may be gone while the program behind it is still saving.
        while self._reap() and (self._code is None or self._signalled is not None):
            self._attend(MEMORY_CHECK_S if self._signalled is None else STOP_CHECK_S)
            if self._signalled is not None:
                self._terminate(_children(os.getpid()), through_shells=False)
            if time.monotonic() >= check_memory_at:
                check_memory_at = time.monotonic() + MEMORY_CHECK_S
                if _uses_more_than(descendants(os.getpid()), self._memory_bytes):
                    self._out_of_memory = True
                    self._kill_all()
        self._kill_all()
        ended_at = time.time()
        while ready := select.select(list(self._streams), [], [], 0)[0]:
            self._copy(ready)
        self._spool.close()
        with open(f"{self._control}/exit", "r+") as result:
            result.write(f"{self._code} {ended_at} {int(self._out_of_memory)}")

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        # The news come last, so that an agent that hears of the end also finds that nobody takes orders.
        for descriptor in (*self._streams, self._child_ended, self._notifier, self._orders, self._news):
            os.close(descriptor)

    def _attend(self, timeout_s: float) -> None:
        ready = select.select([*self._streams, self._orders, self._child_ended], [], [], timeout_s)[0]
        self._copy([pipe for pipe in ready if pipe in self._streams])
        if self._child_ended in ready:
            os.read(self._child_ended, 4096)
        orders = os.read(self._orders, 4096) if self._orders in ready else b""
        if KILL in orders:
            self._kill_all()
        elif TERMINATE in orders and self._signalled is None:
            self._signalled = set()
            self._terminate(_children(os.getpid()), through_shells=True)

    def _copy(self, pipes: list[int]) -> None:
        for pipe in pipes:
            if data := os.read(pipe, 2**16):
                self._spool.write(self._streams[pipe], data)
                _ignoring_errors(os.write, self._news, b".")
            else:
                del self._streams[pipe]
                os.close(pipe)

    def _terminate(self, pids: list[int], *, through_shells: bool) -> None:
        """Signals shells and the programs that they started. A program's own workers are for it to stop."""
        assert self._signalled is not None
        for pid in pids:
            if pid not in self._signalled and not _is_filter(pid):
                below = _children(pid) if through_shells and _program(pid) in SHELLS else []
                self._signalled.add(pid)
                _ignoring_errors(os.kill, pid, signal.SIGTERM)
                self._terminate(below, through_shells=True)

    def _kill_all(self) -> None:
        while self._reap():
            for pid in descendants(os.getpid()):
                _ignoring_errors(os.kill, pid, signal.SIGKILL)
            if select.select([self._child_ended], [], [], STOP_CHECK_S)[0]:
                os.read(self._child_ended, 4096)

    def _reap(self) -> bool:
        """Collects the children that have ended, and says whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._job:
                code = os.waitstatus_to_exitcode(status)
                self._code = code if code >= 0 else 128 - code


def _spawn(command: list[str], environment: dict[str, str], folder: str, out: int, err: int) -> int | None:
    """Much quicker than a fork. None leaves it to `_become_job` to search the job's PATH, or to say what is wrong."""
    if not command[0].startswith("/"):
        return None
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, out, 1),
        (os.POSIX_SPAWN_DUP2, err, 2),
    ]
    try:
        os.chdir(folder)
        return os.posix_spawn(command[0], command, environment, file_actions=streams, setsid=True, setsigdef=RESET)
    except (OSError, ValueError, NotImplementedError):
        return None
    finally:
        os.chdir("/")


def _become_job(command: list[str], environment: dict[str, str], folder: str, out: int, err: int) -> None:
    code = 126
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(out, 1)
        os.dup2(err, 2)
        for number in RESET:
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        os.execvpe(command[0], command, environment)
    except FileNotFoundError:
        code = 127
        os.write(2, os.fsencode(f"{command[0]}: command not found\n"))
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"{command[0]}: cannot be run: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(code)


def _ignoring_errors(call: "Callable[..., object]", *arguments: object) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        call(*arguments)
    except OSError:
        pass


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _program(pid: int) -> str:
    name = os.path.basename(_link(f"/proc/{pid}/exe"))
    return _read(f"/proc/{pid}/comm").strip() if name == "busybox" else name


def _is_filter(pid: int) -> bool:
    # The `tee` of `train | tee log` ends with its input. Killing it would break the program's last words.
    return _read(f"/proc/{pid}/comm").strip() in FILTERS and _link(f"/proc/{pid}/fd/0").startswith("pipe:")


def _children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):
        stats = {int(name): _read(f"/proc/{name}/stat") for name in os.listdir("/proc") if name.isdigit()}
        return [child for child, stat in stats.items() if stat.rpartition(")")[2].split()[1:2] == [str(pid)]]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]


def descendants(pid: int) -> list[int]:
    found = _children(pid)
    for parent in found:
        found.extend(_children(parent))
    return found


def _uses_more_than(pids: list[int], limit_bytes: int) -> bool:
    def total(file: str, fields: tuple[str, ...]) -> int:
        lines = [line for pid in pids for line in _read(f"/proc/{pid}/{file}").splitlines()]
        return sum(int(line.split()[1]) for line in lines if line.startswith(fields)) * 1024

    # The first sum is cheap, and counts a page that forked workers share once for each. The second is exact.
    if total("status", ("RssAnon:", "RssShmem:")) <= limit_bytes:
        return False
    return (total("smaps_rollup", ("Pss_Anon:", "Pss_Shmem:")) or total("smaps", ("Pss:",))) > limit_bytes


def supervise(
    control: str, log: str, memory_bytes: int, command: list[str], environment: dict[str, str], folder: str
) -> None:
    _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    supervisor = Supervisor(control, log, memory_bytes)
    started = os.open(f"{control}/started", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    _ignoring_errors(os.write, started, b"%d %f" % (os.getpid(), sum(os.times()[2:4])))
    os.close(started)
    supervisor.start(command, environment, folder)
    _ignoring_errors(os.write, 1, STARTED)
    supervisor.run()
    supervisor.close()
