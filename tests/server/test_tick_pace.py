from itertools import pairwise

import pytest

from portal.workers.pace import TickPace


def flood(pace, now, took_s, ticks=40):
    """When each of a run of ticks begins, if one is always asked for."""
    starts = []
    for _ in range(ticks):
        starts.append(began := now + pace.wait_s(now))
        pace.note_tick(began, now := began + took_s, cpu_s=0)
    return starts


def test_a_few_quick_ticks_follow_at_once_and_again_after_a_pause():
    pace = TickPace()
    for now in (0, 60):
        starts = flood(pace, now, 0.001)
        assert starts[:6] == pytest.approx([now + 0.001 * number for number in range(6)])
        assert starts[6] > now + 0.1


@pytest.mark.parametrize(("took_s", "apart_s"), [(0.01, 0.12), (0.05, 0.15), (0.1, 0.2)])
def test_in_a_long_run_ticks_keep_apart_by_what_they_take(took_s, apart_s):
    last = flood(TickPace(), 0, took_s)[-10:]
    assert [later - earlier for earlier, later in pairwise(last)] == pytest.approx([apart_s] * 9)


@pytest.mark.parametrize(("took_s", "cpu_s", "rest_s"), [(0.1, 0.05, 0.05), (0.3, 0.1, 0.4), (30, 20, 1)])
def test_a_tick_rests_for_its_cpu_time_and_a_slow_one_for_up_to_a_second(took_s, cpu_s, rest_s):
    pace = TickPace()
    pace.note_tick(0, took_s, cpu_s)
    assert pace.wait_s(took_s) == pytest.approx(rest_s)
