"""The start and finish forecasts of jobs that have been submitted."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import reduce

from django.db.models import QuerySet
from django.utils import timezone

from marketplace.quoting.models import JobForecast
from marketplace.quoting.plans import Planned, stored_plans
from marketplace.quoting.results import Range
from marketplace.quoting.timing import in_sight, moments
from projects.errors import Invalid
from scheduler.jobs.dependencies import earlier_ids
from scheduler.jobs.models import Job
from scheduler.jobs.services import Submission
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.states import ENDED, UNENDED, Reason, State
from scheduler.jobs.units import parse_duration_s

log = logging.getLogger(__name__)

# The worker has stopped if a forecast is this old, and none is better than a misleading one.
SHOWN_FOR = timedelta(minutes=30)
_MOST_HELD_JOBS = 500
_LONGEST_CHAIN = 100


def with_forecasts(jobs: QuerySet[Job]) -> QuerySet[Job]:
    return jobs.select_related("forecast")


def current_forecast(job: Job) -> JobForecast | None:
    """The worker's latest, if it still fits the job's state, with no time in the past."""
    now = timezone.now()
    forecast: JobForecast | None = None if job.has_ended else getattr(job, "forecast", None)
    if forecast is None or forecast.made_at < now - SHOWN_FOR:
        return None
    if job.state != State.QUEUED:
        if forecast.start and forecast.finish and job.started_at and job.started_at > forecast.made_at:
            forecast.finish += job.started_at - forecast.start.likely
        forecast.start = None
    elif forecast.start is None:  # It was running then.
        return None
    elif job.reason == "reserved" and job.start_by:
        forecast.start = forecast.start.not_after(job.start_by)
    forecast.start = forecast.start and forecast.start.not_before(Range.at(now))
    forecast.finish = forecast.finish and forecast.finish.not_before(Range.at(now))
    return forecast if forecast.start or forecast.finish else None


def add_missing_forecast(job: Job) -> None:
    """For a job that has begun to wait since the plans were made. It is too dear for lists, or for every submit."""
    if job.state != State.QUEUED or job.reason == Reason.SUBMITTED or hasattr(job, "forecast"):
        return
    try:
        with stored_plans(wait=False) as planned:
            if planned and planned.made_at < job.submitted_at:
                finishes = finishes_of(job.after.all(), planned) if job.held else {}
                if forecast := _as_newcomer(job, planned, finishes, timezone.now()):
                    job.forecast = forecast
    except Exception:  # The job is shown all the same.
        log.exception("Job %s could not be forecast", job.pk)


def finishes_of(jobs: Iterable[Job], planned: Planned) -> dict[int, Range | None]:
    """Of those that have not ended, and of any that they wait for in turn. None where no end is in sight."""
    found: dict[int, Job] = {}
    wanted = {job.pk for job in jobs if not job.has_ended}
    # A chain that was submitted a moment ago has no forecasts yet, so it is followed back to a job that has one.
    while wanted and len(found) < _LONGEST_CHAIN:
        level = with_forecasts(_with_names(Job.objects.exclude(state__in=ENDED))).in_bulk(wanted)
        found |= level
        unknown = [job for job in level.values() if job.held and not hasattr(job, "forecast")]
        wanted = {pk for job in unknown for _, pk in earlier_ids(job.spec)} - found.keys()
    finishes: dict[int, Range | None] = dict.fromkeys(wanted)
    for pk, job in sorted(found.items()):
        forecast = current_forecast(job)
        if forecast is None and not job.is_service:
            tasks = job.tasks.exclude(state__in=ENDED).values_list("id", flat=True)
            if planned_ends := {planned.plans.jobs[task].finish for task in tasks if task in planned.plans.jobs}:
                finishes[pk] = latest_of(map(moments, planned_ends))
                continue
            forecast = _as_newcomer(job, planned, finishes, timezone.now())
        finishes[pk] = forecast.finish if forecast else None
    return finishes


def latest_of(ranges: Iterable[Range]) -> Range:
    return reduce(Range.not_before, ranges)


def forecasts_from(planned: Planned, job_of: Mapping[int, int]) -> list[JobForecast]:
    """For every job in the plans that can start, and then for those that wait for others."""
    plans, now = planned.plans, planned.made_at
    running = {it.request.id for it in plans.snapshot.running}
    tasks: dict[int, list[int]] = defaultdict(list)
    for task_id, job_id in job_of.items():
        tasks[job_id].append(task_id)
    live = Job.objects.filter(state__in=UNENDED)
    services = {job.pk: job for job in live.filter(is_service=True).only("open_ended", "started_at", "time_limit_s")}
    simulated = live.filter(simulated=True, task_count=1).values_list("id", "spec__simulate", "time_limit_s")
    notebooks = live.filter(spec__scenario="notebook", task_count=1).values_list("id", "time_limit_s")
    lengths = dict(notebooks) | {pk: min(parse_duration_s(length), limit_s) for pk, length, limit_s in simulated}
    forecasts: dict[int, JobForecast] = {}
    for job_id, task_ids in tasks.items():
        if not (known := [it for it in map(plans.jobs.get, task_ids) if it and in_sight(it.start, now)]):
            continue
        forecast = forecasts[job_id] = JobForecast(job_id=job_id, made_at=now, learned=known[0].basis != "limits")
        if running.isdisjoint(task_ids):
            forecast.start = moments(min((it.start for it in known), key=lambda it: it.likely_s))
        if service := services.get(job_id):
            begins = Range.at(service.started_at) if service.started_at else forecast.start
            if begins and not service.open_ended:
                forecast.finish = begins + timedelta(seconds=service.time_limit_s)
        elif job_id in lengths:
            forecast.finish = moments(known[0].start) + timedelta(seconds=lengths[job_id])
        elif len(known) == len(task_ids):
            forecast.finish = latest_of(moments(finish) for finish in {it.finish for it in known})
    finishes = dict.fromkeys(live.values_list("id", flat=True)) | {pk: it.finish for pk, it in forecasts.items()}
    for job in _with_names(live.filter(held=True)).order_by("id")[:_MOST_HELD_JOBS]:
        if held := _as_newcomer(job, planned, finishes, now):
            forecasts[job.pk], finishes[job.pk] = held, held.finish
    return list(forecasts.values())


def submission_of(job: Job) -> Submission | None:
    try:
        return Submission(parse_spec(job.spec), job.project, job.queue, job.needs)
    except Invalid:  # An earlier version took it, and this one would not.
        return None


def _as_newcomer(job: Job, planned: Planned, finishes: Mapping[int, Range | None], now: datetime) -> JobForecast | None:
    ends = [finishes[pk] for _, pk in earlier_ids(job.spec) if pk in finishes] if job.held else []
    if None in ends or (submission := submission_of(job)) is None:
        return None
    after = latest_of(filter(None, ends)) if ends else None
    if (timing := planned.timer.timing(submission, job.owner.username, now, after)) is None:
        return None
    forecast = JobForecast(job_id=job.pk, made_at=planned.made_at, learned=timing.learned)
    forecast.start, forecast.finish = timing.start, timing.finish
    return forecast


def _with_names(jobs: QuerySet[Job]) -> QuerySet[Job]:
    return jobs.select_related("project", "owner", "queue")
