"""Real races, on threads with their own connections."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from scheduler.control import tick as ticking
from scheduler.control.apply import apply_starts
from scheduler.control.snapshot import load_snapshot
from scheduler.core.decide import decide
from scheduler.core.types import Policy, Start
from scheduler.models import Claim, Device, Job, Member

pytestmark = pytest.mark.django_db(transaction=True)


def at_once(*actions):
    line = threading.Barrier(len(actions))

    def run(action):
        try:
            line.wait()
            return action()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


def test_only_one_tick_runs_at_a_time(api, host, monkeypatch):
    api.owner.submit()
    others = []

    def decide_while_another_tries(*arguments):
        others.extend(at_once(ticking.tick))
        return decide(*arguments)

    monkeypatch.setattr(ticking, "decide", decide_while_another_tries)
    assert (ticking.tick(), others, at_once(ticking.tick)) == (True, [False], [True])


def test_two_plans_for_the_same_gpus_start_one_whole_gang(api, add_host):
    for name in "abcd":
        add_host(name, gpus=8)
    for _ in range(2):
        api.owner.submit(gpus=8, nodes=4)
    loaded = load_snapshot(timezone.now())
    [planned] = decide(loaded.snapshot, Policy()).starts
    rivals = [Start(request.id, planned.placements) for request in loaded.snapshot.waiting]

    at_once(*(lambda start=start: apply_starts([start], loaded.job_of) for start in rivals))
    assert sorted(Job.objects.values_list("state", flat=True)) == ["queued", "starting"]
    assert (Member.objects.count(), Claim.objects.count(), Device.objects.filter(claimed_milli=1000).count()) == (
        4,
        32,
        32,
    )


def test_a_job_cancelled_after_the_plan_does_not_start(api, host):
    job_id = api.owner.submit(gpus=1)
    loaded = load_snapshot(timezone.now())
    api.owner.post(f"/jobs/{job_id}/cancel")
    apply_starts(decide(loaded.snapshot, Policy()).starts, loaded.job_of)
    assert (api.owner.job(job_id)["state"], Claim.objects.count()) == ("cancelled", 0)


def test_parallel_retries_of_one_post_make_one_job(api, host):
    caller = api.owner
    replies = at_once(*[lambda: caller.post("/jobs", {"command": "x"}, headers={"Idempotency-Key": "k"}).json()] * 6)
    assert {reply["id"] for reply in replies} == {Job.objects.get().pk}


def test_two_bookings_for_the_last_gpus_give_one(api, host):
    def book(project):
        body = {"project": project, "resources": {"gpus": 8}, "duration": "1h"}
        return lambda: api.operator.post("/reservations", body).status_code

    api.operator.read("/me")  # Makes its token before the threads need it.
    assert sorted(at_once(book("vision"), book("speech"), book("vision"))) == [201, 409, 409]
