from dataclasses import replace
from random import Random

import pytest

from scheduler.serving.scaling import Bounds, Scale, rescale
from scheduler.serving.steering import Aim, Cause, Seen, Stage, Steps, restart_at_s, steer

NOW = 1000
REPLACED, SCALED, DRAINED, UNHEALTHY = Cause
BOUNDS = Bounds(least=1, most=5, target_load=4, up_after_s=10, down_after_s=60)


def old(number, stage=Stage.READY, **facts):
    return Seen(number, 1, stage, **{"since_s": 0, "heard_s": NOW} | facts)


def new(number, stage=Stage.READY, **facts):
    return replace(old(number, stage, **facts), revision=2)


@pytest.mark.parametrize(
    ("aim", "replicas", "steps"),
    [
        pytest.param(Aim(1, 2), [old(1), old(2)], Steps(), id="steady"),
        pytest.param(Aim(2, 2), [old(1), old(2)], Steps(start=1), id="one new at a time"),
        pytest.param(Aim(2, 8), [old(n) for n in range(8)], Steps(start=2), id="or a quarter"),
        pytest.param(Aim(2, 1), [old(1), new(2, since_s=NOW - 1)], Steps(), id="the new must settle"),
        pytest.param(Aim(2, 1), [old(1), new(2)], Steps(drain={1: REPLACED}), id="then the old drains"),
        pytest.param(Aim(2, 1), [old(1), new(2, Stage.UNHEALTHY, since_s=NOW)], Steps(), id="not for a sick one"),
        pytest.param(Aim(2, 1), [old(1), new(2, Stage.WAITING, blocked=True)], Steps(), id="no room"),
        pytest.param(
            Aim(2, 1, max_unavailable=1),
            [old(1), new(2, Stage.WAITING, blocked=True)],
            Steps(drain={1: REPLACED}),
            id="making room",
        ),
        pytest.param(Aim(2, 1, max_unavailable=1), [old(1), new(2, Stage.WAITING)], Steps(), id="only if it must"),
        pytest.param(
            Aim(2, 2, max_unavailable=1),
            [old(1), new(3, Stage.WAITING, blocked=True), new(4, Stage.WAITING, blocked=True)],
            Steps(),
            id="and no more than allowed",
        ),
        pytest.param(
            Aim(1, 1),
            [old(1, load=1), old(2, load=3), old(3, Stage.WAITING)],
            Steps(drain={1: SCALED}, stop={3: SCALED}),
            id="the idlest go",
        ),
        pytest.param(Aim(1, 1), [old(1, Stage.DRAINING, since_s=NOW - 59), old(2)], Steps(), id="draining"),
        pytest.param(Aim(1, 1), [old(1, Stage.DRAINING), old(2)], Steps(drained=[1]), id="for too long"),
        pytest.param(Aim(1, 1), [old(1, Stage.UNHEALTHY)], Steps(start=1, stop={1: UNHEALTHY}), id="sick"),
        pytest.param(Aim(1, 1), [old(1, Stage.UNHEALTHY, heard_s=5)], Steps(), id="no news is not bad news"),
        pytest.param(Aim(1, 1, failures=2, failed_s=NOW - 1), [], Steps(), id="back-off"),
        pytest.param(Aim(1, 2), [old(1, leaving=True), old(2, leaving=True)], Steps(start=2), id="a node is left"),
    ],
)
def test_steps(aim, replicas, steps):
    assert steer(aim, replicas, NOW) == steps


def test_the_pause_before_a_restart_doubles_up_to_five_minutes():
    assert [restart_at_s(Aim(1, 1, failures=n, failed_s=0)) for n in (2, 3, 7, 8, 10**6)] == [5, 10, 160, 300, 300]


@pytest.mark.parametrize("seed", range(30))
def test_any_update_ends_and_never_has_fewer_ready_than_it_may(seed):
    dice = Random(seed)
    wanted, spare = dice.randint(1, 9), dice.choice([0, 1, 5])
    aim = Aim(2, wanted, max_unavailable=dice.randint(0 if spare else 1, 2))
    replicas, made = {n: old(n) for n in range(wanted)}, wanted
    following = {Stage.WAITING: Stage.STARTING, Stage.STARTING: Stage.READY}
    for now_s in range(NOW, NOW + 600):
        steps = steer(aim, list(replicas.values()), now_s)
        for number in steps.drain:
            replicas[number] = replace(replicas[number], stage=Stage.DRAINING, since_s=now_s)
        for number in [*steps.stop, *steps.drained]:
            replicas[number] = replace(replicas[number], stage=Stage.STOPPING)
        replicas |= {made + n: new(made + n, Stage.WAITING) for n in range(steps.start)}
        made += steps.start
        for number, it in list(replicas.items()):
            if it.stage is Stage.WAITING:
                full = sum(other.stage is not Stage.WAITING for other in replicas.values()) >= wanted + spare
                replicas[number] = replace(it, blocked=full, stage=Stage.WAITING if full else Stage.STARTING)
            elif it.stage is Stage.READY or dice.random() < 0.7:
                continue
            elif it.stage is Stage.STOPPING:
                del replicas[number]
            else:
                replicas[number] = replace(it, stage=following.get(it.stage, it.stage), since_s=now_s, drained=True)
        assert sum(it.stage is Stage.READY for it in replicas.values()) >= wanted - aim.max_unavailable
        assert len(replicas) <= wanted + max((wanted + 3) // 4, aim.max_unavailable)
        if [(it.revision, it.stage) for it in replicas.values()] == [(2, Stage.READY)] * wanted:
            break
    else:
        pytest.fail(f"It is stuck at {replicas}")
    assert made == 2 * wanted


def scaled(wanted, loads):
    """The number wanted after each load, five seconds apart."""
    scale = Scale(wanted)
    return [(scale := rescale(scale, BOUNDS, load, 5 * step)).wanted for step, load in enumerate(loads)]


@pytest.mark.parametrize(
    ("wanted", "loads", "expected"),
    [
        pytest.param(1, [12] * 4, [1, 1, 3, 3], id="up, once it lasts"),
        pytest.param(1, [99, 99, 1, 99, 99], [1] * 5, id="not for bursts"),
        pytest.param(1, [99, 8, 99], [1, 1, 2], id="by what it has called for throughout"),
        pytest.param(1, [999] * 3, [1, 1, 5], id="up to the maximum"),
        pytest.param(4, [0] * 13, [4] * 12 + [1], id="down, slowly"),
        pytest.param(4, [None] * 20, [4] * 20, id="unknown is not idle"),
        pytest.param(9, [None], [5], id="into new bounds at once"),
    ],
)
def test_scaling(wanted, loads, expected):
    assert scaled(wanted, loads) == expected


def test_no_steady_or_slightly_wavering_load_makes_it_swing():
    for tenths in range(250):
        loads = [tenths / 10 * factor for factor in ([0.95] * 20 + [1.05] * 20) * 3]
        for wanted in (1, 5):
            assert len(set(scaled(wanted, loads)[60:])) == 1, loads[0]
