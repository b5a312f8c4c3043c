"""The pure decision: a table of cases, and properties of seeded random pools."""

import random
from dataclasses import replace
from decimal import Decimal

import pytest

from scheduler.core.decide import decide
from scheduler.core.types import Booking, Placement, Policy, Project, Request, Running, Shape, Snapshot
from scheduler.scaling.planning import plan_scaling
from scheduler.scaling.trials import copies
from scheduler.scaling.types import Group, Outlook, Present, Thresholds
from tests.core.world import HOUR, gpu_quota, node

NOW = 100 * HOUR
POLICY = Policy()


def job(number, gpus=8, nodes=1, project="a", shape=None, **keys):
    keys = {"submitted_s": NOW, "limit_s": HOUR} | keys
    return Request(number, project, "user", Shape(nodes=nodes, gpu_milli=gpus * 1000, **shape or {}), **keys)


def jobs(count, **keys):
    return [job(number, **keys) for number in range(count)]


def running_on(host, limit_s=HOUR):
    whole = Placement(host.name, tuple(gpu.uuid for gpu in host.gpus), 1000, host.cpu_milli, host.memory_mib)
    number = 10_000 + int.from_bytes(host.name.encode())
    return Running(job(number, len(host.gpus), project="z", limit_s=limit_s), (whole,), NOW)


def group(name="p", cost=10, gpus=8, model="H100", cluster="", **keys):
    return Group(name, node("", gpus, model, cluster=cluster), Decimal(cost), **{"max_nodes": 10} | keys)


def plan(waiting=(), *groups, nodes=(), outlook=None, **keys):
    snapshot = Snapshot(NOW, tuple(nodes), waiting=tuple(waiting), **keys)
    return plan_scaling(snapshot, POLICY, groups or [group()], outlook or Outlook())


def adds(*arguments, **keys):
    return {name: verdict.add for name, verdict in plan(*arguments, **keys).items() if verdict.add}


@pytest.mark.parametrize(
    ("waiting", "terms", "added", "obstacle"),
    [
        ([], {}, 0, ""),
        (jobs(9, gpus=1), {}, 2, ""),
        (jobs(3), {"max_nodes": 2}, 2, ""),
        (jobs(3), {"coming": 2}, 1, ""),
        (jobs(3), {"coming": 2, "max_nodes": 2}, 0, "maximum"),
        (jobs(3), {"going": 9}, 1, ""),
        (jobs(1, nodes=3), {}, 3, ""),
        (jobs(1, nodes=3), {"max_nodes": 2}, 0, "maximum"),
        (jobs(1, nodes=3), {"coming": 1}, 2, ""),
        (jobs(1, nodes=3), {"unspent": Decimal(29)}, 0, "cap"),
        (jobs(5), {"unspent": Decimal(39), "coming": 1}, 2, ""),
        (jobs(5, limit_s=24 * HOUR), {"unspent": Decimal(485)}, 2, ""),
        (jobs(5, limit_s=24 * HOUR), {"unspent": Decimal(485), "coming": 2}, 0, "cap"),
        (jobs(5, limit_s=24 * HOUR), {"unspent": Decimal(490), "coming": 2}, 1, ""),
        (jobs(2, nodes=2, limit_s=24 * HOUR), {"unspent": Decimal(20)}, 2, ""),
        (jobs(3), {"spare_hosts": 1}, 1, ""),
        (jobs(3), {"spare_hosts": 0}, 0, "hosts"),
        (jobs(3), {"cooling": True}, 0, "cooldown"),
        (jobs(3), {"failing": True}, 0, "failing"),
        ([], {"min_nodes": 2, "cooling": True}, 2, ""),
        (jobs(3), {"min_nodes": 2}, 3, ""),
        (jobs(1, gpus=16), {}, 0, ""),
        (jobs(1, shape={"gpu_models": frozenset(["A100"])}), {}, 0, ""),
        (jobs(1, shape={"storages": frozenset(["elsewhere"])}), {}, 0, ""),
        (jobs(1, shape={"simulated": True}), {}, 0, ""),
        (jobs(6, group="array", group_limit=2), {}, 2, ""),
    ],
)
def test_it_asks_for_the_nodes_that_would_start_a_job(waiting, terms, added, obstacle):
    verdict = plan(waiting, group(**terms))["p"]
    assert (verdict.add, verdict.obstacle) == (added, obstacle)


@pytest.mark.parametrize(
    ("waiting", "terms", "withdrawn"),
    [
        (jobs(4), {}, 0),
        (jobs(1, nodes=4), {}, 0),
        (jobs(2), {}, 2),
        ([], {}, 3),
        ([], {"min_nodes": 3}, 1),
        (jobs(4), {"max_nodes": 3}, 1),
        (jobs(4), {"unspent": Decimal(0)}, 3),
    ],
)
def test_unsent_requests_are_withdrawn_once_nothing_needs_or_allows_them(waiting, terms, withdrawn):
    verdict = plan(waiting, group(coming=4, unsent=3, **terms))["p"]
    assert (verdict.add, verdict.withdraw) == (0, withdrawn)


def test_a_quota_or_a_budget_asks_for_no_more_than_it_lets_start():
    assert adds(jobs(5), projects={"a": Project(quotas=(gpu_quota(ceiling=16),))}) == {"p": 2}
    assert adds(jobs(5), projects={"a": Project(quotas=(gpu_quota(ceiling=4),))}) == {}
    funded = {"a": Project(headroom=Decimal(25))}
    assert adds(jobs(5, cost=Decimal(10)), projects=funded) == {"p": 2}
    assert adds(jobs(5, cost=Decimal(10)), group(coming=2), projects=funded) == {}
    assert adds(jobs(5, cost=Decimal(10)), projects=funded, nodes=[node("n")]) == {"p": 1}
    assert adds(jobs(5, cost=Decimal(20), group="array"), projects=funded, nodes=[node("n")]) == {"p": 4}


def test_the_cheapest_pool_goes_first():
    cheap, dear = group("cheap", 5, max_nodes=2), group("dear", 9)
    assert adds(jobs(2), dear, cheap) == {"cheap": 2}
    assert adds(jobs(3), dear, cheap) == {"cheap": 2, "dear": 1}
    assert adds(jobs(2), dear, replace(cheap, failing=True)) == {"dear": 2}
    assert adds(jobs(2), dear, replace(cheap, cooling=True)) == {}
    assert adds(jobs(2), dear, replace(cheap, acts=False)) == {"dear": 2}
    assert adds(jobs(12), dear, replace(cheap, acts=False)) == {"dear": 10, "cheap": 2}


def test_a_gang_may_take_nodes_of_two_pools_but_only_in_one_cluster():
    first, second = group("first", 5, max_nodes=2), group("second", 9, max_nodes=2)
    assert adds(jobs(1, nodes=3), first, second) == {"first": 2, "second": 1}
    assert adds(jobs(1, nodes=3), replace(first, cooling=True), second) == {}
    assert adds(jobs(1, nodes=3), first, group("second", 9, max_nodes=2, cluster="far")) == {}


def test_a_job_behind_a_guarantee_gets_the_node_that_frees_it():
    projects = {"b": Project(quotas=(gpu_quota(guarantee=8),))}
    assert adds(jobs(1), nodes=[node("n")], projects=projects) == {"p": 1}
    assert plan(jobs(1), group(coming=1, unsent=1), nodes=[node("n")], projects=projects)["p"].withdraw == 0
    both = group(present=(Present("m", HOUR), Present("n", HOUR)))
    assert plan(jobs(1), both, nodes=[node("m"), node("n")], projects=projects)["p"].drain == {}


@pytest.mark.parametrize(
    ("reached", "unreached"),
    [
        ({"waiting_jobs": 2}, {"waiting_jobs": 3}),
        ({"forecast_wait_s": 1800}, {"forecast_wait_s": 1801}),
        ({"utilisation": 8 / 12}, {"utilisation": 0.7}),
        ({"waiting_cost": Decimal(50)}, {"waiting_cost": Decimal(51)}),
    ],
)
def test_each_threshold(reached, unreached):
    busy = node("busy")
    outlook = Outlook({0: NOW + 600, 1: NOW + 1800}, {0: Decimal(25), 1: Decimal(25)})
    world = {"nodes": [busy, node("small", 4)], "running": (running_on(busy),), "outlook": outlook}
    nothing = Thresholds(waiting_jobs=None)
    assert adds(jobs(2), group(thresholds=replace(nothing, **reached)), **world) == {"p": 2}
    held = plan(jobs(2), group(thresholds=replace(nothing, **unreached)), **world)["p"]
    assert (held.add, held.obstacle, held.wanting) == (0, "threshold", 2)


def test_no_threshold_strands_a_job_that_only_the_pool_could_run():
    assert adds(jobs(1), group(thresholds=Thresholds(waiting_jobs=50))) == {"p": 1}


def test_only_nodes_that_nothing_needs_are_drained():
    hosts = {name: node(name) for name in ("idle", "fresh", "busy", "booked", "kept", "wanted")}
    hosts["wanted"] = node("wanted", model="A100")
    present = [Present(name, 10 if name == "fresh" else HOUR, kept=name == "kept") for name in hosts]
    booking = Booking("b", NOW + 9 * HOUR, NOW + 10 * HOUR, running_on(hosts["booked"]).placements)
    world = {"nodes": hosts.values(), "running": (running_on(hosts["busy"]),), "bookings": (booking,)}
    waiting, pool = jobs(1, shape={"gpu_models": frozenset(["A100"])}), group(present=tuple(present))

    def drained(**terms):
        return set(plan(waiting, replace(pool, **terms), **world)["p"].drain)

    assert drained() == {"idle"}
    assert drained(min_nodes=6) == drained(cooling=True) == set()
    assert drained(max_nodes=2) == drained(unspent=Decimal(10)) == {"idle", "fresh", "wanted", "busy"}
    assert drained(unspent=Decimal(11)) == {"idle"}


def test_the_nodes_of_a_gang_wait_for_its_last():
    pool = group(present=(Present("m", HOUR), Present("n", HOUR)), coming=1)
    verdict = plan(jobs(1, nodes=3), pool, nodes=[node("m"), node("n")])["p"]
    assert (verdict.add, verdict.drain, verdict.awaited_by) == (0, {}, {0})


def test_a_draining_node_is_taken_back_before_another_is_asked_for():
    pool, hosts = group(present=(Present("n", HOUR, draining=True),), cooling=True), [node("n", open=False)]
    assert plan([], pool, nodes=hosts)["p"].take_back == []
    assert plan(jobs(1), pool, nodes=hosts)["p"].take_back == ["n"]
    assert plan(jobs(1), replace(pool, unspent=Decimal(0)), nodes=hosts)["p"].take_back == []
    assert adds(jobs(3), replace(pool, cooling=False), nodes=hosts) == {"p": 2}


def test_a_broken_node_is_replaced_under_the_minimum():
    verdict = plan([], group(min_nodes=1, present=(Present("n", HOUR, broken=True),)), nodes=[node("n", open=False)])
    assert (verdict["p"].add, list(verdict["p"].drain)) == (1, ["n"])


def random_world(seed):
    dice = random.Random(seed)
    hosts, running, groups = [], [], []
    for name in "pqr"[: dice.randint(1, 3)]:
        like = {"gpus": dice.choice([2, 4, 8]), "model": dice.choice(["H100", "A100"]), "cluster": dice.choice("xxy")}
        own = [node(f"{name}{number}", **like) for number in range(dice.randint(0, 3))]
        running += [running_on(host) for host in own if dice.random() < 0.5]
        present = tuple(Present(host.name, dice.choice([0, HOUR]), kept=dice.random() < 0.2) for host in own)
        unspent = dice.choice([None, None, Decimal(dice.randint(100, 200))])
        terms = {"max_nodes": len(own) + dice.randint(0, 5), "present": present, "unspent": unspent}
        groups.append(group(name, dice.randint(1, 30), **like, **terms))
        hosts += own
    waiting = [
        job(
            number,
            gpus=dice.choice([1, 2, 4, 8]),
            nodes=dice.choice([1, 1, 1, 2, 3]),
            project=dice.choice("abc"),
            shape={"gpu_models": dice.choice([None, None, frozenset(["H100"])])},
            submitted_s=NOW - dice.randint(0, HOUR),
        )
        for number in range(dice.randint(0, 8))
    ]
    projects = {"a": Project(quotas=(gpu_quota(ceiling=dice.choice([0, 4, 16])),))}
    return Snapshot(NOW, tuple(hosts), tuple(running), tuple(waiting), projects), groups


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in (0, 50, 100)], ids=str)
def test_properties(seeds):
    grown = shrunk = 0
    for seed in seeds:
        snapshot, groups = random_world(seed)
        verdicts = plan_scaling(snapshot, POLICY, groups, Outlook())
        assert verdicts == plan_scaling(snapshot, POLICY, groups[::-1], Outlook()), seed

        # What the scheduler does next is done before any new node is there.
        now = {start.id: start.placements for start in decide(snapshot, POLICY).starts}
        running = (*snapshot.running, *(Running(it, now[it.id], NOW) for it in snapshot.waiting if it.id in now))
        later = replace(snapshot, running=running, waiting=tuple(it for it in snapshot.waiting if it.id not in now))
        new = [host for it in groups for host in copies(it.template, f"{it.name}/new", verdicts[it.name].add)]
        starts = decide(replace(later, nodes=(*later.nodes, *new)), POLICY).starts
        used = {placement.node for start in starts for placement in start.placements}
        assert {host.name for host in new} <= used, seed

        held = {placement.node for run in running for placement in run.placements} | used
        for pool in groups:
            verdict, size = verdicts[pool.name], len(pool.present) + verdicts[pool.name].add
            assert size <= pool.max_nodes, seed
            assert not verdict.add or pool.unspent is None or size * pool.hourly_cost <= pool.unspent, seed
            assert verdict.drain.keys() <= {it.name for it in pool.present if it.idle_s and not it.kept} - held, seed
            grown, shrunk = grown + verdict.add, shrunk + len(verdict.drain)
    assert grown > 30
    assert shrunk > 3
