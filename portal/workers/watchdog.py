"""Stands in for the chores worker when that has stopped checking alerts, as nobody else could tell of it.

It is a thread of each web process, and needs neither beat nor Redis.
"""

import logging
import threading
import time

from django.db import close_old_connections

from portal.workers import outbox
from scheduler.alerts import watching
from scheduler.control import health

log = logging.getLogger(__name__)

_EVERY_S = 10


def begin_watchdog() -> None:
    threading.Thread(target=_guard_forever, name="watchdog", daemon=True).start()


def guard() -> None:
    if not health.is_working(health.ALERTS):
        watching.watch(watching.QUICK)
        outbox.start_webhooks()
        outbox.start_mail()


def _guard_forever() -> None:
    while True:
        time.sleep(_EVERY_S)
        try:
            close_old_connections()
            guard()
        except Exception as error:
            log.warning("The watchdog cannot check alerts: %s", error)
