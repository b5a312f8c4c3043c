"""The one door for state changes. The caller holds the job's row lock."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from projects import changes
from projects.sql.reads import prepared
from projects.sql.writes import unsaved, update
from scheduler import nudges
from scheduler.jobs.announcing import announce_move
from scheduler.jobs.arrays import count_states
from scheduler.jobs.models import Job, JobEvent, Task
from scheduler.jobs.states import ENDED, NEXT_STATES, IllegalMove, Reason, State
from scheduler.jobs.turns import log_turn

_MOVED = "state", "reason", "message", "held", "start_by", "started_at", "ended_at", "exit_code"
_UNDER_WAY = State.STARTING, State.RUNNING
_SERVICE_ENDS: dict[str, State] = {
    Reason.CANCELLED: State.CANCELLED,
    Reason.DEPENDENCY_FAILED: State.CANCELLED,
    Reason.TIME_LIMIT: State.SUCCEEDED,
}


def lock_jobs(ids: Iterable[int]) -> dict[int, Job]:
    """Locks are taken in one order, so that none can deadlock: a node, then jobs by id, then devices."""
    return {job.pk: job for job in _locked(list(ids))}


@prepared
def _locked(ids: list[int]) -> QuerySet[Job]:
    return Job.objects.filter(pk__in=ids).order_by("id").select_for_update(no_key=True)


def move_task(job: Job, task: Task, *, to: State, reason: str, message: str, at: datetime | None = None) -> None:
    """Also saves the task's counters and exit code. `at` is when it really ended, which may be before we heard."""
    if to not in NEXT_STATES[task.state]:
        raise IllegalMove(f"{task} of {job} cannot go from {task.state} to {to}")
    task.state, task.reason, task.message = to, reason, message
    log_turn(job, to, reason, message, task=task.index, attempt=task.attempt_count or None)
    if job.is_service:
        update(task)
        _follow_replica(job, to, at)
    elif job.task_count == 1:
        _move_job(job, to, reason, message, task.exit_code, at, with_task=task)
    else:
        update(task)
        _follow_array(job, reason, message, is_under_way=to in _UNDER_WAY)


def end_queued_tasks(job: Job, *, to: State, reason: Reason, message: str) -> None:
    queued = job.tasks.filter(state=State.QUEUED)
    if job.is_service:
        queued.update(state=State.CANCELLED, reason=reason, message=message)
        _follow_replica(job, State.CANCELLED, None)
    elif job.task_count == 1:
        for task in queued:
            move_task(job, task, to=to, reason=reason, message=message)
    elif queued.update(state=to, reason=reason, message=message):
        _follow_array(job, reason, message)


def move_service(job: Job, state: str, reason: str, message: str) -> None:
    """A service's message changes too often for each to be an event."""
    if job.state != state:
        _move_job(job, State(state), reason, message, None)
    else:
        job.reason, job.message = reason, message
        job.save(update_fields=["reason", "message"])
        nudges.announce_job(job.pk)


def add_event(job: Job, reason: str, message: str) -> None:
    JobEvent.objects.create(job=job, state=job.state, reason=reason, message=message)
    log_turn(job, job.state, reason, message)
    nudges.announce_job(job.pk)


def task_counts(job: Job) -> Counter[str]:
    if job.task_count == 1:
        return Counter({job.state: 1})
    return count_states(job.tasks.all())


def under_way(task_count: int) -> str:
    return f"Its {task_count:,} tasks are under way."


def _follow_replica(job: Job, to: State, at: datetime | None) -> None:
    """Between its start and its stop, a service's state follows its replicas' health, and the tick sets it."""
    if job.state == State.QUEUED and to == State.STARTING:
        _move_job(job, State.STARTING, Reason.PLACED, "A replica has its node.", None)
    elif job.state == State.STOPPING and not job.tasks.exclude(state__in=ENDED).exists():
        _move_job(job, _SERVICE_ENDS.get(job.reason, State.FAILED), job.reason, job.message, None, at)


def _follow_array(job: Job, reason: str, message: str, *, is_under_way: bool = False) -> None:
    changes.announce(changes.POOL, changes.job_topic(job.pk))
    if job.state == State.RUNNING and (is_under_way or _a_task_under_way(job.pk)):
        return  # Counting thousands of tasks at each move would hold up every node that has one.
    counts = task_counts(job)
    if counts[State.RUNNING] or counts[State.STARTING]:
        if counts[State.RUNNING] or job.state == State.RUNNING:
            _move_array(job, State.RUNNING, Reason.STARTED, under_way(job.task_count))
        else:
            _move_array(job, State.STARTING, Reason.PLACED, "Its first tasks have their nodes.")
    elif counts[State.QUEUED]:
        if not counts[State.STOPPING]:
            _move_array(job, State.QUEUED, Reason.SUBMITTED, "Its remaining tasks wait for their turn.")
    elif counts[State.STOPPING]:
        _move_array(job, State.STOPPING, reason, message)
    elif counts[State.SUCCEEDED] == job.task_count:
        _move_job(job, State.SUCCEEDED, Reason.COMPLETED, f"All {job.task_count:,} tasks succeeded.", 0)
    else:
        state = State.CANCELLED if counts[State.CANCELLED] else State.FAILED
        first = job.tasks.filter(state=state).earliest("id")
        summary = f"{counts[state]:,} of {job.task_count:,} tasks failed. Task {first.index}: {first.message}"
        _move_job(job, state, first.reason, summary if state == State.FAILED else first.message, first.exit_code)


@prepared
def _a_task_under_way(job_id: int) -> QuerySet[Task, tuple[int]]:
    return Task.objects.filter(job=job_id, state__in=_UNDER_WAY).order_by().values_list("id")[:1]


def _move_array(job: Job, state: State, reason: str, message: str) -> None:
    if job.state != state:
        _move_job(job, state, reason, message, None)


def _move_job(
    job: Job,
    state: State,
    reason: str,
    message: str,
    exit_code: int | None,
    ended_at: datetime | None = None,
    *,
    with_task: Task | None = None,
) -> None:
    now = timezone.now()
    job.state, job.reason, job.message, job.held, job.start_by = state, reason, message, False, None
    if state == State.STARTING:
        job.started_at = job.started_at or now
    if state in ENDED:
        job.ended_at, job.exit_code = ended_at or now, exit_code
    event = unsaved(JobEvent, job_id=job.pk, at=now, state=state, reason=reason, message=message)
    update(job, *_MOVED, adding=event, also=with_task)
    if job.is_service or job.task_count > 1:  # A plain job has just told the same of its one task.
        log_turn(job, state, reason, message)
    announce_move(job)
    changes.announce(changes.POOL, changes.project_topic(job.project_id))
    nudges.announce_job(job.pk)
