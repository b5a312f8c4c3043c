"""Warnings, and requests for more."""

import json
from decimal import Decimal

import pytest

from portal.workers.tasks import forecast_budgets, watch_budgets
from projects.webhooks.models import Delivery
from scheduler.control.tick import tick
from tests.server.test_budgets import BUDGET, an_hour, figures, set_budget, status
from tests.support.lines import hold
from tests.support.receivers import a_webhook

pytestmark = pytest.mark.usefixtures("clock")


def titles(user):
    return list(user.notices.order_by("id").values_list("title", flat=True))


def events(*types):
    bodies = Delivery.objects.filter(type__in=types).order_by("id").values_list("body", flat=True)
    return [json.loads(body)["data"] for body in bodies]


def watch():
    for _ in range(2):
        watch_budgets()
        forecast_budgets()


def test_each_threshold_warns_once_in_a_period(api, cast, clock):
    a_webhook(api)
    set_budget(api.manager, 100, warn_at=[50, 80, 100])
    clock.set("2030-01-31T12:00")
    hold(cast.vision, "2030-01-02", 19)
    watch()
    assert titles(cast.manager) == []
    hold(cast.vision, "2030-01-04", 13)
    watch()
    hold(cast.vision, "2030-01-06", 8)
    watch()
    clock.set("2030-02-28T12:00")
    hold(cast.vision, "2030-02-02", 20)
    watch()
    assert titles(cast.manager) == [
        f"The budget of project vision {news}" for news in ("has reached 80%", "is used up", "has reached 50%")
    ]
    reached = events("budget.threshold_reached")
    assert [(it["threshold"], Decimal(it["spent"])) for it in reached] == [(50, 80), (80, 80), (100, 100), (50, 50)]
    assert (len(events("budget.exhausted")), titles(cast.owner)) == (1, [])


def test_a_forecast_overrun_warns_once_for_each_amount(api, cast, clock):
    a_webhook(api)
    set_budget(api.manager, 2000, hard=False)
    clock.set("2030-01-03")
    hold(cast.vision, "2030-01-01", 48)  # 60 a day, and 1,860 in January
    watch()
    assert titles(cast.manager) == []
    set_budget(api.manager, 1800, hard=False)
    watch()
    assert titles(cast.manager) == ["The budget of project vision will not last the month"]
    assert [Decimal(it["forecast"]) for it in events("budget.overrun_forecast")] == [1860]


def test_the_owner_of_jobs_that_no_longer_fit_hears_once(api, cast, host):
    jobs = [an_hour(api.owner, name="sweep") for _ in range(3)]
    set_budget(api.manager, 1)
    tick()
    watch()
    assert titles(cast.owner) == [f"Job {jobs[0]} (sweep) waits for more budget in vision"]


def test_whoever_set_the_budget_answers_and_a_top_up_lapses(api, cast, clock, host):
    a_webhook(api)
    waiting = an_hour(api.owner)
    set_budget(api.operator, 1)
    asked = api.owner.create("/requests", more="20", reason="A deadline")
    assert titles(cast.operator) == ["owner asks for 20 USD more in the budget of project vision"]
    assert titles(cast.manager) == []
    assert api.owner.post("/requests", {"more": 1, "reason": "Again"}).json()["code"] == "already_asked"
    assert api.manager.post(f"/requests/{asked['id']}/approve").status_code == 403

    api.operator.change(f"/requests/{asked['id']}/approve", "POST", more="9", answer="Half")
    assert titles(cast.owner) == ["operator approved 9 USD more in the budget of project vision"]
    assert [it["granted"] for it in events("budget.requested", "budget.request_decided")] == [None, "9"]
    assert figures(api)[2] == 10
    tick()
    assert status(api, waiting)[0] == "starting"
    clock.set("2030-02-01")
    assert Decimal(api.owner.read(BUDGET)["top_up"]) == 0

    for verb in ("decline", "approve"):
        asked = api.owner.create("/requests", more="5", reason="Growth", lasting=True)
        api.operator.change(f"/requests/{asked['id']}/{verb}", "POST")
    assert Decimal(api.owner.read(BUDGET)["amount"]) == 6
    assert "operator declined 5 USD more" in titles(cast.owner)[1]


def test_more_quota_is_one_more_grant_from_an_operator(api, clock, host):
    def ceiling():
        [standing] = api.owner.read("/shares")["results"]
        return standing["holdings"][0]["ceiling"]

    quota = api.operator.create("/quotas", project="vision", ceiling=2)["id"]
    asked = api.owner.create("/requests", quota=quota, more=4, reason="A larger model")
    assert (asked["limit"], asked["unit"]) == ("quota of vision for GPUs", "GPUs")
    assert api.manager.post(f"/requests/{asked['id']}/approve").status_code == 403
    api.operator.change(f"/requests/{asked['id']}/approve", "POST")
    assert ceiling() == 6
    clock.set("2030-02-01")
    assert ceiling() == 2


def test_bad_requests_name_their_cause(api):
    assert "has no budget" in api.owner.post("/requests", {"more": 1, "reason": "x"}).json()["detail"]
    ours = set_budget(api.operator, 1)["id"]
    theirs = set_budget(api.operator, 1, "/projects/speech/budget")["id"]
    jobs = api.operator.create("/quotas", project="vision", resource="jobs", ceiling=2)["id"]
    for keys, cause in [
        ({"more": 0}, "above zero"),
        ({"more": "1e13"}, "less than or equal"),
        ({"reason": " "}, "reason"),
        ({"budget": theirs}, "no budget"),
        ({"budget": 10**30}, "no budget"),
        ({"budget": ours, "quota": jobs}, "either"),
        ({"quota": jobs, "more": 1.5}, "whole number"),
    ]:
        assert cause in api.owner.post("/requests", {"more": 1, "reason": "x"} | keys).json()["detail"]
    wrong = {"budget": theirs, "project": "vision", "more": 1, "reason": "x"}
    assert "does not apply to vision" in api.operator.post("/requests", wrong).json()["detail"]

    api.owner.create("/requests", more=1, reason="x")
    api.operator.request("DELETE", BUDGET)
    assert [it["state"] for it in api.owner.read("/requests")["results"]] == ["withdrawn"]
