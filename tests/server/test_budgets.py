"""With the example rates, one H100 with its CPUs and memory costs 2.852 an hour, and 0.10 is allowed for egress."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.db.models import Sum
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from billing.ledger import Account, adjustment, post
from billing.models import Charge, Kind, Meter, Rate
from projects.actor import SYSTEM
from projects.models import Team
from projects.services.projects import change_project
from projects.services.roles import set_role
from scheduler.control import health, spending
from scheduler.control.metering import meter_running_jobs
from scheduler.control.spending import stop_jobs_past_ceilings
from scheduler.control.tick import tick
from scheduler.jobs.states import Reason
from scheduler.jobs.stopping import stop_attempt
from scheduler.models import Job
from tests.support.lines import hold
from tests.support.replicas import Serving

pytestmark = pytest.mark.usefixtures("clock")
CEILING = Decimal("2.9766")  # of one GPU for 1 h and 30 s
BUDGET = "/projects/vision/budget"


def set_budget(caller, amount, path=BUDGET, **terms):
    return caller.change(path, "PUT", **{"amount": str(amount), "hard": True} | terms)


def figures(api, path=BUDGET):
    budget = api.operator.read(path)
    return tuple(Decimal(budget[key]) for key in ("spent", "held", "available"))


def an_hour(caller, **keys):
    return caller.submit(**{"gpus": 1, "time_limit": "1h"} | keys)


def status(api, job_id):
    job = api.operator.job(job_id)
    return job["state"], job["reason"]


def run(clock, seconds, *hosts):
    """Like `clock.run_for`, in one step, with metering."""
    clock.advance(seconds)
    health.note_working(health.WEB)
    for host in hosts:
        host.sync()
    meter_running_jobs()
    tick()


def new_rate(meter, per_hour, gpu_model="", **later):
    at = timezone.now() + timedelta(**later)
    Rate.objects.create(meter=meter, gpu_model=gpu_model, per_hour=Decimal(per_hour), effective_from=at)


@pytest.fixture
def team(cast):
    """It has both projects, and the `outsider` manages it."""
    team = Team.objects.create(slug="research")
    for project in (cast.vision, cast.speech):
        change_project(actor=SYSTEM, project=project, team=team)
    set_role(actor=SYSTEM, user=cast.outsider, scope=team, role="manager")
    return team


def test_a_ceiling_covers_every_attempt_task_node_model_and_meter(api, host, add_host):
    def ceiling(**keys):
        return Decimal(api.owner.job(an_hour(api.owner, **keys))["ceiling"])

    add_host("gpu-2", gpus=8)
    assert ceiling() == CEILING
    assert ceiling(retries=2, array="1-10", nodes=2) == CEILING * 60
    assert ceiling(max_cost="1.5") == Decimal("1.5")
    add_host("dear", gpus=8, model="NVIDIA B200")
    assert ceiling() == Decimal("5.497434")  # 5.452 an hour
    assert ceiling(resources={"gpu_models": ["H100"]}) == CEILING
    new_rate(Meter.GPU, "3.10", "H100", days=2)
    new_rate(Meter.GPU, "99", "H100", days=60)
    new_rate(Meter.ENERGY, "0.60", seconds=1)
    assert ceiling(resources={"gpu_models": ["H100"]}) == Decimal("4.1866")  # 4.152 an hour


def test_a_job_is_refused_by_what_is_spent_and_waits_for_what_is_held(api, clock, host):
    set_budget(api.manager, 5)
    refusal = api.owner.post("/jobs", {"command": "x", "resources": {"gpus": 2}, "time_limit": "1h"})
    assert (refusal.status_code, refusal.json()["code"]) == (409, "budget_exceeded")
    assert "5.85 USD, and the budget of project vision has 5.00 USD left until 1 February" in refusal.json()["detail"]
    assert not Job.objects.exists()

    first, second = an_hour(api.owner), an_hour(api.owner)
    host.start(first)
    assert status(api, second) == ("queued", "budget")
    assert figures(api) == (0, CEILING, 5 - CEILING)
    run(clock, 900, host)
    assert figures(api) == (Decimal("0.713"), CEILING - Decimal("0.713"), 5 - CEILING)
    host.finish(first)
    assert figures(api) == (Decimal("0.713"), 0, Decimal("4.287"))
    tick()
    assert status(api, second)[0] == "starting"


def test_an_amount_that_was_worked_out_is_rounded_and_not_refused(api, host):
    assert set_budget(api.manager, Decimal(10) / 3)["amount"] == "3.3333333333"
    assert set_budget(api.manager, "3.000000000000")["amount"] == "3.0000000000"
    assert api.owner.job(an_hour(api.owner, max_cost=0.1 + 0.2))["ceiling"] == "0.3000000000"


def test_a_soft_budget_stops_nothing(api, host):
    set_budget(api.manager, 1, hard=False)
    host.start(an_hour(api.owner))
    assert figures(api) == (0, CEILING, 0)


def test_a_team_s_budget_spans_its_projects(api, team, host):
    set_budget(api.operator, 4, "/teams/research/budget")
    set_budget(api.manager, 100)
    host.start(an_hour(api.outsider, project="speech"))
    ours = an_hour(api.owner)
    tick()
    assert "budget of team research" in api.owner.job(ours)["message"]
    assert api.owner.post("/jobs", {"command": "x", "resources": {"gpus": 1}}).status_code == 409


def test_an_array_holds_its_whole_ceiling_once(api, host):
    set_budget(api.manager, 13)
    array, other = an_hour(api.owner, array="1-4%2"), an_hour(api.owner, array="1-4%2")
    tick()
    assert [api.owner.job(it)["tasks"] for it in (array, other)] == [{"starting": 2, "queued": 2}, {"queued": 4}]
    assert figures(api)[1] == CEILING * 4


def test_a_job_that_no_longer_fits_waits_for_a_credit_or_the_next_period_and_blocks_nobody(api, cast, clock, host):
    set_budget(api.manager, 5)
    stuck = an_hour(api.owner)
    hold(cast.vision, timezone.now(), 1, job=0)
    small = an_hour(api.owner, time_limit="10m")
    host.start(small)
    assert status(api, stuck) == ("queued", "over_budget")
    assert "waits until that renews on 1 February" in api.owner.job(stuck)["message"]
    post([adjustment(Account(cast.vision.pk, "job:0"), Kind.CREDIT, Decimal("-0.5"), "A fault", timezone.now())])
    tick()
    assert status(api, stuck) == ("queued", "budget")
    set_budget(api.manager, 2)
    tick()
    assert "cannot start unless that is raised" in api.owner.job(stuck)["message"]
    set_budget(api.manager, 3)
    host.finish(small)
    clock.set("2030-02-01")
    run(clock, 0, host)
    assert status(api, stuck)[0] == "starting"


@pytest.mark.parametrize(
    ("period", "start", "end", "spent"),
    [("month", "2030-05-01", "2030-06-01", 4), ("quarter", "2030-04-01", "2030-07-01", 6), ("one-off", None, None, 7)],
)
def test_periods_follow_the_billing_time_zone(api, cast, clock, settings, period, start, end, spent):
    settings.TIME_ZONE = "Europe/Berlin"
    hold(cast.vision, "2029-12-31T12:00", 8)
    set_budget(api.manager, 100, period=period)
    for hours, day in ((1, "2030-03-31T21:00"), (2, "2030-03-31T22:00"), (4, "2030-04-30T22:00")):
        hold(cast.vision, day, hours)
    clock.set("2030-05-20")
    budget = api.viewer.read(BUDGET)
    assert Decimal(budget["spent"]) == spent * Decimal("2.5")
    assert budget["period_end"] == (end and f"{end}T00:00:00+02:00")
    assert start is None or budget["period_start"] == f"{start}T00:00:00+02:00"


def test_a_hold_passes_into_the_next_month_and_outlasts_a_lowered_budget(api, clock, host):
    clock.set("2030-01-31T23:45")
    host.sync()
    running = an_hour(api.owner)
    host.start(running)
    assert Decimal(set_budget(api.manager, 4)["held"]) == CEILING
    run(clock, 1800, host)
    assert figures(api)[:2] == (Decimal("0.713"), CEILING - Decimal("1.426"))
    set_budget(api.manager, 1)
    waiting = an_hour(api.owner, time_limit="1m")
    tick()
    assert (status(api, running)[0], status(api, waiting)) == ("running", ("queued", "budget"))


def test_a_job_that_is_lost_or_repriced_runs_to_its_end_and_pays_no_more_than_its_ceiling(api, clock, host):
    set_budget(api.manager, 3)
    job_id = an_hour(api.owner)
    host.start(job_id)
    run(clock, 3000, host)
    host.finish(job_id, None, "vanished")
    new_rate(Meter.GPU, "10", "H100", seconds=1)
    host.start(job_id)
    for _ in range(3):
        run(clock, 1000, host)
        assert figures(api)[0] <= CEILING
    host.finish(job_id)
    job = api.owner.job(job_id)
    assert (job["state"], Decimal(job["cost"])) == ("succeeded", CEILING)
    assert Charge.objects.aggregate(total=Sum("amount"))["total"] == CEILING
    assert Charge.objects.filter(reason="Not billed, as the job was past its ceiling.").exists()
    assert Decimal(api.owner.read("/usage")["gpu_seconds"]) == 6000


def test_max_cost_signals_a_grace_period_early(api, clock, host):
    job_id = an_hour(api.owner, max_cost="1.426")  # half an hour
    host.start(job_id)
    run(clock, 1760, host)
    assert host.action_for(job_id) == "run"
    run(clock, 9, host)
    assert host.action_for(job_id) == "stop"
    run(clock, 30, host)
    host.finish(job_id, 137, "stopped")
    assert status(api, job_id) == ("failed", "max_cost")
    assert Decimal("1.42") < Decimal(api.owner.job(job_id)["cost"]) < Decimal("1.426")
    assert not Charge.objects.filter(kind=Kind.CREDIT).exists()


@pytest.mark.parametrize(("max_cost", "grace_s"), [(None, 30), ("2", 30), ("1.1408", 18), ("0.0001", 5)])
def test_a_small_limit_buys_no_whole_grace_period(api, host, max_cost, grace_s):
    job_id = an_hour(api.owner, gpus=4, array="1-2", **({"max_cost": max_cost} if max_cost else {}))
    tick()
    host.sync()
    assert [(it["job_id"], it["grace_s"]) for it in host.launches.values()] == [(job_id, grace_s)] * 2


def test_nor_does_a_small_budget_that_is_set_on_a_job(api, host):
    waiting, running = an_hour(api.owner), an_hour(api.owner)
    set_budget(api.owner, 0, f"/jobs/{waiting}/budget")
    host.start(running)
    assert host.launches[host.member_of(waiting)]["grace_s"] == 5
    refusal = api.owner.put(f"/jobs/{running}/budget", {"amount": "0.03", "hard": True})
    assert "Give more than 0.26 USD" in refusal.json()["detail"]  # ten times 32 s


@pytest.mark.parametrize(
    ("hard", "runs", "end"), [(True, 2, ("failed", "budget")), (False, 3, ("queued", "preempted"))]
)
def test_only_a_hard_budget_ends_a_job_that_preemptions_take_past_its_ceiling(api, clock, host, hard, runs, end):
    set_budget(api.manager, 100, hard=hard)
    job_id = an_hour(api.owner, preemptible=True)
    for _ in range(runs):
        assert status(api, job_id)[0] == "queued"
        host.start(job_id)
        run(clock, 3000, host)
        job = Job.objects.get()
        stop_attempt(job, job.attempts.get(ended_at=None), Reason.PREEMPTED, "It was preempted.")
        host.finish(job_id, 143, "stopped")
        stop_jobs_past_ceilings()
    assert (status(api, job_id), Decimal(api.owner.job(job_id)["cost"])) == (end, CEILING)


def test_last_month_s_lost_work_is_done_again_only_if_this_month_can_pay(api, clock, host):
    clock.set("2030-01-31T23:10")
    host.sync()
    set_budget(api.manager, 4)
    lost = an_hour(api.owner)
    host.start(lost)
    run(clock, 3060, host)
    other = an_hour(api.owner)
    host.start(other)
    host.finish(lost, None, "vanished")
    tick()
    assert status(api, lost) == ("queued", "over_budget")
    host.finish(other)
    tick()
    assert status(api, lost)[0] == "starting"


def test_a_tick_prices_no_line_for_jobs_that_are_far_from_their_limits(api, clock, host, monkeypatch):
    host.start(an_hour(api.owner, max_cost="2"))
    host.start(limited := an_hour(api.owner))
    set_budget(api.owner, 2, f"/jobs/{limited}/budget")
    priced = []
    monkeypatch.setattr(spending, "unposted_costs", lambda jobs, _: priced.extend(jobs) or {})
    run(clock, 2400, host)
    assert not priced
    run(clock, 100, host)
    assert len({job.pk for job in priced}) == 2


def test_max_cost_holds_when_the_scheduler_was_away(api, clock, host):
    job_id = an_hour(api.owner, max_cost="0.5")
    host.start(job_id)
    run(clock, 3000, host)
    host.finish(job_id, 143, "stopped")
    assert Decimal(api.owner.job(job_id)["cost"]) == Decimal("0.5")


def test_a_job_s_own_hard_budget_stops_it(api, clock, host):
    job_id = an_hour(api.owner)
    host.start(job_id)
    clock.advance(900)
    too_low = api.owner.put(f"/jobs/{job_id}/budget", {"amount": "0.5", "hard": True})
    assert "already cost 0.713 USD" in too_low.json()["detail"]
    assert set_budget(api.owner, "1.426", f"/jobs/{job_id}/budget")["period"] == "once"
    run(clock, 800, host)
    assert host.action_for(job_id) == "run"
    run(clock, 200, host)
    host.finish(job_id, 143, "stopped")
    assert status(api, job_id) == ("failed", "budget")
    assert Decimal(api.owner.job(job_id)["cost"]) == Decimal("1.426")


def test_a_job_from_before_ceilings_is_held_an_hour_at_a_time(api, clock, host):
    job_id = an_hour(api.owner, time_limit="10h")
    host.start(job_id)
    Job.objects.update(ceiling=None)
    set_budget(api.manager, 100)
    tick()
    assert figures(api)[1] == Decimal("2.852")
    api.manager.request("DELETE", BUDGET)
    for _ in range(4):
        run(clock, 1500, host)
    assert Decimal(api.owner.job(job_id)["cost"]) > Decimal("4.75")


def test_a_service_renews_its_hold_and_is_warned_and_stopped_before_the_budget_runs_out(api, cast, clock, host):
    set_budget(api.manager, 5)
    order = {"command": "serve", "resources": {"gpus": 1}, "service": {"replicas": 2}}
    assert "An hour of this service may cost 5.90" in api.owner.post("/jobs", order).json()["detail"]
    set_budget(api.manager, 12)
    service = Serving(api.owner, [host], clock, service={"replicas": 2})
    service.settle()
    assert (api.owner.job(service.id)["ceiling"], figures(api)[1]) == (None, Decimal("5.904"))

    def serve(rounds, step_s):
        for _ in range(rounds):
            service.run(step_s=step_s)
            meter_running_jobs()
            assert sum(figures(api)[:2]) <= 12

    serve(4, 900)
    assert (figures(api)[1] > Decimal("2.852"), cast.owner.notices.count()) == (True, 0)
    serve(4, 900)
    assert "is running out of budget" in cast.owner.notices.get().title
    service.run(step_s=int((12 - figures(api)[0]) * 3600 / Decimal("5.704")) - 40)
    assert status(api, service.id)[0] == "running"
    serve(3, 10)
    job = api.owner.job(service.id)
    assert (job["state"], job["reason"]) == ("failed", "budget")
    assert job["message"] == "Its hold could not be renewed, as the budget of project vision has nothing left."
    assert not Charge.objects.filter(kind=Kind.CREDIT).exists()


def test_egress_past_the_allowance_stops_a_job_only_under_a_hard_budget(api, clock, host):
    job_id = an_hour(api.owner)
    host.start(job_id)
    clock.advance(60)
    host.sync(telemetry={"members": [{"id": host.member_of(job_id), "sent_bytes": 400 * 2**30}]})
    meter_running_jobs()
    stop_jobs_past_ceilings()
    assert (status(api, job_id)[0], Decimal(api.owner.job(job_id)["cost"])) == ("running", CEILING)
    set_budget(api.manager, 100)
    stop_jobs_past_ceilings()
    assert status(api, job_id) == ("stopping", "budget")


def test_a_reservation_is_held_and_refused_if_a_period_cannot_pay_for_it(api, host):
    def book(**window):
        return api.manager.post("/reservations", {"resources": {"gpus": 2}} | window)

    set_budget(api.manager, 12)
    assert book(duration="3h").json()["code"] == "budget_exceeded"
    assert book(duration="2h").status_code == 201
    assert figures(api) == (0, 10, 2)
    assert book(duration="1h").status_code == 409
    assert "in the month from 1 March" in book(starts_at="2030-03-05", duration="3h").json()["detail"]
    assert book(starts_at="2030-03-31T22:00:00Z", duration="4h").status_code == 201
    assert figures(api) == (0, 10, 2)


def test_nobody_changes_a_budget_that_was_set_from_above(api, team):
    def may_set():
        return [getattr(api, who).put(BUDGET, {"amount": 9}).status_code for who in ("manager", "outsider")]

    assert api.manager.put("/teams/research/budget", {"amount": 9}).status_code == 403
    assert may_set() == [200, 200]
    assert may_set() == [403, 200]
    set_budget(api.operator, 5)
    assert may_set() == [403, 403]
    assert api.manager.request("DELETE", BUDGET).status_code == 403
    assert "set by an operator" in api.manager.put(BUDGET, {"amount": 5, "hard": False}).json()["detail"]


def test_bad_terms_are_refused_with_their_cause_and_change_nothing(api):
    before = set_budget(api.manager, 5)
    for terms, cause in [
        ({}, "amount"),
        ({"amount": "-1"}, "greater than or equal to 0"),
        ({"amount": "NaN"}, "no currency"),
        ({"amount": "$1,000"}, "no currency"),
        ({"amount": "1e15"}, "less than or equal to"),
        ({"amount": 1, "period": "week"}, "'week' is not a period"),
        ({"amount": 1, "period": None}, "period"),
        ({"amount": 1, "hard": "very"}, "hard"),
        ({"amount": 1, "warn_at": [0]}, "from 1 to 1000"),
        ({"amount": 1, "amont": 2}, "Did you mean 'amount'"),
    ]:
        refusal = api.manager.put(BUDGET, terms)
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (400, True), refusal.json()
    assert api.manager.read(BUDGET) == before


def test_a_tick_makes_no_more_queries_for_more_budgets_or_jobs(api, team, host):
    def queries():
        tick()
        with CaptureQueriesContext(connection) as made:
            tick()
        return len(made)

    set_budget(api.manager, 3)
    set_budget(api.operator, 100, "/teams/research/budget")
    host.start(an_hour(api.owner))
    an_hour(api.owner)
    few = queries()
    set_budget(api.operator, 3, "/projects/speech/budget")
    for _ in range(5):
        an_hour(api.outsider, project="speech")
    assert queries() == few
