"""Faults that users of other schedulers have met."""

from dataclasses import replace

import pytest

from scheduler.core.decide import decide
from scheduler.core.types import Project
from tests.core.world import HOUR, World, gpu_quota, node, nodes, standings, with_gpus


def test_a_stream_of_small_jobs_does_not_overtake_a_large_urgent_one():
    world = World(node("n", 4))
    world.start("busy", 2)
    world.submit("large", 4, priority=1)
    for minute in range(10, 60, 10):
        world.run_until(minute * 60)
        world.submit(f"small{minute}")
        assert world.tick() == []
    world.submit("short", hours=0.1)
    assert world.tick() == ["short"]
    world.run_until(HOUR)
    assert world.started_s["large"] == HOUR


def test_two_gangs_do_not_split_the_cluster_even_if_two_passes_race():
    world = World(*nodes(4))
    world.submit("first", 8, nodes=4)
    world.submit("second", 8, nodes=4)
    racing = decide(world.snapshot(), world.policy)
    assert world.tick() == ["first"]
    assert racing == world.plan
    assert len(world.hosts("first")) == 4
    assert world.step(HOUR) == ["second"]


@pytest.mark.parametrize("b_is_preemptible", [False, True])
@pytest.mark.parametrize("a_guarantee", [0, 4])
def test_preemption_does_not_repeat(b_is_preemptible, a_guarantee):
    projects = {"a": Project(quotas=(gpu_quota(a_guarantee),)), "b": Project(quotas=(gpu_quota(4),))}
    world = World(node("n"), projects=projects)
    for index in range(4):
        world.start(f"a{index}", 2, project="a", hours=100, preemptible=True)
    world.submit("b", 3, project="b", hours=100, preemptible=b_is_preemptible)
    rounds = 0
    for _ in range(50):
        world.step(600)
        rounds += bool(world.plan.evictions)
    assert (rounds, len(world.evicted)) == (1, 2)
    assert "b" in world.running


def test_jobs_placed_by_different_passes_get_different_gpus():
    world = World(node("n"))
    for name, gpus in (("a", 2), ("b", 2), ("c", 4)):
        world.start(name, gpus)
        world.promises, world.history = (), World().history  # A restart forgets these.
    assert len({*world.gpus("a"), *world.gpus("b"), *world.gpus("c")}) == 8


@pytest.mark.parametrize(
    "lose_two",
    [
        lambda host: replace(host, gpus=host.gpus[2:]),
        lambda host: replace(host, gpus=host.gpus[:6]),
        lambda host: with_gpus(host, [0, 1], usable=False),
    ],
)
def test_a_full_node_does_not_look_free_after_losing_gpus(lose_two):
    world = World(node("n"))
    world.start("holder", 8, cpus=1, memory_gib=1)
    world.nodes = [lose_two(world.nodes[0])]
    world.submit("six", 6, cpus=1, memory_gib=1)
    assert world.tick() == []
    assert "the most free is 0" in world.why("six").message
    assert world.step(HOUR) == ["six"]


@pytest.mark.parametrize(("rival_gpus", "starts"), [(0, ["replicas"]), (1, [])])
def test_a_restarted_job_counts_whole_against_its_quota(rival_gpus, starts):
    world = World(*nodes(3), projects={"p": Project(quotas=(gpu_quota(0, 3),))})
    world.start("replicas", nodes=3)
    first = world.running["replicas"]
    world.running["replicas"] = replace(first, placements=first.placements[:1], stopping=True)
    world.start("rival", rival_gpus)
    assert gpus_used(world) == 1 + rival_gpus
    assert world.step(1) == starts
    assert gpus_used(world) == 3 * len(starts) + rival_gpus


def gpus_used(world):
    return standings(world.snapshot(), world.policy).projects["p"].holdings[0].used / 1000


def test_a_failed_start_gives_back_its_gpus_and_quota():
    world = World(node("n", 2), projects={"p": Project(quotas=(gpu_quota(0, 2),))})
    world.start("fails", 2)
    world.submit("next", 2)
    world.submit("after that", 2)
    world.finish("fails")
    assert world.tick() == ["next"]
    assert gpus_used(world) == 2


def test_a_grant_stops_admitting_work_on_its_end_date_though_a_renewal_is_to_come():
    grants = gpu_quota(2, 4, until_s=HOUR), gpu_quota(2, 4, from_s=5 * HOUR)
    world = World(node("n"), projects={"p": Project(quotas=grants)})
    world.step(HOUR - 1)
    world.start("in time", hours=3)
    world.submit("late")
    assert world.step(1) == []
    assert world.why("late").code == "quota"
    assert "in time" in world.running
    assert world.step(4 * HOUR) == ["late"]


def test_gpus_stay_claimed_while_a_job_is_stopping():
    world = World(node("n"))
    world.start("cancelled", 8)
    world.running["cancelled"] = replace(world.running["cancelled"], stopping=True)
    world.submit("next", 8)
    world.now_s += 10 * HOUR
    assert world.tick() == []
