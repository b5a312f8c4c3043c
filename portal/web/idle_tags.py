"""The `idle` library of template tags."""

from typing import Any

from django import template
from django.http import HttpRequest
from django.utils import timezone

from portal.identity.tokens import session_actor
from projects.access import Right, may
from scheduler.idle import queries
from scheduler.jobs.arrays import latest_tasks
from scheduler.jobs.models import Job
from scheduler.jobs.services import may_cancel
from scheduler.jobs.states import Reason, State

register = template.Library()


@register.simple_tag
def idleness_of(job: Job, request: HttpRequest) -> dict[str, Any]:
    """What the job's banner says, or nothing."""
    actor = session_actor(request)
    if job.state == State.RUNNING and (
        watch := (flagged := queries.flagged(actor).filter(job=job)).order_by("-idle_s").first()
    ):
        return {
            "watch": watch,
            "tasks": flagged.count() if job.task_count > 1 or job.is_service else None,
            "outlook": queries.outlook_of(watch),
            "is_kept": watch.is_kept(timezone.now()),
            "may_keep": may_cancel(actor, job),
        }
    if job.task_count > 1:
        is_stopped = queries.stopped(actor).filter(job=job).exists()
        is_stopped = is_stopped and latest_tasks(job).filter(state=State.FAILED, reason=Reason.GPUS_IDLE).exists()
    else:
        is_stopped = job.state == State.FAILED and job.reason == Reason.GPUS_IDLE
    if not is_stopped:
        return {}
    resumed_as = queries.resumed_as(job) if job.task_count == 1 else None
    return {"stopped": True, "resumed_as": resumed_as, "may_resume": may(actor, Right.SUBMIT, job.project)}
