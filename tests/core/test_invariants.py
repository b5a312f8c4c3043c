"""Properties of random histories. `World.tick` also puts each of their plans to the checker."""

from collections import Counter
from dataclasses import replace
from math import inf
from unittest.mock import Mock

import pytest

from scheduler.core import kept, ranking
from scheduler.core.decide import advance, decide
from scheduler.core.history import History
from scheduler.core.state import State
from scheduler.core.types import Plan, Project, Promise, Start, Wait
from tests.core.checker import check_plan
from tests.core.random_worlds import RandomWorld
from tests.core.world import HOUR, World, gpu_quota, node

SEEDS = range(30)
PASSES = 40


def passes(world, *, upsets=False):
    """Yields after each pass."""
    for _ in range(PASSES):
        world.arrivals()
        if upsets:
            world.upset()
        world.tick()
        yield
        world.step(world.next_step_s())
        yield


def test_every_plan_is_legal_whatever_fails():
    seen = Counter()
    for seed in SEEDS:
        world = RandomWorld(seed)
        for _ in passes(world, upsets=True):
            plan = world.plan
            seen.update(wait.code for wait in plan.waits.values())
            seen.update(f"evicted for {eviction.cause}" for eviction in plan.evictions)
            seen.update("gang" for start in plan.starts if len(start.placements) > 1)
            seen.update("share" for start in plan.starts if 0 < start.placements[0].milli_per_gpu < 1000)
            seen.update("backfill" for _ in plan.starts if plan.promises)
    assert seen.keys() >= {
        *("resources", "held", "reserved", "preempting", "booked", "maintenance", "guaranteed", "quota"),
        *("quota_ended", "budget", "throttle", "unavailable", "never", "gang", "share", "backfill"),
        *("evicted for priority", "evicted for reclaim", "evicted for booking"),
    }, "the histories no longer exercise every feature"


def test_a_firm_reservation_never_slips():
    kept = 0
    for seed in SEEDS:
        world, due, top, was_evicting = RandomWorld(seed), {}, -inf, False
        for _ in passes(world):
            plan = world.plan
            starts = {start.id: world.now_s for start in plan.starts}
            starts |= {it.id: it.start_s for it in plan.promises if it.kind != "protected"}
            requests = [*world.waiting.values(), *(run.request for run in world.running.values())]
            served = {*starts, *(it.id for it in plan.promises)}
            # A higher priority may override it, in the pass that gave the time or in the next.
            last_top, top = top, max((request.priority for request in requests if request.id in served), default=-inf)
            for request, due_s in due.items():
                if max(top, last_top) > request.priority or grant_has_ended(world, request):
                    continue
                kept += 1
                grace_s = world.policy.grace_s * (was_evicting or bool(plan.evictions))
                assert starts.get(request.id, inf) <= due_s + grace_s, f"seed {seed} at {world.now_s}: {request}"
            # A job that is stopping is expected to leave at once, and takes its grace period.
            was_evicting = any(running.stopping for running in world.running.values())
            due = {world.waiting[world.names[it.id]]: it.start_s for it in plan.promises if it.kind == "reserved"}
    assert kept > 10 * len(SEEDS)


def grant_has_ended(world, request):
    project = world.projects.get(request.project, Project())
    quotas = project.quotas + (world.teams[project.team].quotas if project.team else ())
    return any(quota.until_s is not None and quota.until_s <= world.now_s for quota in quotas)


def test_backfill_does_not_delay_the_protected_job():
    """Its start is the same as if nothing behind it had been let through."""
    backfilled = 0
    for seed in SEEDS:
        world = RandomWorld(seed, preemption=False)
        for _ in range(PASSES):
            world.arrivals()
            strict = decide(world.snapshot(), replace(world.policy, backfill=False))
            world.tick()
            assert world.plan.promises[:1] == strict.promises[:1], f"seed {seed} at {world.now_s}"
            assert world.plan.starts[: len(strict.starts)] == strict.starts
            backfilled += len(world.plan.starts) - len(strict.starts)
            world.step(world.next_step_s())
    assert backfilled > len(SEEDS)


def test_the_same_snapshot_gives_the_same_plan_in_any_order():
    for seed in SEEDS[::3]:
        world = RandomWorld(seed)
        for _ in passes(world, upsets=True):
            snapshot, stored = world.snapshot(), world.history.to_json()
            lists = ("nodes", "running", "waiting", "bookings", "maintenance")
            turned = {name: getattr(snapshot, name)[::-1] for name in lists}
            projects = dict(reversed(snapshot.projects.items()))
            other = replace(snapshot, **turned, projects=projects, history=History.from_json(stored))
            assert decide(snapshot, world.policy) == decide(other, world.policy), f"seed {seed} at {world.now_s}"
            assert world.history.to_json() == stored


def test_a_state_played_forward_decides_as_fresh_snapshots_do():
    """The simulator's figures are therefore the live scheduler's."""
    for seed in SEEDS:
        world = RandomWorld(seed)
        state = State(world.snapshot(), world.policy)
        for _ in range(2 * PASSES):
            world.arrivals()
            world.now_s += world.next_step_s()
            for name, running in list(world.running.items()):
                if running.stopping or world.end_s(name) <= world.now_s:
                    world.finish(name)
                    state.finish(running.request.id)
            for request in world.waiting.values():
                if request.id not in state.queue.jobs:
                    state.submit(request)
            plan = advance(state, world.now_s)
            world.tick()
            assert (plan.starts, plan.evictions) == (world.plan.starts, world.plan.evictions), f"seed {seed}"
            for start in plan.starts:  # The world's budgets never run down.
                state.quotas.spend(state.runs[start.id].request, -1)


def test_a_kept_state_gives_the_plans_of_a_fresh_one(monkeypatch):
    monkeypatch.setattr(kept, "_LASTS_S", inf)
    monkeypatch.setattr(kept, "State", made := Mock(wraps=State))
    for seed in SEEDS:
        world, keeper = RandomWorld(seed), kept.KeptState()
        for number in range(PASSES):
            world.arrivals()
            world.now_s += world.next_step_s()
            for name, running in list(world.running.items()):
                if running.stopping or world.end_s(name) <= world.now_s:
                    world.finish(name)
            with monkeypatch.context() as long_queue:
                long_queue.setattr(ranking, "_MANY", 0)
                plan = decide(world.snapshot(), world.policy, keeper)
            if number % 4 == 3:  # The plan is lost, as when the database refuses it.
                assert plan == decide(world.snapshot(), world.policy), f"seed {seed}"
            else:
                world.tick()
                assert plan == world.plan, f"seed {seed}"
    assert made.call_count == len(SEEDS)


def test_evictions_die_out_when_nothing_new_arrives():
    evictions = 0
    for seed in SEEDS:
        world = RandomWorld(seed, min_run_s=0)
        world.has |= {"preemptible", "priorities"}
        for _ in range(15):
            world.arrivals()
            world.tick()
        for _ in range(25):
            world.step(1)
        settled = len(world.evicted)
        for _ in range(10):
            world.step(1)
        assert len(world.evicted) == settled, f"seed {seed}"
        evictions += settled
    assert evictions > len(SEEDS) / 2


def test_every_job_that_can_run_does_in_the_end():
    for seed in SEEDS:
        world = RandomWorld(seed)
        for _ in range(10):
            world.arrivals()
        world.tick()
        while world.running or world.now_s < 18 * HOUR:
            world.step(min(map(world.end_s, world.running), default=world.now_s + 5 * HOUR) - world.now_s)
        reasons = {wait.code for wait in world.plan.waits.values()}
        assert reasons <= {"never", "quota", "quota_ended", "guaranteed"}, f"seed {seed}"


@pytest.mark.parametrize(
    ("fault", "settings"),
    [
        ("overcommitted", {}),
        ("partial gang", {"nodes": 2}),
        ("quota overrun", {"project": "capped"}),
        ("is delayed", {}),
        ("left waiting", {}),
    ],
)
def test_the_checker_notices(fault, settings):
    world = World(node("n", 2), projects={"capped": Project(quotas=(gpu_quota(0, 0),))})
    world.start("first")
    world.submit("second", **settings)
    (taken,) = world.running["first"].placements
    free = replace(taken, gpus=("n/1",))
    wait = {1: Wait("resources", "no room")}
    plan = {
        "overcommitted": Plan((Start(1, (taken,)),), {}),
        "is delayed": Plan((), wait, promises=(Promise(1, "protected", 60, (taken,)),)),
        "left waiting": Plan((), wait),
    }.get(fault, Plan((Start(1, (free,)),), {}))
    with pytest.raises(AssertionError, match=fault):
        check_plan(world.snapshot(), world.policy, plan)
