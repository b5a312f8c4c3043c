"""What follows when the scheduler finds no room for a replica."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from projects.sql.reads import prepared
from scheduler import nudges
from scheduler.core.types import Booking, Maintenance, Snapshot, Wait
from scheduler.jobs.models import Task
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import State
from scheduler.serving.replicas import end_of
from scheduler.serving.survey import settings_of, time_to_move

_SLACK_S = 30


def record_replica_waits(waits: Mapping[int, Wait], snapshot: Snapshot, now: datetime) -> None:
    for task in _waiting_replicas() if waits else ():
        if (wait := waits.get(task.pk)) is None:
            continue
        changes: dict[str, object] = {"reason": wait.code, "message": f"{wait.message[:1].upper()}{wait.message[1:]}."}
        if (until := _until(task, wait, snapshot, now)) != task.until:
            changes = {"until": until}  # It may fit now, so no other replica should make room for it yet.
        if any(getattr(task, name) != value for name, value in changes.items()):
            with transaction.atomic():
                lock_jobs([task.job_id])
                Task.objects.filter(pk=task.pk, state=State.QUEUED).update(**changes)
                nudges.ask_for_tick()


def _until(task: Task, wait: Wait, snapshot: Snapshot, now: datetime) -> datetime | None:
    """An endless replica reaches into every booking and maintenance window, however far off, and could not restart.

    So one that a window keeps out asks again, to run only until the last window, then until the one before, and so on.
    """
    assert task.revision is not None
    longest = end_of(task.job)
    shortest = now + 2 * time_to_move(settings_of(task.revision.spec))
    current = task.until if task.until and task.until > shortest else longest
    windows: list[Booking | Maintenance] = [it for it in snapshot.bookings if it.project != task.job.project.slug]
    windows += snapshot.maintenance
    ends = [datetime.fromtimestamp(int(it.start_s - settings.GPUYARD_GRACE_S) - _SLACK_S, UTC) for it in windows]
    if current not in ends:  # Its window has been called off.
        current = longest
    if wait.code in ("maintenance", "booked") or any(window.end_s == wait.start_s for window in windows):
        limit = current or (None if task.job.open_ended else now + timedelta(seconds=task.job.time_limit_s))
        return max((end for end in ends if end > shortest and (limit is None or end < limit)), default=current)
    return current


@prepared
def _waiting_replicas() -> QuerySet[Task]:
    waiting = Task.objects.filter(state=State.QUEUED, job__is_service=True, job__ended_at=None)
    return waiting.select_related("job__project", "revision")
