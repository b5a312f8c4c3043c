"""One decision about the pool at a time: a tick, or a booking."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django.db import connection

_TICK_LOCK = 0x6770_7579


def only_tick() -> AbstractContextManager[bool]:
    """The lock belongs to the connection that also writes the plan, so a tick that loses one loses both."""
    return only_one(_TICK_LOCK)


@contextmanager
def only_one(lock: int) -> Iterator[bool]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(%s)", [lock])
        admitted = cursor.fetchone()[0]
    try:
        yield admitted
    finally:
        if admitted:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [lock])


def pause_ticks() -> None:
    """Wait for the tick under way, and admit no other until this transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_TICK_LOCK])
