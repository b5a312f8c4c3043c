"""Real races against a hard budget, on threads with their own connections."""

from decimal import Decimal
from functools import partial

import pytest
from django.utils import timezone

from scheduler.budgets import guard
from scheduler.control.apply import apply_starts
from scheduler.control.snapshot import load_snapshot
from scheduler.control.tick import tick
from scheduler.core.decide import decide
from scheduler.core.types import Policy
from scheduler.models import Job
from tests.server.test_budgets import CEILING, an_hour, figures, run, set_budget
from tests.server.test_races import at_once
from tests.support.lines import hold

pytestmark = pytest.mark.django_db(transaction=True)
ORDER = {"command": "true", "resources": {"gpus": 1}, "time_limit": "1h"}


def test_fifty_parallel_submissions_never_exceed_a_nearly_spent_hard_budget(clock, api, cast, add_host):
    host = add_host("large", gpus=64, cpus=512, memory_gib=4096)
    hold(cast.vision, timezone.now(), 1, units=396, job=0)
    set_budget(api.manager, 1000)
    assert figures(api) == (990, 0, 10)
    post = api.owner.post

    def order_and_tick():
        status = post("/jobs", ORDER).status_code
        tick()
        return status

    assert at_once(*[order_and_tick] * 50) == [201] * 50
    tick()
    assert Job.objects.filter(state="starting").count() == 3
    assert figures(api)[1] == 3 * CEILING

    # Each round ends early, and so leaves room for more, until the last runs to its limit.
    for seconds in (600, 1200, 3630):
        host.sync()
        started = list(Job.objects.filter(state="starting").values_list("id", flat=True))
        assert started
        for job_id in started:
            host.report(job_id, "running")
        run(clock, seconds, host)
        assert sum(figures(api)[:2]) <= 1000
        for job_id in started:
            host.finish(job_id)
        at_once(tick, tick)
    assert 1000 - CEILING < figures(api)[0] <= 1000
    assert set(Job.objects.filter(ended_at=None).values_list("reason", flat=True)) == {"over_budget"}
    assert {reply.json()["code"] for reply in at_once(*[partial(post, "/jobs", ORDER)] * 5)} == {"budget_exceeded"}


@pytest.mark.parametrize(("guarded", "started"), [(True, 2), (False, 8)])
def test_the_database_refuses_starts_that_were_planned_without_the_budget(api, host, monkeypatch, guarded, started):
    for _ in range(8):
        an_hour(api.owner)
    loaded = load_snapshot(timezone.now())
    starts = decide(loaded.snapshot, Policy()).starts
    set_budget(api.manager, Decimal(6))
    if not guarded:
        monkeypatch.setattr(guard.Purse, "take", lambda *_: True)
    at_once(*(partial(apply_starts, [start], loaded.job_of) for start in starts))
    assert Job.objects.filter(state="starting").count() == started


def test_a_request_that_is_approved_twice_at_once_counts_once(api):
    set_budget(api.operator, 10)
    asked = api.owner.create("/requests", more=5, reason="A deadline")
    replies = at_once(*[partial(api.operator.post, f"/requests/{asked['id']}/approve")] * 4)
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
    assert figures(api)[2] == 15
