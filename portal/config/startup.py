"""What a web process does as it starts."""

import logging
import threading
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.db import close_old_connections, connection

from billing.currency import currency_conflict
from projects.crypto import encrypt
from scheduler.control import health, pacing

log = logging.getLogger(__name__)


def require_keys() -> None:
    try:
        settings.SECRET_KEY  # noqa: B018 - Django raises if it is empty.
    except ImproperlyConfigured:
        raise ImproperlyConfigured("Set GPUYARD_SECRET_KEY; docs/settings.md shows how to make one.") from None
    encrypt("")


def require_ledger_s_currency() -> None:
    # The server may import this inside its event loop, where Django allows no query.
    with ThreadPoolExecutor(1) as elsewhere:
        if conflict := elsewhere.submit(_currency_conflict).result():
            raise ImproperlyConfigured(conflict)


def _currency_conflict() -> str | None:
    try:
        return currency_conflict()
    except DatabaseError:
        return None  # The heartbeat tells of a database that is away.
    finally:
        connection.close()


def begin_heartbeat(syncs: Executor) -> None:
    """Tell the scheduler that agents can be heard, without which it declares no node lost."""
    threading.Thread(target=_beat_forever, args=[syncs], name="heartbeat", daemon=True).start()


def _beat_forever(syncs: Executor) -> None:
    with suppress(RuntimeError):  # The process is ending.
        while True:
            # It queues with the syncs, so it stops when they are not being answered.
            syncs.submit(_beat).exception()
            time.sleep(3)


def _beat() -> None:
    try:
        close_old_connections()
        health.note_working(health.WEB)
        pacing.count_nodes()
    except DatabaseError as error:
        log.warning("The database cannot be reached: %s", error)
