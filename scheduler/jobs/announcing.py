"""Tells webhooks, and a job's owner, what has become of it."""

from functools import partial
from typing import Any

from django.conf import settings

from projects.events import publish
from projects.notices.audience import choices_of
from projects.notices.models import JobNotices
from projects.notices.services import notify
from scheduler.jobs.models import Job
from scheduler.jobs.states import Reason, State

_EVENTS = {
    State.QUEUED.value: "job.requeued",
    State.RUNNING.value: "job.started",
    State.SUCCEEDED.value: "job.succeeded",
    State.FAILED.value: "job.failed",
    State.CANCELLED.value: "job.cancelled",
}


def announce_submission(job: Job) -> None:
    publish("job.submitted", partial(_facts, job), project=job.project_id)


def announce_move(job: Job) -> None:
    if job.state in _EVENTS and not _is_lull(job):
        publish(_EVENTS[job.state], partial(_facts, job), project=job.project_id)
    went_wrong = job.state == State.FAILED or (job.has_ended and job.reason == Reason.DEPENDENCY_FAILED)
    if went_wrong or job.state == State.SUCCEEDED:
        wish = choices_of(job.owner_id).jobs
        if wish == JobNotices.ENDED or (went_wrong and wish == JobNotices.FAILED):
            outcome = "was cancelled" if job.state == State.CANCELLED else job.state
            notify([job.owner], f"Job {job.pk} {outcome}: {job.name}", job.message, f"/jobs/{job.pk}/")


def _is_lull(job: Job) -> bool:
    """An array is queued and runs again whenever its tasks have all ended before the next ones start."""
    if job.task_count == 1 or job.has_ended:
        return False
    return job.state == State.QUEUED or job.events.filter(state=State.RUNNING)[:2].count() > 1


def _facts(job: Job) -> dict[str, Any]:
    # Metering adds to the cost in the database, and not on this copy of the row.
    stored = Job.objects.values_list("project__slug", "owner__username", "cost").get(pk=job.pk)
    project, owner, cost = stored
    return {
        "id": job.pk,
        "name": job.name,
        "project": project,
        "owner": owner,
        "scenario": job.spec.get("scenario", "batch"),
        "simulated": job.simulated,
        "state": job.state,
        "reason": job.reason,
        "message": job.message,
        "exit_code": job.exit_code,
        "cost": f"{cost.normalize():f}",
        "currency": settings.GPUYARD_CURRENCY,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "url": f"{settings.GPUYARD_PUBLIC_URL}/jobs/{job.pk}/",
    }
