import threading
from itertools import count

from agents import clock, loop


class Restless:
    """A node that has news again during each of its first syncs."""

    name, holds_members = "restless", False

    def __init__(self, syncs, wanted):
        self.times, self.done = [], threading.Event()
        self._syncs, self._wanted, self._numbers = syncs, wanted, count(1)

    def sync(self):
        self.times.append(clock.now())
        self._syncs.wake(self.name) if next(self._numbers) < self._wanted else self.done.set()
        return 600


def test_a_long_run_of_syncs_keeps_apart_and_loses_no_wake_up():
    syncs, began = loop.SyncLoop(), clock.now()
    node = Restless(syncs, loop.SYNCS_AT_ONCE + 3)
    syncs.start([node])
    try:
        assert node.done.wait(60)
    finally:
        syncs.stop()
    assert node.times[-1] - began >= 3 * loop.SYNCS_APART_S - 0.001
