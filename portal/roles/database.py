"""Processes start in any order, so each waits for the database, and for the tables that its code expects."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.core.management import call_command
from django.db import OperationalError, connection

from portal.roles.options import RoleError
from portal.roles.schema import applied_migrations, missing_migrations, why_too_new

log = logging.getLogger(__name__)

_SETUP_LOCK = 0x6770_7573
_REMIND_EVERY_S = 30


def wait_for_database(limit_s: float) -> None:
    _wait(lambda: "", limit_s)


def wait_for_tables() -> None:
    _wait(_lacking_tables, float("inf"))
    connection.close()


@contextmanager
def only_setup() -> Iterator[None]:
    """It asks again and again: a statement that waited for the lock would hold up an index built concurrently."""

    def take() -> str:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_try_advisory_lock(%s)", [_SETUP_LOCK])
            return "" if cursor.fetchone()[0] else "Another process is setting the database up."

    _wait(take, float("inf"))
    try:
        yield
    finally:
        connection.close()


def migrate() -> None:
    _require_no_later(applied_migrations())
    call_command("migrate", interactive=False, verbosity=0, skip_checks=False)


def _lacking_tables() -> str:
    _require_no_later(applied := applied_migrations())
    missing = missing_migrations(applied)
    return f"The database lacks the migration {missing[0]}: run `gpuyard-server setup`." if missing else ""


def _require_no_later(applied: set[str]) -> None:
    if fault := why_too_new(applied):
        raise RoleError(fault)


def _wait(obstacle: Callable[[], str], limit_s: float) -> None:
    began = remind_at = time.monotonic()
    while True:
        try:
            connection.ensure_connection()
            why = obstacle()
        except OperationalError as error:
            why = f"Cannot reach the database that DATABASE_URL names: {' '.join(str(error).split())}"
            connection.close()
        if not why:
            return
        if time.monotonic() - began >= limit_s:
            raise RoleError(why)
        if time.monotonic() >= remind_at:
            log.warning("Waiting. %s", why)
            remind_at = time.monotonic() + _REMIND_EVERY_S
        time.sleep(0.5)
