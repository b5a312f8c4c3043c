"""A first sweep may take hours, so it has a thread of its own and holds up no other chore."""

import logging
import threading
import time
from collections import Counter

from portal.retention.sweep import sweep
from portal.workers.aside import work_alone
from scheduler.jobs.discarding import remove_discarded
from scheduler.jobs.expiry import periods

log = logging.getLogger(__name__)

_REST_PER_S = 3  # It works for at most a quarter of the time.
_under_way = threading.Lock()


def start_retention() -> None:
    if _under_way.acquire(blocking=False):
        threading.Thread(target=_run, name="retention", daemon=True).start()


def apply_retention(rest_per_s: float = 0) -> None:
    remove_discarded()
    deleted: Counter[str] = Counter()
    began = time.monotonic()
    for batch in sweep(periods(), delete=True):
        deleted[batch.part] += len(batch.items)
        time.sleep(rest_per_s * (time.monotonic() - began))
        began = time.monotonic()
    if deleted.total():
        log.info("Retention has deleted: %s.", ", ".join(f"{part} {count}" for part, count in deleted.items()))


def _run() -> None:
    try:
        work_alone("retention", lambda: apply_retention(_REST_PER_S))
    finally:
        _under_way.release()
