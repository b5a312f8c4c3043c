"""Measuring or erasing a volume waits on a host's storage, so it has threads of its own and holds up no other chore."""

import logging
import threading

from django.db import connection

from scheduler.volumes.visits import visit, volumes_due

log = logging.getLogger(__name__)

_turns = threading.Semaphore(8)
_under_way: set[int] = set()


def start_visits() -> None:
    waiting = [volume_id for volume_id in volumes_due() if volume_id not in _under_way]
    for volume_id in waiting:
        _under_way.add(volume_id)
        threading.Thread(target=_run, args=[volume_id], name="volumes", daemon=True).start()


def _run(volume_id: int) -> None:
    try:
        with _turns:
            try:
                visit(volume_id)
            finally:
                connection.close()
    except Exception:
        log.exception("The visit to volume %s failed, and will be tried again", volume_id)
    finally:
        _under_way.discard(volume_id)
