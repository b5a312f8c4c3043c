"""Keeps the forward plans and the jobs' forecasts fresh. It is a process of its own, and only reads jobs."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta

from django.db import InterfaceError, OperationalError, close_old_connections, transaction
from django.utils import timezone

from marketplace.quoting.courtesy import LOOK_S, Courtesy
from marketplace.quoting.forecasts import forecasts_from, submission_of
from marketplace.quoting.learning import Learner, load_learner
from marketplace.quoting.models import JobForecast, Outcome
from marketplace.quoting.plans import Planned, make_plans, store_plans, world_mark
from scheduler.control.lock import only_one
from scheduler.jobs.dependencies import earlier_ids
from scheduler.jobs.models import Job
from scheduler.jobs.states import State

log = logging.getLogger(__name__)

_LOCK = 0x6770_7566
# With no news, plans still age, and running jobs report progress.
_BUSY_REFRESH, _IDLE_REFRESH = timedelta(seconds=10), timedelta(seconds=60)
_UNQUOTED_PER_ROUND, _UNQUOTED_FOR_S = 100, 2
_LONG_ROUND_S, _LONGEST_COURTESY_S = 2, 6


class Worker:
    def __init__(self) -> None:
        self._learner: Learner | None = None
        self._planned: Planned | None = None
        self._courtesy = Courtesy()

    def run(self) -> None:
        while True:
            began = time.process_time()
            try:
                close_old_connections()
                self._lead()
            except (OperationalError, InterfaceError) as error:
                log.warning("The database cannot be reached: %s", error)
            except Exception:
                log.exception("The forward plans could not be made")
            self._learner = self._planned = None  # They may be ahead of the database, or behind another worker.
            self._courtesy = Courtesy()  # A failed round's pause is no part of the next.
            time.sleep(5 * LOOK_S + min(time.process_time() - began, 30))

    def refresh(self) -> None:
        """Learn from what has happened, plan again, and store the result."""
        learner = self._learner = self._learner or load_learner()
        if self._planned:
            _note_unquoted_jobs(self._planned, after=learner.last_job)
        learner.learn(timezone.now())
        planned, job_of = make_plans(learner.experience, by_worker=True, before_play=self._courtesy.pause_if_crowded)
        planned.took_s -= self._courtesy.paused_s
        forecasts = forecasts_from(planned, job_of)
        _note_first_guesses(learner, planned, job_of)
        with transaction.atomic():
            store_plans(planned)
            JobForecast.objects.all().delete()
            JobForecast.objects.bulk_create(forecasts, batch_size=2000)
        self._planned = planned

    def is_due(self) -> bool:
        if (planned := self._planned) is None:
            return True
        snapshot = planned.plans.snapshot
        lasts = _BUSY_REFRESH if snapshot.running or snapshot.waiting else _IDLE_REFRESH
        return not timedelta(0) <= timezone.now() - planned.made_at < lasts or world_mark() != planned.mark

    def _lead(self) -> None:
        """Returns at once if another worker is at it."""
        with only_one(_LOCK) as admitted:
            dearest_s = 0.0  # of late, since the next round may be like it
            while admitted:
                began = time.process_time()
                if self.is_due():
                    self.refresh()
                    dearest_s = max(time.process_time() - began, 0.9 * dearest_s)
                time.sleep(_rest_after(time.process_time() - began) - LOOK_S)
                self._courtesy.wait_for_turn(dearest_s)


def _rest_after(worked_s: float) -> float:
    """Short rounds take a tenth of a core, and longer ones up to half. In a large pool it takes a fifth."""
    return max(LOOK_S, min(10 * worked_s, _LONGEST_COURTESY_S), worked_s, 5 * (worked_s - _LONG_ROUND_S))


def _note_unquoted_jobs(planned: Planned, *, after: int) -> None:
    """What a quote would have said of each, from plans that were made before it came. It costs a submit nothing."""
    new = Job.objects.filter(pk__gt=after, submitted_at__gt=planned.made_at, outcome=None)
    outcomes, until_s = [], time.thread_time() + _UNQUOTED_FOR_S
    for job in new.select_related("project", "owner", "queue").order_by("id")[:_UNQUOTED_PER_ROUND]:
        if time.thread_time() > until_s:
            break
        submission = None if any(earlier_ids(job.spec)) else submission_of(job)
        if submission and (timing := planned.timer.timing(submission, job.owner.username, job.submitted_at)):
            outcome = Outcome(
                job=job,
                made_at=job.submitted_at,
                learned=timing.learned,
                starts_now=timing.starts_now,
                guess=timing.guess,
            )
            outcome.start, outcome.finish = timing.start, timing.finish
            outcomes.append(outcome)
    Outcome.objects.bulk_create(outcomes, ignore_conflicts=True)


def _note_first_guesses(learner: Learner, planned: Planned, job_of: Mapping[int, int]) -> None:
    unstarted = set(Job.objects.filter(started_at=None, state=State.QUEUED, held=False).values_list("id", flat=True))
    for request in planned.plans.snapshot.waiting:
        forecast = planned.plans.jobs.get(request.id)
        if (job_id := job_of[request.id]) in unstarted:
            unstarted.remove(job_id)  # An array starts with its first task.
            if forecast and forecast.guess:
                learner.guesses.setdefault(job_id, forecast.guess)
