"""Services beside other nodes, bookings and budgets."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from scheduler.control.metering import meter_running_jobs
from scheduler.jobs.models import Attempt
from tests.server.test_budgets import figures, set_budget
from tests.support.replicas import Serving


@pytest.fixture
def wide(clock, api, add_host):
    """One replica on two of four nodes."""
    uplinks = [{"interface": "eth0", "address": f"10.0.0.{n + 1}", "mtu": 1500} for n in range(4)]
    hosts = [add_host(f"gpu-{n}", gpus=1, uplink=uplink) for n, uplink in enumerate(uplinks)]
    service = Serving(api.owner, hosts, clock, resources={"gpus": 1, "nodes": 2})
    service.settle()
    return service


def book(api, project, *, days, gpus):
    starts_at = timezone.now() + timedelta(days=days)
    window = {"starts_at": starts_at.isoformat(), "duration": "2h"}
    api.operator.create("/reservations", project=project, resources={"gpus": gpus}, **window)
    return starts_at


def test_a_replica_on_several_nodes_is_updated_whole(wide):
    wide.update(command="serve better")
    assert [(it["revision"], len(it["nodes"])) for it in wide.settle()["replicas"]] == [(2, 2)]
    assert wide.fewest_routed == 1


@pytest.mark.parametrize(("rank", "exit_code"), [(0, 0), (0, 1), (1, 1)])
def test_a_replica_on_several_nodes_is_replaced_when_a_rank_ends(wide, rank, exit_code):
    wide.kill(1, exit_code, rank)
    assert wide.run(8).replicas() == [(2, 1, "ready")]
    assert f"exited with code {exit_code}" in " ".join(wide.events())


def test_a_replica_runs_until_another_project_s_booking_and_comes_back_after_it(api, host, clock):
    starts_at = book(api, "speech", days=10, gpus=8)
    service = Serving(api.owner, [host], clock)
    service.settle()
    deadline = Attempt.objects.get().deadline
    assert starts_at - timedelta(minutes=5) < deadline < starts_at
    service.run(step_s=(deadline - timezone.now()).total_seconds() - 5).run(4, step_s=6)
    assert (Attempt.objects.get().ended_at < starts_at, service.replicas()) == (True, [(2, 1, "waiting")])
    assert "book" in service.run(step_s=3600).run().shown()["message"]
    assert service.run(step_s=2 * 3600).run(2).replicas() == [(2, 1, "ready")]
    assert Attempt.objects.get(ended_at=None).deadline > timezone.now() + timedelta(days=365)


def test_a_booking_keeps_out_only_the_replicas_that_need_its_gpus(api, host, clock):
    starts_at = book(api, "speech", days=10, gpus=7)
    Serving(api.owner, [host], clock, service={"replicas": 2}).settle()
    assert sorted(it.deadline < starts_at for it in Attempt.objects.all()) == [False, True]


def test_a_replica_that_runs_into_its_own_project_s_booking_stays(api, host, clock):
    book(api, "vision", days=1, gpus=8)
    service = Serving(api.owner, [host], clock)
    service.settle()
    assert service.run(step_s=86_400 + 60).run(3).replicas() == [(1, 1, "ready")]


def test_replicas_share_one_hold_and_growing_never_passes_a_hard_budget(api, host, clock):
    set_budget(api.manager, 7)
    service = Serving(api.owner, [host], clock, service={"replicas": "2-8"})
    assert service.run(3).shown()["ready"] == 2
    service.load = 100
    for _ in range(80):
        state = service.run(step_s=20).shown()["state"]
        meter_running_jobs()
        assert sum(figures(api)[:2]) <= 7
        if state == "failed":
            break
    job = api.owner.job(service.id)
    assert (job["reason"], len(job["attempts"])) == ("budget", 8)
    assert Decimal("6.5") < Decimal(job["cost"]) <= 7
