"""Measuring or erasing a volume waits on a host's storage, so it has threads of its own and holds up no other chore."""

import threading
from collections import defaultdict

from portal.workers.aside import work_alone
from scheduler.volumes.visits import visit, volumes_due

AT_ONCE = 8  # for each storage, so that one that hangs suspends no quota on another

_turns: dict[int, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(AT_ONCE))
_under_way: set[int] = set()


def start_visits() -> None:
    for volume_id, storage_id in volumes_due():
        if volume_id not in _under_way:
            _under_way.add(volume_id)
            threading.Thread(target=_run, args=[volume_id, _turns[storage_id]], name="volumes", daemon=True).start()


def _run(volume_id: int, turn: threading.Semaphore) -> None:
    try:
        with turn:
            work_alone(f"volume {volume_id}", lambda: visit(volume_id))
    finally:
        _under_way.discard(volume_id)
