"""One long-running process of the stack, with its log file."""

import contextlib
import ctypes
import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from portal.local.errors import StackError

PR_SET_PDEATHSIG = 1


def as_user(user: pwd.struct_passwd | None) -> dict[str, Any]:
    """Arguments for `subprocess`."""
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}


@dataclass(eq=False)
class Child:
    name: str
    command: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str]
    log: Path
    user: pwd.struct_passwd | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    patience_s: float = 10
    process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    started_at: float = field(default=0, init=False)

    def start(self) -> None:
        self.started_at = time.monotonic()
        try:
            self.log.parent.mkdir(mode=0o700, exist_ok=True)
            with self.log.open("ab") as log:
                # In a session of its own, Ctrl-C reaches only the supervisor, which stops the children in order.
                self.process = subprocess.Popen(
                    self.command,
                    cwd=self.cwd,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=_signal_when_orphaned(self.stop_signal),
                    **as_user(self.user),
                )
        except OSError as error:
            raise StackError(f"Cannot start {self.name}: {error}") from error

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def hang_up(self) -> None:
        """To a server, this means: read your configuration again."""
        if self.process:
            self.process.send_signal(signal.SIGHUP)

    def wait_until(self, ready: Callable[[], bool], *, timeout_s: float = 600) -> None:
        deadline = time.monotonic() + timeout_s
        while not ready():
            if not self.running:
                raise StackError(f"{self.name} stopped while starting. {self.last_words()}")
            if time.monotonic() > deadline:
                raise StackError(f"{self.name} does not answer after {timeout_s:.0f} s. {self.last_words()}")
            time.sleep(0.02)

    def last_words(self, lines: int = 12) -> str:
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, self.log.stat().st_size - 8192))
                tail = log.read().decode(errors="replace").splitlines()[-lines:]
        except OSError as error:
            tail = [str(error)]
        return "\n    ".join([f"The end of {self.log}:", *tail])


def stop_together(children: Sequence[Child]) -> None:
    """Signals each child's own process only: what an agent started must go on running."""
    began = time.monotonic()
    live = [(child, child.process) for child in children if child.process]
    for child, process in live:
        process.send_signal(child.stop_signal)
    for child, process in live:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0, began + child.patience_s - time.monotonic()))
        process.kill()
        process.wait()


def _signal_when_orphaned(number: signal.Signals) -> Callable[[], None] | None:
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    parent = os.getpid()

    def arrange() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number))
        if os.getppid() != parent:
            os._exit(1)

    return arrange
