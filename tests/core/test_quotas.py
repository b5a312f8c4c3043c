from decimal import Decimal

import pytest

from scheduler.core.types import Project, Quota, Resource, Team
from tests.core.world import GIB, HOUR, World, gpu_quota, node, nodes, standings, with_gpus


def submit_many(world, count, gpus=1, **settings):
    for _ in range(count):
        world.submit(f"job{len(world.names)}", gpus, **settings)


@pytest.mark.parametrize("level", ["project", "team"])
@pytest.mark.parametrize(
    ("quotas", "started"),
    [
        ([gpu_quota(0, 3)], 3),
        ([gpu_quota(0, 3), gpu_quota(0, 2)], 5),
        ([gpu_quota(0, 1, "H100")], 9),
        ([gpu_quota(0, 1, "H100"), gpu_quota(0, 2, "A100")], 3),
        ([Quota(Resource("cpus"), ceiling=9000)], 4),
        ([Quota(Resource("memory"), ceiling=20 * GIB)], 2),
        ([Quota(Resource("jobs"), ceiling=6)], 6),
        ([gpu_quota(0, 3, until_s=0)], 0),
        ([gpu_quota(0, 3, until_s=0), gpu_quota(0, 2, until_s=1)], 2),
        ([gpu_quota(2)], 12),
    ],
)
def test_ceilings(level, quotas, started):
    own = {level: tuple(quotas)}
    world = World(
        node("h"),
        node("a", model="A100"),
        projects={"p": Project("t", quotas=own.get("project", ()))},
        teams={"t": Team(quotas=own.get("team", ()))},
    )
    submit_many(world, 12, cpus=2, memory_gib=8)
    assert len(world.tick()) == started


def test_a_teams_ceiling_and_budget_span_its_projects():
    for team in (Team(quotas=(gpu_quota(0, 3),)), Team(headroom=Decimal(35))):
        world = World(node("n"), projects={"a": Project("t"), "b": Project("t")}, teams={"t": team})
        for project in "ab":
            submit_many(world, 2, project=project, cost=Decimal(10))
        assert len(world.tick()) == 3


def test_an_array_takes_its_cost_from_the_budget_once():
    world = World(node("n"), projects={"a": Project(headroom=Decimal(15))})
    for group in "xy":
        submit_many(world, 3, project="a", group=group, cost=Decimal(10))
    assert len(world.tick()) == 3


def test_shares_count_as_their_fraction_and_slices_apart_from_whole_gpus():
    host = with_gpus(node("n"), [0, 1], mig_profile="1g.10gb")
    world = World(host, projects={"p": Project(quotas=(gpu_quota(0, 1),))})
    submit_many(world, 5, 0.25)
    submit_many(world, 2, mig_profile="1g.10gb")
    assert len(world.tick()) == 4 + 2


@pytest.mark.parametrize(("preemptible", "started"), [(False, 2), (True, 8)])
def test_an_idle_guarantee_is_lent_only_to_preemptible_jobs(preemptible, started):
    world = World(node("n"), projects={"owner": Project(quotas=(gpu_quota(6),))})
    submit_many(world, 8, preemptible=preemptible)
    assert len(world.tick()) == started


def test_a_guarantee_of_one_model_leaves_the_others_open():
    world = World(node("h"), node("a", model="A100"), projects={"owner": Project(quotas=(gpu_quota(8, None, "H100"),))})
    world.start("stranger", 8)
    assert world.hosts("stranger") == ["a"]


def test_a_teams_guarantee_is_open_to_its_projects_only():
    world = World(node("n"), projects={"member": Project("t")}, teams={"t": Team(quotas=(gpu_quota(8),))})
    world.submit("stranger")
    world.submit("member", 7, project="member")
    assert world.tick() == ["member"]


def test_an_ended_guarantee_is_no_longer_kept():
    world = World(node("n"), projects={"owner": Project(quotas=(gpu_quota(8, until_s=HOUR),))})
    world.submit("stranger")
    assert (world.tick(), world.step(HOUR)) == ([], ["stranger"])


def test_the_owner_reclaims_its_guarantee_and_no_more():
    world = World(*nodes(2), projects={"owner": Project(quotas=(gpu_quota(4),))})
    submit_many(world, 16, hours=9, preemptible=True, priority=5)
    world.tick()
    submit_many(world, 6, project="owner", hours=9)
    world.step(HOUR)
    assert [eviction.cause for eviction in world.plan.evictions] == ["reclaim"] * 4
    assert len(world.step(30)) == 4
    world.step(HOUR)
    assert len(world.evicted) == 4


def test_standings_show_what_is_borrowed_and_idle():
    projects = {"a": Project("t", quotas=(gpu_quota(2, 8),)), "b": Project("t", 3, (gpu_quota(6),))}
    world = World(node("n"), projects=projects)
    world.start("job", 5, project="a", preemptible=True)
    found = standings(world.snapshot(), world.policy)
    a, b = (found.projects[name].holdings[0] for name in "ab")
    assert (a.used, a.borrowed, a.ceiling, b.idle) == (5000, 3000, 8000, 6000)
    assert (found.teams["t"].holdings[0].used, found.projects["b"].entitled_share) == (5000, 0.75)
