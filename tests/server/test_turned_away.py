from decimal import Decimal

import pytest

from scheduler.control.metering import meter_running_jobs
from scheduler.control.tick import tick
from scheduler.control.turned_away import PAUSES_S
from scheduler.jobs.models import Claim
from tests.support.pod_hosts import PlayedCluster

REFUSAL = {"ending": "turned_away", "exit_code": None, "detail": "Its pod was rejected by its node (OutOfcpu): Full."}


def place(*hosts):
    tick()
    for host in hosts:
        host.sync()


def test_a_job_that_is_turned_away_costs_nothing_and_keeps_its_retries(api, host):
    job_id = api.owner.submit(gpus=8, rerun=False)
    place(host)
    host.finish(job_id, **REFUSAL)

    job = api.owner.job(job_id)
    assert (job["state"], job["reason"], Decimal(job["cost"])) == ("queued", "turned_away", 0)
    assert job["message"] == f"{REFUSAL['detail']} Nothing is charged, and it is placed again in 2s."
    assert api.owner.read("/usage")["gpu_seconds"] == 0
    assert not Claim.objects.filter(released_at=None).exists()


def test_each_refusal_in_a_row_waits_longer_and_others_pass_it(api, host, clock):
    job_id = api.owner.submit(gpus=8, retries=1)
    for pause_s in (*PAUSES_S, PAUSES_S[-1]):
        place(host)
        host.finish(job_id, **REFUSAL)
        clock.advance(pause_s - 1)
        host.sync()
        tick()
        assert (api.owner.job(job_id)["state"], api.owner.job(job_id)["reason"]) == ("queued", "turned_away")
        other = api.owner.submit(gpus=8)
        host.start(other)
        host.finish(other)
        clock.advance(1)

    host.start(job_id)
    host.finish(job_id, 1)
    assert "Retry 1 of 1" in api.owner.job(job_id)["message"]
    place(host)
    host.finish(job_id, **REFUSAL)
    assert api.owner.job(job_id)["message"].endswith("again in 2s.")


def test_a_gang_is_undone_and_given_back_what_it_was_charged_while_it_waited(api, add_host, clock, cast, client):
    first, second = (add_host(name, gpus=8) for name in "ab")
    job_id = api.owner.submit(resources={"nodes": 2, "gpus": 8})
    place(first, second)
    first.report(job_id, "ready")
    clock.run_for(100, first, second)
    meter_running_jobs(at_once=True)
    assert Decimal(api.owner.job(job_id)["cost"]) > 0

    second.finish(job_id, **REFUSAL)
    assert first.action_for(job_id) == "stop"
    clock.run_for(30, first, second)
    meter_running_jobs(at_once=True)
    assert Claim.objects.filter(released_at=None).count() == 16
    first.finish(job_id, None, "stopped")

    job = api.owner.job(job_id)
    assert (job["state"], job["reason"], Decimal(job["cost"])) == ("queued", "turned_away", 0)
    assert Decimal(api.owner.read("/usage")["cost"]) == 0
    client.force_login(cast.owner)
    page = client.get(f"/jobs/{job_id}/").text
    assert "Turned away" in page
    assert "OutOfcpu" in page


def test_a_gang_that_may_not_run_twice_fails_if_a_rank_had_begun(api, add_host):
    first, second = (add_host(name, gpus=8) for name in "ab")
    job_id = api.owner.submit(resources={"nodes": 2, "gpus": 8}, rerun=False)
    place(first, second)
    first.report(job_id, "running")
    second.finish(job_id, **REFUSAL)
    first.finish(job_id, 143, "stopped")
    job = api.owner.job(job_id)
    assert (job["state"], job["reason"]) == ("failed", "turned_away")


@pytest.mark.parametrize(
    ("phase", "result"), [("preparing", ("queued", "turned_away")), ("ready", ("failed", "node_lost"))]
)
def test_a_job_that_may_not_run_twice_outlives_an_agent_that_had_yet_to_make_its_pod(api, phase, result):
    node = PlayedCluster(api).add("n1")
    job_id = api.owner.submit(gpus=1, rerun=False)
    place(node)
    node.report(job_id, phase)
    node.members.clear()
    node.sync()
    job = api.owner.job(job_id)
    assert (job["state"], job["reason"]) == result


def test_the_server_keeps_a_log_s_mark_with_the_lines_that_it_covers(api, host):
    job_id = api.owner.submit()
    host.start(job_id)

    def send(offset, texts, mark):
        batch = {"offset": offset, "lines": [{"stream": "stdout", "text": text} for text in texts], "mark": mark}
        return host.http.post(f"/members/{host.member_of(job_id)}/logs", batch).json()

    send(0, ["a", "b"], "Mg==")
    send(0, ["a"], "MQ==")  # It came late.
    send(5, ["f"], "Ng==")  # It came early.
    assert send(0, [], "") == {"stored": 2, "capped": False, "mark": "Mg=="}
