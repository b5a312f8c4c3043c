import threading
import time
from itertools import count
from types import SimpleNamespace

import pytest

from agents import clock, loop


class Restless:
    """A node that has news again during each of its first syncs."""

    name, holds_members = "restless", False

    def __init__(self, syncs, wanted, takes_s):
        self.times, self.done = [], threading.Event()
        self._syncs, self._wanted, self._numbers, self._takes_s = syncs, wanted, count(1), takes_s

    def sync(self):
        self.times.append(clock.now())
        time.sleep(self._takes_s)
        self._syncs.wake(self.name) if next(self._numbers) < self._wanted else self.done.set()
        return 600


@pytest.mark.parametrize(("takes_s", "least_s"), [(0, 0.5), (0.09, 1.5)])
def test_a_long_run_of_syncs_keeps_apart_and_loses_no_wake_up(takes_s, least_s):
    syncs, began = loop.SyncLoop(), clock.now()
    node = Restless(syncs, 12, takes_s)
    syncs.start([node])
    try:
        assert node.done.wait(60)
    finally:
        syncs.stop()
    assert node.times[-1] - began >= least_s - 0.001


def test_more_syncs_follow_at_once_when_they_are_quick(monkeypatch):
    monkeypatch.setattr(loop, "clock", SimpleNamespace(now=lambda: 0))  # so that none that must wait is ever due
    syncs = loop.SyncLoop()
    node = Restless(syncs, loop.SYNCS_AT_ONCE + 2, 0)
    syncs.start([node])
    try:
        assert node.done.wait(60)
    finally:
        syncs.stop()
