"""The worker, the forecasts of submitted jobs, and what becomes of outcomes."""

import sys
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from marketplace.quoting import plans
from marketplace.quoting.learning import load_learner
from marketplace.quoting.models import ForwardPlans, Outcome
from marketplace.quoting.results import Range
from marketplace.quoting.worker import Worker
from scheduler.control.tick import tick
from scheduler.forecast.experience import Experience
from scheduler.jobs.models import Job
from tests.server.quoting import HOUR, after_s, ask, fill
from tests.support.callers import Caller

pytestmark = pytest.mark.usefixtures("clock")


def likely_s(job, moment):
    return after_s(job["forecast"][moment]["likely"])


def run_for(seconds, job, host, clock):
    host.start(job)
    clock.advance(seconds)
    host.finish(job)


@pytest.fixture
def history(api, host, clock):
    """Both projects' jobs take about a tenth of their limit of four hours."""
    for minutes in (22, 24, 26):
        for caller in (api.owner, api.outsider):
            run_for(60 * minutes, caller.submit(gpus=8), host, clock)


def test_running_waiting_and_dependent_jobs_have_forecasts_until_they_end(api, host):
    host.start(running := api.owner.submit(gpus=8, time_limit="1h"))
    waiting = api.owner.submit(gpus=8, time_limit="2h")
    held = api.owner.submit(time_limit="1h", after=waiting)
    assert api.owner.job(running)["forecast"] is None
    Worker().refresh()
    jobs = {job["id"]: job for job in api.owner.read("/jobs")["results"]}
    assert (jobs[running]["forecast"]["start"], jobs[running]["forecast"]["learned"]) == (None, False)
    assert [likely_s(jobs[each], "start") for each in (waiting, held)] == pytest.approx([HOUR, 3 * HOUR], abs=120)
    finishes = [likely_s(jobs[each], "finish") for each in (running, waiting, held)]
    assert finishes == pytest.approx([HOUR, 3 * HOUR, 4 * HOUR], abs=120)
    host.finish(running)
    assert api.owner.job(running)["forecast"] is None


def test_a_simulated_job_lasts_as_long_as_it_says(api, add_host, clock):
    add_host("sim", gpus=8, runtime="simulated")
    running, waiting = (api.owner.submit(gpus=8, simulate="20m") for _ in range(2))
    tick()
    clock.advance(300)
    Worker().refresh()
    finishes = [likely_s(api.owner.job(each), "finish") for each in (running, waiting)]
    assert finishes == pytest.approx([900, 2100], abs=60)


def test_an_array_finishes_with_its_last_task(api, host):
    array = api.owner.submit(gpus=4, time_limit="1h", array="1-6")
    tick()
    Worker().refresh()
    assert likely_s(api.owner.job(array), "finish") == pytest.approx(3 * HOUR, abs=120)


def test_reported_progress_moves_its_finish_and_the_start_of_the_job_behind_it(api, host, clock):
    host.start(running := api.owner.submit(gpus=8, time_limit="10h"))
    waiting = api.owner.submit(gpus=8)
    clock.advance(600)
    inside = Caller(host.launch_of(running)["secrets"]["GPUYARD_TOKEN"])
    assert inside.post(f"/jobs/{running}/progress", {"done": 25, "total": 100}).status_code < 300
    Worker().refresh()
    assert likely_s(api.owner.job(running), "finish") == pytest.approx(1800, abs=60)
    assert likely_s(api.owner.job(waiting), "start") == pytest.approx(1800, rel=0.3)


def test_a_job_that_came_after_the_plans_is_forecast_from_them(api, host, clock):
    fill(api, host, gpus=8, time_limit="1h")
    Worker().refresh()
    clock.advance(1)
    job = api.owner.submit(gpus=1)
    tick()
    assert likely_s(api.owner.job(job), "start") == pytest.approx(HOUR, abs=60)


def test_the_worker_plans_again_on_news_or_with_age_and_locks_no_row(api, host, clock):
    worker = Worker()
    worker.refresh()
    assert not worker.is_due()
    api.owner.submit(gpus=1)
    assert worker.is_due()
    with CaptureQueriesContext(connection) as queries:
        worker.refresh()
    assert not [it["sql"] for it in queries if "FOR UPDATE" in it["sql"] or "FOR NO KEY" in it["sql"]]
    assert not worker.is_due()
    clock.advance(11)
    assert worker.is_due()


class TestWhichPlansAQuoteReads:
    @pytest.fixture(autouse=True)
    def _busy(self, clock, api, host):
        api.outsider.submit(gpus=1, time_limit="1h", array="1-40")
        tick()
        Worker().refresh()

    def test_in_a_busy_pool_it_reads_the_workers_and_states_their_age(self, api, clock):
        clock.advance(90)
        api.outsider.submit(gpus=1)
        quote = ask(api.owner, gpus=1)
        assert (quote["plans_age_s"], quote["as_written"]["starts_now"]) == (90, False)
        assert "These times come from plans that are 2 min old." in quote["notes"]

    def test_it_makes_its_own_once_they_are_stale(self, api, clock):
        clock.advance(600)
        quote = ask(api.owner, gpus=1)
        assert quote["plans_age_s"] == 0
        job = api.owner.submit(gpus=1)
        Worker().refresh()
        start_s = likely_s(api.owner.job(job), "start")
        assert after_s(quote["as_written"]["start"]["likely"]) == pytest.approx(start_s, abs=60)

    def test_or_unreadable(self, api, clock):
        clock.advance(5)
        ForwardPlans.objects.update(plans=b"from another version", made_at="2030-01-01T00:00:01Z")
        assert ask(api.owner, gpus=1)["plans_age_s"] == 0

    def test_or_made_before_a_node_joined(self, api, add_host):
        add_host("large", cpus=256)
        assert ask(api.owner, resources={"cpus": 200})["as_written"]["starts_now"]


@pytest.mark.usefixtures("history")
class TestLearning:
    def test_run_times_shape_the_cost_the_finish_and_the_start(self, api, host):
        Worker().refresh()
        fill(api, host, gpus=8)
        quote = ask(api.owner, gpus=8)
        option = quote["as_written"]
        early, likely, late = (after_s(option["start"][key]) for key in ("early", "likely", "late"))
        assert quote["learned"]
        assert early < 24 * 60 < late
        assert likely == pytest.approx(24 * 60, rel=0.25)
        assert float(option["cost"]["expected"]) / float(option["cost"]["per_hour"]) == pytest.approx(0.4, rel=0.2)

    def test_a_notebook_lasts_to_its_limit_however_short_other_jobs_were(self, api, host):
        Worker().refresh()
        notebook = {"scenario": "notebook", "time_limit": "3h"}
        assert after_s(ask(api.owner, **notebook)["as_written"]["finish"]["likely"]) == 3 * HOUR
        host.start(job := api.owner.submit(**notebook))
        Worker().refresh()
        assert likely_s(api.owner.job(job), "finish") == pytest.approx(3 * HOUR, abs=1)

    def test_each_outcome_teaches_once_quoted_or_not_and_across_restarts(self, api, host, clock):
        blocker = fill(api, host, gpus=8)
        (worker := Worker()).refresh()
        clock.advance(1)
        quote = ask(api.owner, gpus=4)
        quoted = api.owner.create(f"/jobs?quote={quote['id']}", command="true", resources={"gpus": 4})["id"]
        unquoted = api.owner.submit(gpus=4)
        worker.refresh()
        assert {it.job_id: it.quote_id is not None for it in Outcome.objects.all()} == {quoted: True, unquoted: False}
        clock.advance(24 * 60)
        host.finish(blocker)
        tick()
        for each in (worker, Worker(), Worker()):
            each.refresh()
        experience = load_learner().experience
        assert (len(experience.of_quotes.errors), len(experience.of_jobs.errors)) == (2, 2)
        assert len(experience.run_times.parts["all"]) == 7

    def test_accuracy_counts_hits_misses_and_jobs_that_still_wait(self, api, host, clock):
        def order():
            quote = ask(api.owner, gpus=8)
            return api.owner.create(f"/jobs?quote={quote['id']}", command="true", resources={"gpus": 8})["id"]

        Worker().refresh()
        host.start(first := order())
        second = order()
        clock.advance(24 * 60)
        host.finish(first)
        host.start(second)
        order()
        assert api.viewer.read("/quotes/accuracy")["starts"]["count"] == 1
        clock.advance(20 * HOUR)
        figures = api.outsider.read("/quotes/accuracy")
        assert (figures["jobs"], figures["ordered_from_quotes"], figures["over_ceiling"]) == (3, 3, 0)
        assert (figures["immediate_starts"]["inside"], figures["finishes"]["inside"]) == (1, 1)
        assert [figures["starts"][key] for key in ("early", "inside", "late", "share_inside")] == [0, 1, 1, 0.5]
        assert figures["median_cost_ratio"] == pytest.approx(1, rel=0.2)
        assert api.owner.read("/quotes/accuracy?simulated=true")["jobs"] == 0

    def test_the_medians_of_many_jobs_are_of_a_sample_and_the_counts_of_all(self, api, monkeypatch):
        jobs = [api.owner.create("/jobs", command="true")["id"] for _ in range(40)]
        now, wide = timezone.now(), timedelta(hours=1)
        Job.objects.update(started_at=now)
        Outcome.objects.all().delete()
        for n, job in enumerate(jobs):
            start = Range(now - wide, now + timedelta(seconds=100 + n), now + wide)
            Outcome.objects.create(job_id=job, made_at=now, learned=True, starts_now=False, start=start)
        whole = api.owner.read("/quotes/accuracy")["starts"]
        monkeypatch.setattr("marketplace.quoting.accuracy.MEDIANS_OF", 20)
        sampled = api.owner.read("/quotes/accuracy")["starts"]
        assert (whole["inside"], sampled["inside"], whole["median_error_s"]) == (40, 40, 119.5)
        assert 100 <= sampled["median_error_s"] < 140


def test_the_worker_plays_an_idle_pool_as_briefly_as_a_quote_would(api, host, monkeypatch):
    played, play = [], plans.plan_forward
    monkeypatch.setattr(plans, "plan_forward", lambda *it, steps, **_: played.append(steps) or play(*it, steps=steps))
    plans.make_plans(Experience(), by_worker=False)
    Worker().refresh()
    api.owner.submit(gpus=1)
    Worker().refresh()
    assert played[0] == played[1] < played[2]


def test_the_pause_of_a_round_that_failed_does_not_make_the_next_plans_stale(api, host, monkeypatch):
    worker = Worker()

    def pause_and_fail():
        worker._courtesy.paused_s = 30
        raise OperationalError

    with monkeypatch.context() as patch:
        patch.setattr(worker, "_lead", pause_and_fail)
        patch.setattr("marketplace.quoting.worker.close_old_connections", lambda: None)
        patch.setattr("marketplace.quoting.worker.time", Mock(process_time=lambda: 0, sleep=sys.exit))
        with pytest.raises(SystemExit):
            worker.run()
    worker.refresh()
    with plans.stored_plans() as stored:
        assert stored is not None
