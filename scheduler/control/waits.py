"""Tells each queued job why it waits."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from datetime import datetime
from functools import cache

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from projects import changes
from projects.sql.reads import prepared
from projects.sql.running import run
from scheduler.core.types import Wait
from scheduler.jobs.models import Job
from scheduler.jobs.moves import under_way
from scheduler.jobs.states import State

# One freed GPU can change what thousands of jobs are told, so in a long queue they take turns.
LONG_QUEUE, NEWEST, TURN = 1000, 100, 500

_Wording = tuple[str, str, datetime | None]
_SHOWN = """
SELECT id, project_id, reason, message, start_by FROM scheduler_job
WHERE id = ANY($1::bigint[]) AND state = 'queued' AND NOT held
"""
# A locked job is about to change anyway, and waiting for it out of order could deadlock.
_TELL = """
UPDATE scheduler_job SET reason = told.reason, message = told.message, start_by = told.start_by
FROM unnest(%s::bigint[], %s::text[], %s::text[], %s::timestamptz[]) told (id, reason, message, start_by)
WHERE scheduler_job.id = told.id AND scheduler_job.id = ANY(ARRAY(
  SELECT id FROM scheduler_job WHERE id = ANY(%s) AND state = 'queued' AND NOT held FOR NO KEY UPDATE SKIP LOCKED))
"""
_last_in_turn = 0


def record_waits(waits: Mapping[int, Wait], job_of: Mapping[int, int]) -> None:
    """Write each queued job's reason, where it has changed. An array takes that of its first waiting task."""
    wanted = {job_of[task_id]: waits[task_id] for task_id in sorted(waits, reverse=True)}
    wording = cache(_wording)
    told = [
        (job_id, project_id, *words)
        for job_id, project_id, *shown in (run(_SHOWN, _whose_turn(wanted)) if wanted else ())
        if (words := wording(wanted[job_id])) != tuple(shown)
    ]
    if told:
        job_ids, project_ids, *columns = map(list, zip(*told, strict=True))
        with connection.cursor() as cursor:
            cursor.execute(_TELL, [job_ids, *columns, job_ids])
        changes.announce(changes.POOL, *map(changes.project_topic, project_ids), *map(changes.job_topic, job_ids))
    # An array runs as soon as one task does, and its owner still wants to know why the others do not.
    for job_id, task_count, message_shown in _running_arrays():
        wait = wanted.get(job_id)
        message = f"Some of its tasks wait. {wording(wait)[1]}" if wait else under_way(task_count)
        if message != message_shown:
            Job.objects.filter(pk=job_id, state=State.RUNNING).update(message=message)


@prepared
def _running_arrays() -> QuerySet[Job, tuple[int, int, str]]:
    return Job.objects.filter(state=State.RUNNING, task_count__gt=1).values_list("id", "task_count", "message")


def _whose_turn(wanted: Mapping[int, Wait]) -> list[int]:
    global _last_in_turn
    if len(jobs := sorted(wanted)) <= LONG_QUEUE:
        return jobs
    first = bisect_right(jobs, _last_in_turn) % len(jobs)
    turn = jobs[first : first + TURN]
    _last_in_turn = turn[-1]
    return [*turn, *jobs[-NEWEST:], *(job for job, wait in wanted.items() if wait.start_s)]


def _wording(wait: Wait) -> _Wording:
    message = f"{wait.message[:1].upper()}{wait.message[1:]}"
    if wait.start_s is None:
        return wait.code, f"{message}.", None
    # Rounded up, since "by 14:20" must not mean 14:20:59.
    start_by = datetime.fromtimestamp(math.ceil(wait.start_s / 60) * 60, timezone.get_default_timezone())
    day = "" if start_by.date() == timezone.localdate() else f" on {start_by.day} {start_by:%b}"
    return wait.code, f"{message} by {start_by:%H:%M %Z}{day}.", start_by
