"""Priorities, fair share and run-time prediction."""

from collections import Counter

import pytest

from scheduler.core.types import Project, Team
from tests.core.world import DAY, HOUR, World, node, nodes, standings


def test_a_higher_priority_goes_first_however_long_it_runs():
    world = World(node("n"))
    world.submit("short and old", 8, hours=0.1)
    world.now_s += 2 * DAY
    world.submit("urgent", 8, hours=100, priority=1)
    assert world.tick() == ["urgent"]


@pytest.mark.parametrize(("order", "first"), [("fair", "short"), ("arrival", "long")])
def test_short_jobs_go_first_unless_the_order_is_by_arrival(order, first):
    world = World(node("n"), order=order)
    world.submit("long", 8, hours=50)
    world.submit("short", 8, hours=1)
    assert world.tick() == [first]


def test_run_times_are_learnt_from_each_users_history():
    world = World(node("n"), fair_share_strength=0)
    for user, hours in (("slow", 10), ("quick", 0.1)):
        world.start(f"{user}'s last", 8, user=user, hours=10, runs_hours=hours)
        world.step(hours * HOUR)
    for user in ("slow", "quick"):
        world.submit(user, 8, user=user, hours=10)
    assert world.tick() == ["quick"]


def flood(world, *owners, jobs=48):
    for index in range(jobs):
        for project, user in owners:
            world.submit(f"{project}/{user}/{index}", project=project, user=user)


def by_owner(names):
    return Counter(name.rpartition("/")[0] for name in names)


@pytest.mark.parametrize(
    ("projects", "teams", "split"),
    [
        ({}, {}, {"a/u": 24, "b/u": 24}),
        ({"a": Project(weight=3)}, {}, {"a/u": 36, "b/u": 12}),
        ({"a": Project(user_weights={"u": 2})}, {}, {"a/u": 32, "a/v": 16}),
        ({}, {}, {"a/u": 12, "a/v": 12, "b/u": 24}),
        ({"a": Project("t"), "b": Project("t")}, {}, {"a/u": 12, "b/u": 12, "c/u": 24}),
        ({"a": Project("t"), "b": Project("s")}, {"t": Team(2)}, {"a/u": 32, "b/u": 16}),
    ],
    ids=["equal", "project weights", "user weights", "more users", "more projects", "team weights"],
)
def test_an_idle_pool_is_split_by_weight_in_one_pass(projects, teams, split):
    world = World(*nodes(6), projects=projects, teams=teams)
    flood(world, *(owner.split("/") for owner in split))
    assert by_owner(world.tick()) == pytest.approx(split, abs=1)


def test_time_on_a_busy_pool_is_split_by_weight():
    world = World(node("n", 1), projects={"a": Project(weight=3)})
    flood(world, ("a", "u"), ("b", "u"), jobs=20)
    world.tick()
    world.run_until(19.5 * HOUR)
    assert by_owner(world.started_s) == pytest.approx({"a/u": 15, "b/u": 5}, abs=1)


def test_a_share_never_leaves_a_gpu_idle():
    world = World(*nodes(2), projects={"a": Project(weight=0.001), "idle": Project(weight=1000)})
    flood(world, ("a", "u"))
    assert len(world.tick()) == 16


@pytest.mark.parametrize(("days_ago", "first"), [(0, "light"), (70, "heavy")])
def test_usage_fades(days_ago, first):
    world = World(node("n"))
    world.start("heavy use", 8, project="heavy", hours=48)
    world.step(2 * DAY)
    world.step(days_ago * DAY)
    world.start("light use", 1, project="light", hours=48)
    world.step(2 * DAY)
    for project in ("light", "heavy")[:: 1 if first == "heavy" else -1]:
        world.submit(project, 8, project=project, user="new")
    assert world.tick() == [first]


def test_usage_is_of_the_dominant_resource():
    world = World(node("n"))
    world.submit("memory", 1, project="memory", cpus=1, memory_gib=384, hours=999)
    world.submit("gpus", 4, project="gpus", cpus=1, memory_gib=1, hours=999)
    world.tick()
    world.step(7 * DAY)
    found = standings(world.snapshot(), world.policy).projects
    # After one half-life, half of what is held.
    assert {name: it.recent_share for name, it in found.items()} == pytest.approx({"memory": 0.375, "gpus": 0.25})


def test_an_old_array_that_is_being_served_does_not_shut_others_out():
    world = World(node("n", 2))
    world.start("head", group="array", hours=24.5)
    for index in range(10):
        world.submit(f"task{index}", group="array", hours=24)
    world.tick()
    world.run_until(24.4 * HOUR)
    world.submit("newcomer", project="other")
    world.run_until(24.5 * HOUR)
    assert "newcomer" in world.running


def test_an_arrays_throttle_holds():
    world = World(node("n"))
    for index in range(3):
        world.submit(f"task{index}", group="array", group_limit=2)
    assert world.tick() == ["task0", "task1"]
    assert world.step(HOUR) == ["task2"]
