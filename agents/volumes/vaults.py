"""Encrypted volumes: gocryptfs shows each in the clear, below the agent's closed state folder, while it is in use.

gocryptfs runs in a session of its own, so that a job keeps its files while the agent restarts. It gets the key on its
standard input.
"""

import logging
import os
import secrets
import shutil
import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agents import clock
from agents.errors import CannotStart
from agents.files.hard_limits import make_folder, set_limit
from agents.files.storage import make_parents, missing_folder, stored_folder
from agents.files.workspace import remove_tree
from agents.protocol import Mount

log = logging.getLogger(__name__)

LINGER_S = 10  # spares someone who browses a mount for each click
SWEEP_EVERY_S = 2
PATIENCE_S = 60
_SETTINGS = "gocryptfs.conf"


class Vaults:
    def __init__(self, state: Path, *, for_others: bool) -> None:
        """`for_others`: jobs run as other users than the agent."""
        self._folder = state / "vaults"
        self._for_others = for_others
        self._lock = threading.Lock()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._visitors: Counter[str] = Counter()
        self._left_at: dict[str, float] = {}

    def obstacle(self) -> str:
        """Why this host cannot open encrypted volumes, if it cannot."""
        if not shutil.which("gocryptfs") or not _fusermount():
            return "gocryptfs and fuse3 are not installed"
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            return "/dev/fuse is missing or closed"
        return "the agent is not root" if self._for_others and os.geteuid() else ""

    def start(self, held: Callable[[], Collection[str]]) -> None:
        """`held` gives the vaults of this host's members."""
        threading.Thread(target=self._work, args=[held], name="vaults", daemon=True).start()

    @contextmanager
    def opened(self, mount: Mount, uid: int, key: Callable[[], str]) -> Iterator[Path]:
        """The folder in the clear. It stays so for a while afterwards, and for as long as a member holds it."""
        assert mount.vault
        with self._lock:
            self._visitors[mount.vault] += 1
            turn = self._turns[mount.vault]
        try:
            with turn:
                clear = self._folder / mount.vault
                if not os.path.ismount(clear) or not _answers(clear):
                    self._mount(mount, clear, uid, key())
            yield clear
        finally:
            with self._lock:
                self._visitors[mount.vault] -= 1
                self._left_at[mount.vault] = clock.now()

    def sweep(self, held: Collection[str], linger_s: float = LINGER_S) -> None:
        for name in os.listdir(self._folder) if self._folder.exists() else ():
            with self._lock:
                recent = name in self._left_at and clock.now() - self._left_at[name] < linger_s
                if name in held or self._visitors[name] or recent:
                    continue
                turn = self._turns[name]
                turn.acquire()
            try:
                _unmount(self._folder / name)
                with suppress(FileNotFoundError):
                    (self._folder / name).rmdir()
            finally:
                turn.release()

    def _mount(self, mount: Mount, clear: Path, uid: int, key: str) -> None:
        if obstacle := self.obstacle():
            raise CannotStart(f"The volume {mount.name} is encrypted, and on this node {obstacle}.")
        stored = stored_folder(mount)
        if not (stored / _SETTINGS).exists():
            if not mount.create:
                raise missing_folder(mount)
            self._create(mount, stored, uid, key)
        _unmount(clear)  # Its gocryptfs may have been killed.
        self._folder.mkdir(mode=0o700, exist_ok=True)
        clear.mkdir(mode=0o700, exist_ok=True)
        _gocryptfs(mount, key, "-sharedstorage", *["-allow_other"] * self._for_others, stored, clear)

    def _create(self, mount: Mount, stored: Path, uid: int, key: str) -> None:
        # Several hosts may do this at once, and the folder gets its name only when it is whole.
        make_parents(stored)
        draft = stored.with_name(f".{stored.name}.{secrets.token_hex(4)}")
        make_folder(draft, mount.quota_bytes)
        try:
            set_limit(draft, mount.quota_bytes)
            _gocryptfs(mount, key, "-init", "-scryptn", "10", draft)  # The key is random, and needs no stretching.
            if self._for_others:
                os.chown(draft, uid, uid)
            with suppress(OSError):
                draft.rename(stored)
        finally:
            remove_tree(draft)
        if _SETTINGS not in os.listdir(stored):
            raise CannotStart(f"The folder of the encrypted volume {mount.name} already holds other files: {stored}.")

    def _work(self, held: Callable[[], Collection[str]]) -> None:
        while True:
            time.sleep(SWEEP_EVERY_S)
            try:
                self.sweep(held())
            except Exception as error:
                log.warning("Cannot close an encrypted volume: %r", error)


def _gocryptfs(mount: Mount, key: str, *arguments: str | Path) -> None:
    # A pipe would be held open by the part that stays behind.
    with open(os.memfd_create("gocryptfs"), "w+b") as printed:
        try:
            command = ["gocryptfs", "-q", *map(str, arguments)]
            done = subprocess.run(
                command,
                input=f"{key}\n".encode(),
                stdout=printed,
                stderr=printed,
                env={"PATH": os.environ.get("PATH", os.defpath)},
                cwd="/",
                start_new_session=True,
                timeout=PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            raise CannotStart(f"The encrypted volume {mount.name} did not open within {PATIENCE_S} s.") from None
        if done.returncode:
            printed.seek(0)
            words = " ".join(printed.read(500).decode(errors="replace").split())
            raise CannotStart(f"The encrypted volume {mount.name} could not be opened: {words}")


def _answers(clear: Path) -> bool:
    try:
        os.statvfs(clear)
    except OSError:
        return False
    return True


def _unmount(clear: Path) -> None:
    if program := _fusermount():
        subprocess.run([program, "-u", "-z", "--", clear], capture_output=True, timeout=PATIENCE_S)


def _fusermount() -> str | None:
    return shutil.which("fusermount3") or shutil.which("fusermount")
