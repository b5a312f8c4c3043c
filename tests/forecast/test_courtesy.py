"""When the forecast worker waits for a core, on a machine whose clocks and load the test sets."""

from types import SimpleNamespace

import pytest

from marketplace.quoting import courtesy
from marketplace.quoting.courtesy import Courtesy

FREE, BUSY = [100, 20], [90, 80]


class Machine:
    def __init__(self):
        self.now_s = self.cpu_s = self.looks = 0
        self.load = FREE

    def look(self, interval, percpu):
        self.now_s += interval
        self.looks += 1
        return self.load

    def work(self, cpu_s, *, taking_s):
        self.cpu_s += cpu_s
        self.now_s += taking_s


@pytest.fixture
def machine(monkeypatch):
    it = Machine()
    monkeypatch.setattr(courtesy, "psutil", SimpleNamespace(cpu_percent=it.look))
    monkeypatch.setattr(courtesy, "time", SimpleNamespace(monotonic=lambda: it.now_s, thread_time=lambda: it.cpu_s))
    return it


@pytest.mark.parametrize(("load", "round_s", "looks"), [(FREE, 5, 1), (BUSY, 0.01, 1), (BUSY, 0.5, 10), (BUSY, 60, 30)])
def test_a_round_waits_a_while_for_a_free_core(machine, load, round_s, looks):
    machine.load = load
    Courtesy().wait_for_turn(round_s)
    assert machine.looks == looks


@pytest.mark.parametrize(
    ("at_first", "cpu_s", "taking_s", "paused_s"),
    [(FREE, 0.2, 0.5, 9), (FREE, 0.2, 0.21, 0), (FREE, 0.001, 0.5, 0), (BUSY, 0.2, 0.5, 0)],
)
def test_a_crowded_round_pauses_for_what_is_left_of_its_wait(machine, at_first, cpu_s, taking_s, paused_s):
    machine.load, polite = at_first, Courtesy()
    polite.wait_for_turn(0.5)
    machine.load = BUSY
    for _ in range(4):
        polite.pause_if_crowded()
        machine.work(cpu_s, taking_s=taking_s)
    assert polite.paused_s == pytest.approx(paused_s)
    polite.wait_for_turn(0.5)
    assert polite.paused_s == 0
