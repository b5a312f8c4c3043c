"""What a process tells the others through the database, and what it does about one that has fallen silent.

A frozen or cut-off process closes no connection, so PostgreSQL would keep its locks for hours. Each connection is
therefore marked with its process, and the others end those of a silent one. That also rolls back what it was writing.
"""

import logging
import os
import secrets
import socket
import time
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.metadata import version
from typing import Any, cast

from django.db import connection
from django.db.models.functions import Now

from portal.roles.models import Process

log = logging.getLogger(__name__)

REPORT_EVERY_S = 2
SILENCE = timedelta(seconds=15)
_BREAK = timedelta(seconds=8)
_FORGET_AFTER = timedelta(hours=1)
_MARKS, _LEADS = 0x6770_6D6B, 0x6770_6C64

# The server also drops a connection that is dead for a minute. The marks miss one whose process has since reconnected.
_MARK = """SELECT pg_advisory_lock_shared(%s, %s), set_config('tcp_keepalives_idle', '20', false),
    set_config('tcp_keepalives_interval', '10', false), set_config('tcp_keepalives_count', '4', false)"""
_MARKED = f"""FROM pg_locks WHERE locktype = 'advisory' AND classid = {_MARKS} AND objsubid = 2
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_REPORT = """
    INSERT INTO portal_process AS old
        (id, role, host, pid, version, leads, clock_ahead_s, store, started_at, steady_since, seen_at)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, now(), now(), now())
    ON CONFLICT (id) DO UPDATE SET
        leads = excluded.leads, clock_ahead_s = excluded.clock_ahead_s, store = excluded.store, seen_at = now(),
        steady_since = CASE WHEN old.seen_at < now() - %s THEN now() ELSE old.steady_since END
    RETURNING now(), steady_since"""


@dataclass
class Presence:
    """One thread makes all its reports, since the lead is a lock of that thread's connection."""

    role: str
    id: int = field(default_factory=lambda: secrets.randbelow(2**31))
    leads: bool = False
    store: str | None = None
    clock_ahead_s: float | None = None
    host: str = field(default_factory=socket.gethostname)
    version: str = field(default_factory=lambda: version("gpuyard"))

    def mark(self, connection: Any, **_: Any) -> None:
        """A receiver of `connection_created`."""
        with connection.wrap_database_errors:
            connection.connection.execute(_MARK, [_MARKS, self.id])

    def take_lead(self) -> bool:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_try_advisory_lock(%s, hashtext(%s))", [_LEADS, self.role])
            self.leads = cursor.fetchone()[0]
        return self.leads

    def report(self) -> timedelta:
        """Returns for how long it has reported without a break."""
        values: list[Any] = [self.id, self.role, self.host, os.getpid(), self.version]
        values += [self.leads, self.clock_ahead_s, self.store, _BREAK]
        with connection.cursor() as cursor:
            asked = time.time()
            cursor.execute(_REPORT, values)
            now, steady_since = cursor.fetchone()
        # The database read its clock between the question and the answer. Only what lies outside them is certain.
        self.clock_ahead_s = max(asked - now.timestamp(), 0) + min(time.time() - now.timestamp(), 0)
        return now - steady_since

    def disconnect(self) -> None:
        self.leads = False
        connection.close()


def connected_ids() -> set[int]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT DISTINCT objid::bigint {_MARKED}")
        return {process_id for (process_id,) in cursor.fetchall()}


def disconnect_silent() -> None:
    """Call it only after reporting steadily for `SILENCE`: after the database's own outage everyone looks silent."""
    silent = Process.objects.filter(seen_at__lt=Now() - SILENCE).in_bulk()
    if not silent:
        return
    with connection.cursor() as cursor:
        cursor.execute(
            f"""SELECT objid::bigint, pg_terminate_backend(pid) {_MARKED} AND pid <> pg_backend_pid()
                AND objid::bigint IN (SELECT id FROM portal_process WHERE seen_at < now() - %s)""",
            [cast(Any, SILENCE)],
        )
        for process_id in {row[0] for row in cursor.fetchall()} & silent.keys():
            log.warning("The %s has fallen silent, so its connections and locks are ended.", silent[process_id])
    Process.objects.filter(seen_at__lt=Now() - _FORGET_AFTER).delete()
