"""What keeps a large pool cheap, with its thresholds lowered to a few rows."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import permutations
from threading import Event

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from billing.models import Charge
from portal.config.startup import begin_heartbeat
from projects.models import Project, Storage, User
from scheduler.control import health, known_rows, metering, pacing, waits
from scheduler.control.snapshot import load_snapshot
from scheduler.control.tick import tick
from scheduler.control.tick_times import latest_ticks
from scheduler.inventory.models import Device, Node
from scheduler.inventory.per_pool import once_per_pool
from scheduler.inventory.queries import load_pool
from scheduler.jobs.models import Attempt, Job, Member, Queue
from scheduler.scaling.likeness import with_nodes_to_come


def snapshot():
    return load_snapshot(timezone.now()).snapshot


def test_the_pool_is_one_statement_and_is_built_again_only_when_it_changes(host):
    pool = load_pool()
    host.sync()
    with CaptureQueriesContext(connection) as queries:
        assert load_pool() is pool
    assert len(queries) == 1
    Device.objects.filter(index=1).update(fault="hot")
    assert [gpu.usable for gpu in load_pool()[0].gpus[:3]] == [True, False, True]
    Node.objects.update(cordoned=True)
    assert (pool[0].open, load_pool()[0].open) == (True, False)
    Storage.objects.create(name="new", path="/new", everywhere=True)
    assert load_pool()[0].storages - pool[0].storages == {"new"}


def test_what_follows_from_a_pool_is_worked_out_once_for_each(add_host):
    made = []
    size_of = once_per_pool(lambda pool: made.append(1) or len(pool))
    add_host("a")
    assert ([size_of(with_nodes_to_come(load_pool())) for _ in range(3)], len(made)) == ([1, 1, 1], 1)
    add_host("b")
    growing = list(load_pool())
    assert size_of(load_pool()) == size_of(growing) == 2
    growing.append(growing[0])
    assert size_of(growing) == 3


def test_a_running_array_s_tasks_are_counted_only_when_none_is_under_way(api, host):
    job = api.owner.submit(gpus=4, array="1-3")
    tick()
    host.sync()

    def move(member, **report):
        host.members[member] = {"id": member, **report}
        with CaptureQueriesContext(connection) as statements:
            host.sync()
        return Job.objects.get(pk=job).state, any("GROUP BY" in it["sql"] for it in statements)

    first, second = Member.objects.order_by("id").values_list("id", flat=True)
    ended = {"phase": "exited", "ending": "exit", "exit_code": 0}
    assert move(first, phase="running") == ("running", True)
    assert move(second, phase="running") == move(first, **ended) == ("running", False)
    assert move(second, **ended) == ("queued", True)


def test_the_pool_follows_two_rows_that_trade_values(add_host):
    names = [add_host(name, gpus=1).name for name in "abcde"]
    for returned, drained in permutations(names, 2):  # as in a rolling drain
        for out in (returned, drained):
            Node.objects.update(draining=Q(name=out))
            assert [node.name for node in load_pool() if not node.open] == [out]


def test_kept_rows_follow_two_queues_that_trade_priorities(api, host, monkeypatch):
    monkeypatch.setattr(known_rows, "FEW_ROWS", 0)
    api.owner.submit(gpus=1)
    own, other = Job.objects.get().queue, Queue.objects.create(name="other")
    for priorities in permutations(range(5), 2):
        for ours, theirs in (priorities, priorities[::-1]):
            Queue.objects.filter(pk=own.pk).update(priority=ours)
            Queue.objects.filter(pk=other.pk).update(priority=theirs)
            assert [request.priority for request in snapshot().waiting] == [ours]


def test_rows_that_are_kept_follow_every_change(api, add_host, clock, monkeypatch):
    host = add_host("gpu-1", gpus=8, extends_limits=True)
    jobs = [api.owner.submit(gpus=4, time_limit=f"{hours}h") for hours in (9, 1)]
    tick()
    jobs += [api.owner.submit(gpus=4, time_limit="1h") for _ in range(4)]
    tick()
    host.start(jobs[0])
    changes = [
        lambda: api.owner.submit(gpus=2, array="1-3"),
        lambda: api.owner.post(f"/jobs/{jobs[5]}/cancel"),
        lambda: api.owner.post(f"/jobs/{jobs[0]}/extend", {"by": "1h"}),
        lambda: api.owner.post(f"/jobs/{jobs[1]}/cancel"),
        lambda: Attempt.objects.update(checkpoint_at=timezone.now()),
        lambda: host.finish(jobs[0]),
        tick,
        lambda: Queue.objects.update(priority=7),
        lambda: Project.objects.filter(jobs=jobs[0]).update(slug="renamed"),
        lambda: User.objects.filter(jobs=jobs[0]).update(username="renamed"),
    ]
    for number, change in enumerate(changes):
        with monkeypatch.context() as large:
            large.setattr(known_rows, "FEW_ROWS", 0)
            before, again = snapshot(), snapshot()
            assert again.waiting[0] is before.waiting[0]
            assert again.running[0] is before.running[0]
            change()
            kept = snapshot()
        fresh = snapshot()
        assert (kept.waiting, kept.running) == (fresh.waiting, fresh.running) != (before.waiting, before.running), (
            number
        )


def test_a_tick_s_statements_do_not_grow_with_the_queue(api, host):
    def statements(limits):
        for hours in limits:
            api.owner.submit(gpus=hours % 8 + 1, time_limit=f"{hours}h")
        with CaptureQueriesContext(connection) as queries:
            tick()
        return len(queries)

    statements([7])  # It takes every GPU.
    assert statements(range(1, 3)) >= statements(range(3, 30))
    assert not Job.objects.filter(reason="submitted").exists()
    assert latest_ticks()[0].took_s > 0


def test_a_long_queue_is_told_why_it_waits_in_turns(api, host, monkeypatch):
    for name, value in {"LONG_QUEUE": 4, "NEWEST": 1, "TURN": 3, "_last_in_turn": 0}.items():
        monkeypatch.setattr(waits, name, value)
    jobs = [api.owner.submit(gpus=8) for _ in range(11)]
    untold = []
    for _ in range(3):
        tick()
        untold.append(list(Job.objects.filter(reason="submitted").order_by("id").values_list("id", flat=True)))
    assert untold == [jobs[4:10], jobs[7:10], []]


@pytest.mark.parametrize(
    ("age_s", "members", "period_s"), [(0, 40, 5), (600, 40, 60), (0, 4800, 600), (0, 10**6, 900), (10**6, 1, 900)]
)
def test_members_are_charged_more_seldom_with_age_and_number(age_s, members, period_s):
    assert metering.due_after(timedelta(seconds=age_s), members) == timedelta(seconds=period_s)


def test_metering_waits_for_that_period(api, host, clock, monkeypatch):
    monkeypatch.setattr(metering, "_MEMBERS_PER_S", 1 / 60)
    job = api.owner.submit(gpus=1)
    host.start(job)
    charged = []
    for _ in range(2):
        clock.advance(40)
        host.sync()
        metering.meter_running_jobs()
        charged.append(sum(Charge.objects.filter(meter="gpu").values_list("quantity", flat=True)))
    assert charged == [0, 80]


@pytest.mark.parametrize(("nodes", "every_s"), [(1, 5), (900, 6), (10_000, 8)])
def test_the_nodes_of_a_large_pool_sync_more_seldom(host, monkeypatch, nodes, every_s):
    monkeypatch.setattr(pacing, "_nodes", nodes)
    assert host.http.post("/sync", {"node": host.name, "sequence": 99}).json()["sync_every_s"] == every_s


def test_no_node_is_lost_while_many_are_late(add_host, clock, monkeypatch):
    monkeypatch.setattr(health, "_MANY_LATE", 2)
    lucky, _, *slow = (add_host(name) for name in "abcde")

    def lost_after(seconds, slow_every_s):
        for passed in range(0, seconds, 10):
            lucky.sync()
            for number, host in enumerate(slow):
                if (passed + 20 * number) % slow_every_s == 0:
                    host.sync()
            health.note_working(health.WEB)
            health.declare_silent_nodes_lost(timezone.now())
            clock.advance(10)
        return list(Node.objects.filter(lost=True).values_list("name", flat=True))

    assert lost_after(240, slow_every_s=60) == []
    assert lost_after(120, slow_every_s=10) == ["b"]


def test_nodes_that_have_left_the_pool_are_not_late(add_host, clock, monkeypatch):
    monkeypatch.setattr(health, "_MANY_LATE", 2)
    *alive, dead = (add_host(name) for name in "abc")
    leaving = [add_host(name) for name in "de"]
    clock.run_for(100, *alive, dead, *leaving)
    clock.run_for(30, *alive, *leaving)
    Node.objects.filter(name__in="de").update(retired=True, lost=True)  # as a node pool releases them
    clock.run_for(70, *alive)
    assert Node.objects.get(name=dead.name).lost


@pytest.mark.parametrize(("hosts", "dead", "lost_after_s"), [(1, 1, 110), (2, 1, 110), (2, 2, 3000)])
def test_a_node_that_died_while_the_web_was_down_is_lost_in_the_end(add_host, clock, hosts, dead, lost_after_s):
    alive = [add_host(f"gpu-{number}") for number in range(hosts)][dead:]
    clock.run_for(20, *alive)
    clock.advance(600)
    tick()
    clock.run_for(90, *alive)
    assert not Node.objects.filter(lost=True).exists()
    for _ in range(90, lost_after_s, 10):
        clock.advance(10)
        health.note_working(health.WEB)
        for host in alive:
            host.sync()
        health.declare_silent_nodes_lost(timezone.now())
    assert Node.objects.filter(lost=True).count() == dead


def test_the_web_s_heartbeat_waits_behind_the_syncs(transactional_db, clock, monkeypatch):
    monkeypatch.setattr(pacing, "_nodes", 0)
    queued, answered = Event(), Event()

    class Syncs(ThreadPoolExecutor):
        def submit(self, work):
            beat = super().submit(work)
            queued.set()
            return beat

    with Syncs(1) as syncs:
        syncs.submit(answered.wait)
        queued.clear()
        try:
            begin_heartbeat(syncs)
            assert queued.wait(60)
            assert not health.is_working(health.WEB)
            syncs.submit(lambda: connection.close())
            syncs.shutdown(wait=False)  # which also ends the heartbeat's thread
        finally:
            answered.set()
    assert health.is_working(health.WEB)
