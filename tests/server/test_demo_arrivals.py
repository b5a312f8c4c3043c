from collections import Counter
from random import Random

from portal.demo.arrivals import due_kinds
from portal.demo.workload import FORGOTTEN, LONG_KINDS


def play(rounds, state_of):
    """Quick jobs end within a round once they run. No other job ever ends."""
    dice, live, arrived, long = Random(0), [], [], {kind.name for kind in LONG_KINDS}
    for _ in range(rounds):
        arrived.append(due := due_kinds(live, dice))
        live += [(f"{it.name}-00", state_of(it)) for it in due if it.name in long or state_of(it) == "queued"]
    return Counter(name.removesuffix("-00") for name, _ in live), arrived


def test_the_demo_s_queue_is_bounded_when_nothing_starts():
    alive, arrived = play(200, lambda kind: "queued")
    assert (alive.total() <= 11, alive[FORGOTTEN.name], arrived[-1]) == (True, 1, [])


def test_the_demo_s_work_keeps_arriving_while_most_models_are_full():
    _, arrived = play(200, lambda kind: "running" if kind.model == "T4" else "queued")
    assert all(arrived)


def test_the_demo_s_long_jobs_leave_room_on_its_eight_t4():
    alive, _ = play(200, lambda kind: "running")
    assert alive["explore-data"] == 5
