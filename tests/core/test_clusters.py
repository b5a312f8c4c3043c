"""The choice among clusters, and moves between them. Every plan is also put to the checks of `cluster_worlds`."""

from collections import Counter
from dataclasses import replace

import pytest

from scheduler.core.decide import advance, decide
from scheduler.core.migration import move_by_hand
from scheduler.core.state import State
from scheduler.core.types import ClusterPolicy, Project, Wait
from tests.core.cluster_worlds import ClusterWorld, RandomClusters
from tests.core.world import HOUR, gpu_quota, node

PRICES = {"cloud": 4, "own": 1}


def pool(prices=PRICES, *, own=None, cloud=None, **settings):
    hosts = node("c", cluster="cloud", storages=frozenset("s")), node("o", cluster="own", storages=frozenset("st"))
    policies = {"own": ClusterPolicy(**own or {}), "cloud": ClusterPolicy(**cloud or {})}
    return ClusterWorld(*hosts, prices=prices, clusters=policies, **settings)


def test_a_job_starts_wherever_there_is_room_and_the_cheaper_cluster_first():
    world = pool()
    world.start("first", 8)
    world.start("second", 8)
    assert (world.cluster("first"), world.cluster("second"), world.made) == ("own", "cloud", [])


@pytest.mark.parametrize(
    ("wish", "cloud"),
    [
        ({"choose": "cheapest"}, {}),
        ({"clusters": ["own"]}, {}),
        ({"storages": frozenset("t")}, {}),
        ({}, {"overflow": True}),
    ],
)
def test_a_job_that_is_kept_from_a_free_cluster_is_told_where_it_waits(wish, cloud):
    world = pool(cloud=cloud)
    world.start("first", 6)
    world.submit("second", 4, **wish)
    assert world.tick() == []
    assert world.why("second").message == (
        "needs 4 GPUs on one node in own; the most free is 2; it is next in line, to start in own"
    )
    world.run_until(HOUR)
    assert world.cluster("second") == "own"


def test_an_overflow_cluster_takes_jobs_that_name_it_or_fit_nowhere_else():
    world = pool(cloud={"overflow": True})
    world.start("named", 1, clusters=["cloud"])
    world.nodes[1] = replace(world.nodes[1], open=False)
    world.start("homeless", 1, choose="cheapest")
    assert world.cluster("named") == world.cluster("homeless") == "cloud"


def test_a_gang_takes_the_cheapest_cluster_that_holds_all_of_it_even_across_racks():
    hosts = [node(f"c{n}", cluster="cloud", rack="r") for n in range(3)]
    hosts += [node(f"o{n}", cluster="own", rack=f"r{n}") for n in range(2)]
    world = ClusterWorld(*hosts, prices=PRICES)
    world.start("pair", 1, nodes=2)
    world.start("three", 1, nodes=3, choose="cheapest")
    assert (world.cluster("pair"), world.cluster("three")) == ("own", "cloud")


def test_a_gang_never_mixes_hosts_and_pods_even_in_one_cluster():
    world = ClusterWorld(node("host"), node("pod-1", pods=True))
    world.submit("gang", 8, nodes=2)
    assert world.tick() == []
    assert "all hosts or all Kubernetes, and the most is 1" in world.why("gang").message
    world.nodes.append(node("pod-2", pods=True))
    assert (world.tick(), sorted(world.hosts("gang"))) == (["gang"], ["pod-1", "pod-2"])


@pytest.mark.parametrize(
    ("held", "job", "cloud", "moves"),
    [
        (8, {}, {}, True),
        (5, {}, {}, False),
        (8, {"allowance": 4}, {}, True),
        (8, {"allowance": 3.9}, {}, False),
        (8, {"clusters": ["own"]}, {}, False),
        (8, {"storages": frozenset("t")}, {}, False),
        (8, {}, {"takes_moves": False}, False),
    ],
)
def test_a_waiting_job_moves_once_it_has_waited_at_the_threshold(held, job, cloud, moves):
    world = pool(own={"move_waiting_at": 0.75, "move_waiting_after_s": 600}, cloud=cloud)
    world.start("first", held, hours=9)
    world.submit("second", 4, choose="cheapest", **job)
    assert world.step(599) == []
    assert world.step(1) == ["second"] * moves
    reason = "It waited for own at a load of 100%, and cloud had room."
    assert [(it.source, it.target, it.reason) for it in world.made] == [("own", "cloud", reason)] * moves


def test_a_job_migrates_to_save_and_nobody_takes_its_place_while_it_stops():
    world = pool(cloud={"migrate_to_save": 0.5, "min_run_s": 1800})
    world.start("first", 8, hours=0.25)
    world.start("long", 8, hours=9, resumable=True)
    world.run_until(1799)
    assert not world.made
    world.step(1)
    assert [it.reason for it in world.made] == ["It costs 75% less in own than in cloud."]
    world.submit("urgent", 8, priority=9, clusters=["own"])
    assert world.tick() == []
    assert (world.step(30), world.cluster("long")) == (["long"], "own")


@pytest.mark.parametrize(
    ("job", "migrates"),
    [
        ({}, True),
        ({"resumable": False}, False),
        ({"storages": frozenset("t")}, False),
        ({"clusters": ["own"]}, False),
        ({"choose": "cheapest"}, False),
        ({"allowance": 30}, False),
        ({"moved_s": -60}, False),
        ({"hours": 0.9}, False),
        ({"ran_s": 7.9 * HOUR}, True),
        ({"ran_s": 8.1 * HOUR}, False),
    ],
)
def test_a_job_migrates_from_a_loaded_cluster_only_if_nothing_speaks_against_it(job, migrates):
    world = pool(own={"migrate_at": 0.9})
    world.start("fixed", 6, hours=9)
    world.start("job", 2, **{"hours": 9, "resumable": True} | job)
    world.step(1800)
    assert [it.reason for it in world.made] == ["The load of own was 100%, and that of cloud 0%."] * migrates


def test_no_job_migrates_to_where_it_would_be_sent_back():
    eager = {"migrate_at": 0.5, "migrate_to_save": 0.1, "min_run_s": 0, "cool_down_s": 0}
    world = pool(own=eager, cloud=eager)
    for number in range(4):
        world.start(f"j{number}", 1, hours=99, resumable=True, clusters=["own", "cloud"])
    for _ in range(20):
        world.step(60)
    assert [(it.source, it.cause) for it in world.made] == [("own", "load")]


def test_a_migration_keeps_to_the_quota_of_the_model_that_it_would_get():
    hosts = node("c", model="H100", cluster="cloud"), node("o", model="A100", cluster="own")
    for ceiling, migrations in ((3, 0), (4, 1)):
        quotas = gpu_quota(0, 4), gpu_quota(0, ceiling, "A100")
        policies = {"cloud": ClusterPolicy(migrate_to_save=0.1)}
        world = ClusterWorld(*hosts, prices=PRICES, clusters=policies, projects={"p": Project(quotas=quotas)})
        world.submit("job", 4, hours=9, resumable=True)
        world.nodes[1] = replace(hosts[1], open=False)
        world.tick()
        world.nodes[1] = hosts[1]
        world.step(1800)
        assert (len(world.made), world.step(30)) == (migrations, ["job"] * migrations)


def test_a_job_whose_held_place_is_lost_starts_elsewhere():
    world = pool(cloud={"migrate_to_save": 0.5})
    world.start("first", 8, hours=0.25)
    world.start("long", 8, hours=9, resumable=True)
    world.run_until(1800)
    world.nodes[1] = replace(world.nodes[1], open=False)
    assert (len(world.made), world.step(30), world.cluster("long")) == (1, ["long"], "cloud")


@pytest.mark.parametrize(
    ("job", "refusal"),
    [
        ({}, None),
        ({"clusters": ["own"]}, "its job file allows only own"),
        ({"storages": frozenset("t")}, "its volumes or checkpoints are on the storage t, which cloud does not reach"),
        ({"allowance": 2}, "the rest of its time limit in cloud could cost more than its ceiling leaves"),
        (
            {"allowance": 0, "ran_s": 2 * HOUR},
            "the rest of its time limit in cloud could cost more than its ceiling leaves",
        ),
        ({"gpus": 6}, "needs 6 GPUs on one node in cloud; the most free is 4"),
    ],
)
def test_an_operators_move_needs_no_threshold_but_room_and_reach(job, refusal):
    world = pool()
    world.start("other", 4, clusters=["cloud"])
    world.start("job", **{"gpus": 2} | job)
    answer = move_by_hand(world.snapshot(), world.policy, 1, "cloud")
    assert (answer.message if isinstance(answer, Wait) else None) == refusal


def test_a_booking_stays_out_of_an_overflow_cluster_that_its_jobs_would_not_go_to():
    world = pool(cloud={"overflow": True})
    assert [it.node for it in world.book("p", 8, 1, 2).placements] == ["o"]
    assert world.book("p", 8, 1, 2).message.startswith("it needs 8 GPUs on one node in own, and")
    assert [it.node for it in world.book("p", 8, 1, 2, clusters=frozenset(["cloud"])).placements] == ["c"]


def test_jobs_take_their_projects_booking_at_any_price_and_then_the_cheapest_room():
    hosts = [node(name, cluster="cloud") for name in ("c1", "c2")] + [node("o", cluster="own")]
    world = ClusterWorld(*hosts, prices=PRICES)
    world.book("p", 8, 0, 9, clusters=frozenset(["cloud"]))
    world.start("first", 8)
    world.start("second", 8)
    assert (world.cluster("first"), world.cluster("second")) == ("cloud", "own")


def test_a_pool_of_one_cluster_has_no_routes_to_work_out():
    world = ClusterWorld(
        node("a", cluster="own"), node("b", cluster="own"), clusters={"own": ClusterPolicy(migrate_at=0)}
    )
    assert State(world.snapshot(), world.policy).routes is None
    assert State(pool().snapshot(), world.policy).routes is not None


def test_seeded_histories_keep_every_rule_and_use_every_kind_of_move():
    kinds = Counter()
    for seed in range(25):
        world = RandomClusters(seed)
        for _ in range(30):
            world.arrivals()
            held = dict(world.moves)
            world.step(world.next_step_s())
            for start in world.plan.starts:
                if start.id in held:
                    kinds["kept" if start.placements == held[start.id].placements else "diverted"] += 1
        kinds.update((move.cause, bool(move.placements)) for move in world.made)
    assert min(kinds["load", False], kinds["load", True], kinds["cost", True]) >= 5, kinds
    assert kinds["kept"] >= 10
    assert not kinds["diverted"]


@pytest.mark.parametrize("seed", range(100, 110))
def test_with_nothing_else_changing_migrations_come_to_an_end(seed):
    world = RandomClusters(seed)
    world.clusters = {name: replace(it, min_run_s=0, cool_down_s=0) for name, it in world.clusters.items()}
    world.maintenance, world.policy = [], replace(world.policy, preemption=False)
    for number in range(12):
        world.submit(f"j{number}", world.dice.choice([1, 1, 2]), hours=999)
    for _ in range(15):
        world.step(60)
    settled = len(world.made)
    for _ in range(5):
        world.step(60)
    assert len(world.made) == settled


@pytest.mark.parametrize("seed", range(200, 210))
def test_a_state_that_is_played_forward_moves_the_same_jobs(seed):
    world = RandomClusters(seed)
    for _ in range(20):
        world.arrivals()
        world.step(world.next_step_s())
        snapshot = replace(world.snapshot(), now_s=world.now_s + 700)
        state = State(snapshot, world.policy)
        played, decided = advance(state, snapshot.now_s, migrate=True), decide(snapshot, world.policy)
        assert (played.starts, played.moves) == (decided.starts, decided.moves)
        fresh = State(replace(snapshot, running=tuple(run.running for run in state.runs.values())), world.policy)
        assert (state.pool.claims.left == fresh.pool.claims.left).all(), "a held place outlived its pass"
