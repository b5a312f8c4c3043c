"""Work that a chore leaves to a thread of its own."""

import logging
from collections.abc import Callable

from django.db import connection

from scheduler.control.lock import lock_named, only_one

log = logging.getLogger(__name__)


def work_alone(name: str, work: Callable[[], None]) -> None:
    """Does nothing while another process is at work of that name. It closes the thread's database connection."""
    try:
        with only_one(lock_named(name)) as admitted:
            if admitted:
                work()
    except Exception:
        log.exception("The work for %s failed, and will be tried again", name)
    finally:
        connection.close()
