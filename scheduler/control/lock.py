"""One decision about the pool at a time: a tick, or a booking."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.db import OperationalError, connection

_TICK_LOCK = 0x6770_7579


def only_tick() -> AbstractContextManager[bool]:
    """The lock belongs to the connection that also writes the plan, so a tick that loses one loses both."""
    return only_one(_TICK_LOCK)


@contextmanager
def only_one(lock: int) -> Iterator[bool]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(%s)", [lock])
        admitted = cursor.fetchone()[0]
    if not admitted:
        yield False
        return
    holder = connection.connection

    def while_held(execute: Callable[..., Any], *statement: Any) -> Any:
        # After a failed transaction Django connects again by itself, and the new connection has no lock.
        if connection.connection is not holder:
            raise OperationalError("The connection that held the lock was lost.")
        return execute(*statement)

    try:
        with connection.execute_wrapper(while_held):
            yield True
    finally:
        if connection.connection is holder and not holder.closed:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [lock])


def lock_named(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def pause_ticks() -> None:
    """Wait for the tick under way, and admit no other until this transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_TICK_LOCK])
