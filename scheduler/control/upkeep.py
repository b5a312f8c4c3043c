"""What the passing of time does to jobs. Deadlines live in the database, so no restart can lose one."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from projects.sql.reads import prepared
from scheduler.control.attempts import time_limit_message
from scheduler.jobs.dependencies import CONDITIONS, broken_message, links_of, waiting_message
from scheduler.jobs.models import Attempt, Job, Member
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import ENDED, Reason
from scheduler.jobs.stopping import stop_attempt, stop_job

# The agent stops a job on time by itself. The server waits a little, so as to hear first of one that ended in time.
_AGENTS_LEAD = timedelta(seconds=2)


def stop_overdue_attempts(now: datetime) -> None:
    by = now - _AGENTS_LEAD
    for attempt_id, job_id in _overdue_ids(by):
        with transaction.atomic():
            job = lock_jobs([job_id])[job_id]
            if attempt := _overdue(by).filter(pk=attempt_id).first():
                stop_attempt(job, attempt, Reason.TIME_LIMIT, time_limit_message(job))


def stop_attempts_on_drained_nodes(now: datetime) -> None:
    for attempt_id, job_id, node in _left_on_drained_nodes(now):
        with transaction.atomic():
            job = lock_jobs([job_id])[job_id]
            if attempt := Attempt.objects.filter(pk=attempt_id, ended_at=None).first():
                stop_attempt(job, attempt, Reason.DRAINED, f"Its node {node} was drained.")


def release_dependants() -> None:
    """Let a held job go once all the jobs before it have ended as it asks, and cancel it once one has not."""
    before: dict[int, dict[int, str]] = {}
    for job_id, earlier_id, state in _awaited():
        before.setdefault(job_id, {})[earlier_id] = state
    concerned = [job_id for job_id, states in before.items() if any(state in ENDED for state in states.values())]
    if not concerned:
        return
    keys = [f"spec__{key}" for key in CONDITIONS]
    for job_id, shown, *ids in Job.objects.filter(pk__in=concerned).values_list("id", "message", *keys):
        links = links_of(dict(zip(CONDITIONS, ids, strict=True)), before[job_id])
        still_held = Job.objects.filter(pk=job_id, held=True)
        if broken := [link for link in links if link.is_broken]:
            with transaction.atomic():
                stop_job(lock_jobs([job_id])[job_id], Reason.DEPENDENCY_FAILED, broken_message(broken[0]))
        elif all(link.is_met for link in links):
            still_held.update(held=False)
        elif (message := waiting_message(links)) != shown:
            still_held.update(message=message)


def _overdue(by: datetime) -> QuerySet[Attempt]:
    return Attempt.objects.filter(ended_at=None, reason="", deadline__lt=by)


@prepared
def _overdue_ids(by: datetime) -> QuerySet[Attempt, tuple[int, int]]:
    return _overdue(by).values_list("id", "job")


@prepared
def _left_on_drained_nodes(now: datetime) -> QuerySet[Member, tuple[int, int, str]]:
    left = Member.objects.filter(released=False, node__draining=True, node__drain_by__lte=now, attempt__reason="")
    left = left.filter(attempt__job__is_service=False)  # A replica is first taken out of its service's routes.
    return left.values_list("attempt", "attempt__job", "node__name")


@prepared
def _awaited() -> QuerySet[Any, tuple[int, int, str]]:
    return Job.after.through.objects.filter(from_job__held=True).values_list("from_job", "to_job", "to_job__state")
