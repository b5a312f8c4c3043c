"""Keeps this process reporting, and decides whether it leads its role.

The lead only saves double work. What must not happen twice has a lock of its own, on the connection that writes it.
"""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from django.db import Error as DatabaseError
from django.db import connection
from django.db.backends.signals import connection_created

from portal.roles import presence, roster
from portal.roles.models import Role
from portal.roles.presence import REPORT_EVERY_S, SILENCE, Presence
from projects.sealing.store_mark import store_mark
from scheduler.control import health

log = logging.getLogger(__name__)

# What shows that a leader gets its work done, which one that hangs or has lost Redis does not.
_PROOFS: dict[str, str] = {Role.SCHEDULER: health.SCHEDULER, Role.BEAT: health.METERING}
FRUITLESS_S = 60
_LOOK_AT_FILES_EVERY_S = 30


def join(role: str) -> None:
    """Returns at once, or for a role that has a leader, once this process is that."""
    member = Member(Presence(role))
    connection_created.connect(member.presence.mark, weak=False)
    threading.Thread(target=member.report_forever, name="presence", daemon=True).start()
    if role != Role.WEB:
        signal.signal(signal.SIGUSR2, _start_afresh)
    if role in roster.LED:
        member.has_led.wait()
    else:
        threading.Thread(target=member.look_at_files_forever, name="files", daemon=True).start()


class Member:
    def __init__(self, presence: Presence) -> None:
        self.presence = presence
        self.has_led = threading.Event()
        self._fruitless_since: float | None = None
        self._told = ""

    def report_forever(self) -> None:
        reported_at = time.monotonic()
        while True:
            reason = ""
            try:
                reason = self.take_turn()
                reported_at = time.monotonic()
            except Exception as error:
                self._tell(f"This process cannot report to the database: {error}", logging.WARNING)
                with suppress(DatabaseError):
                    self.presence.disconnect()
                # A worker that still reaches Redis would go on taking tasks from those that can do them.
                if self.presence.role != Role.WEB and time.monotonic() - reported_at > FRUITLESS_S:
                    reason = f"It has not reached the database for {FRUITLESS_S} s."
            if reason:
                self._step_down(reason)
            time.sleep(REPORT_EVERY_S)

    def take_turn(self) -> str:
        """Returns the reason to step down, if there is one."""
        me = self.presence
        if connection.connection is None:
            with connection.cursor() as cursor:
                cursor.execute("SET synchronous_commit = off")  # A slow disk must not make everyone look silent.
        if me.role in roster.LED and not me.leads and not me.take_lead() and self.has_led.is_set():
            return "Another process has taken over."
        if me.report() > SILENCE:
            presence.disconnect_silent()
        if path := os.environ.get("GPUYARD_ALIVE_FILE"):
            with suppress(OSError):  # The probe that reads it then tells.
                Path(path).touch()
        if me.role in roster.LED:
            self._tell(f"This process {'leads' if me.leads else 'stands by for'} the role {me.role}.")
        else:
            self._told = ""
        if me.leads:
            self.has_led.set()
        if self._is_fruitless():
            return f"It has got nothing done for {FRUITLESS_S} s, and another process stands by."
        return ""

    def look_at_files_forever(self) -> None:
        """On a thread of its own, since storage that hangs must not make the process look silent."""
        while True:
            try:
                self.presence.store = store_mark()
            except OSError as error:
                if self.presence.store != "":
                    log.warning("File storage cannot be used: %s", error)
                self.presence.store = ""
            time.sleep(_LOOK_AT_FILES_EVERY_S)

    def _is_fruitless(self) -> bool:
        me = self.presence
        if not (me.leads and me.role in _PROOFS) or health.is_working(_PROOFS[me.role]):
            self._fruitless_since = None
            return False
        self._fruitless_since = self._fruitless_since or time.monotonic()
        if time.monotonic() - self._fruitless_since < FRUITLESS_S:
            return False
        return any(it.role == me.role and it.state == roster.STANDBY for it in roster.processes())

    def _step_down(self, reason: str) -> None:
        log.warning("This process starts afresh. %s", reason)
        was_leading = self.presence.leads
        with suppress(DatabaseError):
            self.presence.disconnect()
        time.sleep(2 * REPORT_EVERY_S * was_leading)  # Or it might take the lead again itself.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
        time.sleep(10)
        os._exit(1)  # The main thread hangs where no signal reaches it.

    def _tell(self, news: str, level: int = logging.INFO) -> None:
        if news != self._told:
            self._told = news
            log.log(level, news)


def _start_afresh(*_: object) -> None:
    """It keeps its process id, and nothing of what it knew or held. The main thread does it, to keep its settings."""
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
