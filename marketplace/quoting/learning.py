"""What forecasts learn from live jobs: run times, arrivals, and how their own ranges turned out."""

import logging
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Max, Q
from pydantic import TypeAdapter, ValidationError

from marketplace.quoting.models import Outcome
from scheduler.control.memory import INTERRUPTED
from scheduler.control.models import Memory
from scheduler.control.requests import load_requests, load_runs
from scheduler.forecast.arrivals import MAX_TASKS_OF_A_GROUP
from scheduler.forecast.experience import Experience
from scheduler.forecast.types import Guess
from scheduler.inventory.models import Device
from scheduler.jobs.models import Attempt, Job, Task

log = logging.getLogger(__name__)

_NAME = "experience"
_LOOKS_BACK = timedelta(days=14)
_MOST_AT_ONCE = 20_000


@dataclass(slots=True)
class Learner:
    """It is stored whole, with its place in the tables, so each lesson counts once."""

    experience: Experience = field(default_factory=Experience)
    last_job: int = 0
    last_attempt: int = 0
    # An end may be reported late, so what has ended is told by id and not by time.
    unended_attempts: list[int] = field(default_factory=list)
    # The first forecast of each job that waits, by job.
    guesses: dict[int, Guess] = field(default_factory=dict)

    def learn(self, now: datetime) -> None:
        models = frozenset(Device.objects.filter(present=True).order_by().values_list("model", flat=True).distinct())
        before = self.last_job, self.last_attempt, len(self.unended_attempts), len(self.guesses)
        self._learn_arrivals(now, models)
        self._learn_run_times(now, models)
        self._learn_from_waiting_jobs()
        quoted = self._learn_from_quotes()
        if quoted or before != (self.last_job, self.last_attempt, len(self.unended_attempts), len(self.guesses)):
            with transaction.atomic():
                Memory(name=_NAME, json=_LEARNER.dump_json(self).decode(), revision=uuid.uuid4()).save()
                Outcome.objects.filter(job__in=quoted).update(guess=None)

    def _learn_arrivals(self, now: datetime, models: frozenset[str]) -> None:
        new = Job.objects.filter(pk__gt=self.last_job, submitted_at__gte=now - _LOOKS_BACK).order_by("-id")
        jobs = list(new.values_list("id", "task_count")[:_MOST_AT_ONCE])
        tasks = [
            *Task.objects.filter(job__in=[job for job, count in jobs if count == 1]).values_list("id", flat=True),
            *(task for job, count in jobs if count > 1 for task in _first_tasks(job)),
        ]
        for request in load_requests(Task.objects.filter(pk__in=tasks, job__is_service=False), models):
            self.experience.note_submitted(request)
        self.last_job = jobs[0][0] if jobs else self.last_job

    def _learn_run_times(self, now: datetime, models: frozenset[str]) -> None:
        last = Attempt.objects.aggregate(last=Max("id", default=0))["last"]
        first = max(self.last_attempt, last - _MOST_AT_ONCE)
        unseen = Q(pk__gt=first, pk__lte=last) | Q(pk__in=self.unended_attempts)
        # A service lasts until it is stopped, which says nothing of how long work takes.
        ends = dict(Attempt.objects.filter(unseen, job__is_service=False).values_list("id", "ended_at"))
        ended = [attempt for attempt, at in ends.items() if at and at >= now - _LOOKS_BACK]
        lessons = Attempt.objects.filter(pk__in=ended).exclude(reason__in=INTERRUPTED).order_by("ended_at")
        for run in load_runs(lessons, models):
            assert run.ended_at is not None
            self.experience.note_ended(run.running.request, run.ended_at.timestamp() - run.running.started_s)
        self.last_attempt, self.unended_attempts = last, [attempt for attempt, at in ends.items() if at is None]

    def _learn_from_waiting_jobs(self) -> None:
        settled = Job.objects.filter(pk__in=list(self.guesses)).exclude(started_at=None, ended_at=None)
        for job_id, started_at in settled.order_by("started_at").values_list("id", "started_at"):
            guess = self.guesses.pop(job_id)
            if started_at:
                self.experience.note_outcome(guess, started_at.timestamp())

    def _learn_from_quotes(self) -> list[int]:
        settled = Outcome.objects.filter(guess__isnull=False).exclude(job__started_at=None, job__ended_at=None)
        rows = list(settled.order_by("job__started_at").values_list("job", "guess", "job__started_at"))
        for _, guess, started_at in rows:
            try:
                if started_at:
                    self.experience.note_outcome(_GUESS.validate_python(guess), started_at.timestamp())
            except ValidationError:  # Another version made it, by another method.
                continue
        return [row[0] for row in rows]


_LEARNER, _GUESS = TypeAdapter(Learner), TypeAdapter(Guess)


def load_learner() -> Learner:
    if text := Memory.objects.filter(name=_NAME).values_list("json", flat=True).first():
        try:
            return _LEARNER.validate_json(text)
        except ValidationError:
            log.warning("What forecasts had learned cannot be read, so they learn it again from recent jobs")
    return Learner()


def load_experience() -> Experience:
    return load_learner().experience


def _first_tasks(job_id: int) -> list[int]:
    return list(Task.objects.filter(job=job_id).order_by("id").values_list("id", flat=True)[:MAX_TASKS_OF_A_GROUP])
