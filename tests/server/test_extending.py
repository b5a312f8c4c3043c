from decimal import Decimal

import pytest

from scheduler.control.tick import tick
from tests.server.test_budgets import CEILING, an_hour, figures, run, set_budget
from tests.support.replicas import Serving

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def host(add_host):
    return add_host("gpu-1", gpus=8, extends_limits=True)


@pytest.fixture
def running(api, host):
    job_id = an_hour(api.owner)
    host.start(job_id)
    return job_id


def extend(api, job_id, by):
    return api.owner.post(f"/jobs/{job_id}/extend", {"by": by})


def refusal(api, job_id, by, code="cannot_extend"):
    before = api.owner.job(job_id)
    reply = extend(api, job_id, by).json()
    assert (reply["code"], api.owner.job(job_id)) == (code, before)
    return reply["detail"]


def test_more_time_reaches_the_agent_the_ceiling_and_the_audit_trail(api, clock, host, running):
    run(clock, 3000, host)
    job = extend(api, running, "2h").json()
    assert (job["time_limit_s"], Decimal(job["ceiling"])) == (10_800, CEILING + Decimal("5.904"))
    assert host.sync()[0]["time_left_s"] == 7800
    run(clock, 7790, host)
    assert host.action_for(running) == "run"
    run(clock, 20, host)
    assert "time limit of 3h" in api.owner.job(running)["message"]
    [record] = [it for it in api.manager.read("/audit")["results"] if it["action"] == "job.extended"]
    assert (record["actor"], record["details"]["by_s"]) == ("owner", 7200)


def test_it_stops_short_of_maintenance_and_of_others_reservations_but_not_of_its_own(api, host):
    job_id = an_hour(api.owner, gpus=8)
    host.start(job_id)
    all_gpus = {"resources": {"gpus": 8}, "duration": "1h"}
    api.manager.create("/reservations", starts_at="2030-01-01T02:00:00Z", **all_gpus)
    api.operator.create("/reservations", project="speech", starts_at="2030-01-01T04:00:00Z", **all_gpus)
    assert refusal(api, job_id, "3h") == "It would run into another project's reservation. It can have 2h59m more."
    assert extend(api, job_id, "2h").status_code == 200
    api.operator.create("/maintenance", nodes=["gpu-1"], starts_at="2030-01-01T03:30:00Z", duration="10m")
    assert "planned maintenance. It can have 29m more" in refusal(api, job_id, "45m")


def test_it_keeps_the_promise_to_a_waiting_job_but_only_on_that_job_s_gpus(api, host, add_host, running):
    other = add_host("gpu-2", gpus=1, model="NVIDIA T4", extends_limits=True)
    elsewhere = an_hour(api.owner, resources={"gpu_models": ["T4"]})
    other.start(elsewhere)
    waiting = an_hour(api.outsider, gpus=8)
    tick()
    assert api.outsider.job(waiting)["start_by"]
    assert "a waiting job has been promised" in refusal(api, running, "10m")
    assert extend(api, elsewhere, "10m").status_code == 200
    api.outsider.post(f"/jobs/{waiting}/cancel")
    assert extend(api, running, "10m").status_code == 200


def test_it_keeps_to_the_queue_s_limit_and_to_a_hard_budget(api, running):
    api.operator.change("/queues/normal", max_time_limit_s="4h")
    assert "allows at most 4h, and it can have 3h more" in refusal(api, running, "4h")
    set_budget(api.manager, 6)
    assert "has 3.02 USD left" in refusal(api, running, "2h", "budget_exceeded")
    assert extend(api, running, 3600).status_code == 200
    assert figures(api)[1] == CEILING + Decimal("2.952")


def test_a_service_with_a_limit_serves_longer(api, clock, host):
    service = Serving(api.owner, [host], clock, time_limit="1h", service={"replicas": 2})
    service.settle()
    assert extend(api, service.id, "1h").status_code == 200
    assert service.run(7, step_s=1000).replicas() == [(1, 1, "ready"), (2, 1, "ready")]
    assert api.owner.job(service.run(3, step_s=100).id)["reason"] == "time_limit"


def test_an_older_agent_is_named_until_it_is_upgraded(api, add_host):
    old = add_host("old", gpus=1)
    job_id = an_hour(api.owner)
    old.start(job_id)
    assert "The agent on old is too old" in refusal(api, job_id, "1h")
    old.sync(inventory=old.inventory | {"extends_limits": True})
    assert extend(api, job_id, "1h").status_code == 200


def test_what_cannot_use_more_time_is_told_why(api, clock, host, running):
    capped = an_hour(api.owner, max_cost=1)
    assert "is queued" in refusal(api, capped, "1h")
    host.start(capped)
    assert "max_cost of 1.00 USD before" in refusal(api, capped, "1h")
    for by, cause in [("0", "how much longer"), ("90", "no unit"), (-5, "greater than"), ("soon", "not a duration")]:
        assert cause in refusal(api, running, by, "invalid")
    clock.advance(60)
    assert "not answering" in refusal(api, running, "1h")
    run(clock, 3539, host)
    assert "too late" in refusal(api, running, "1h")
    host.finish(running)
    assert "already succeeded" in refusal(api, running, "1h", "already_ended")
