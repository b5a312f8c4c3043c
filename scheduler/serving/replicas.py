"""The beginning and end of a replica. The caller locks the job."""

from datetime import datetime, timedelta

from django.db.models import Max
from django.utils import timezone

from scheduler.jobs.models import Attempt, Job, Task
from scheduler.jobs.moves import add_event, move_task
from scheduler.jobs.spec import JobSpec
from scheduler.jobs.states import RETRIED, Reason, State
from scheduler.serving.models import Replica, Revision, Service

# Its own doing, unlike a lost node or a preemption.
_FAULTS = (*RETRIED, Reason.COMPLETED, Reason.DISK_LIMIT, Reason.VOLUME_FULL, Reason.UNHEALTHY)
_MISHAPS = (Reason.NODE_LOST, Reason.TURNED_AWAY, Reason.GPU_FAILED, Reason.PREEMPTED)
_FORGIVEN_AFTER = timedelta(minutes=10)


def open_service(job: Job, spec: JobSpec, author: str) -> None:
    revision = add_revision(job, author)
    service = Service.objects.create(job=job, revision=revision, wanted=spec.service_or_default.replicas.min)
    add_replicas(service, revision, service.wanted)


def add_revision(job: Job, author: str) -> Revision:
    """Of what the job's columns now say."""
    number = job.revisions.aggregate(last=Max("number", default=0))["last"] + 1
    return job.revisions.create(
        number=number, spec=job.spec, needs=job.needs, image=job.image, upload=job.upload, author=author
    )


def add_replicas(service: Service, revision: Revision, count: int) -> None:
    numbers = range(service.replicas_made + 1, service.replicas_made + count + 1)
    until = end_of(service.job)
    tasks = Task.objects.bulk_create(Task(job=service.job, index=n, revision=revision, until=until) for n in numbers)
    Replica.objects.bulk_create(Replica(task=task) for task in tasks)
    service.replicas_made += count
    service.save(update_fields=["replicas_made"])


def end_of(job: Job) -> datetime | None:
    """A service's time limit is for all its replicas together, from the first one's start."""
    return None if job.open_ended or not job.started_at else job.started_at + timedelta(seconds=job.time_limit_s)


def note_running(task: Task) -> None:
    Replica.objects.filter(task=task).update(running_since=timezone.now())


def settle_replica(attempt: Attempt) -> None:
    """Its task ends with its attempt, and the next tick makes another if one is wanted."""
    job, task, reason, message = attempt.job, attempt.task, attempt.reason, attempt.message
    if reason == Reason.COMPLETED:
        message = "The program exited with code 0, but a service must keep running, in the foreground."
    at_fault = reason in _FAULTS and not task.replica.draining_since
    if at_fault:
        _count_failure(attempt, message)
    if at_fault or reason in _MISHAPS:
        add_event(job, reason, f"Replica {task.index} ended. {message}")
    task.exit_code = attempt.exit_code
    planned = task.state == State.STOPPING and not at_fault and reason not in _MISHAPS
    state = State.CANCELLED if planned else State.FAILED
    move_task(job, task, to=state, reason=reason, message=message, at=attempt.ended_at)


def _count_failure(attempt: Attempt, message: str) -> None:
    now, revision, ready_at = timezone.now(), attempt.task.revision, attempt.task.replica.ready_at
    assert revision is not None
    if revision.failed_at and (ready_at and now - max(ready_at, revision.failed_at) > _FORGIVEN_AFTER):
        revision.failures = 1
    elif not revision.failed_at or attempt.started_at >= revision.failed_at:
        revision.failures += 1  # Replicas that started together and fail together are one failure.
    revision.failed_at, revision.failure = now, message
    revision.save(update_fields=["failures", "failed_at", "failure"])
