"""How far a job has got towards its limits of time and money."""

from collections.abc import Sequence
from typing import Any

from django.utils import timezone

from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.states import State

_NEARLY = 0.9


def figures_of(job: Job, attempts: Sequence[Attempt]) -> dict[str, Any]:
    now = timezone.now()
    limit = min(filter(None, (job.max_cost, job.ceiling)), default=None)
    figures: dict[str, Any] = {"spend": _gauge(job, float(job.cost / limit)) if limit else None}
    if job.started_at and job.state != State.QUEUED:
        if not job.has_ended:
            figures["running_s"] = int((now - job.started_at).total_seconds())
        if attempts and job.task_count == 1 and not job.is_service:
            latest = attempts[0]
            allowed_s = max((latest.deadline - latest.started_at).total_seconds(), 1)
            figures["time"] = _gauge(job, ((latest.ended_at or now) - latest.started_at).total_seconds() / allowed_s)
    return figures


def _gauge(job: Job, share: float) -> dict[str, Any]:
    return {"share": min(max(share, 0), 1), "is_tight": share >= _NEARLY and job.state != State.SUCCEEDED}
