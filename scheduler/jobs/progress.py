"""What a running job says of itself."""

from typing import Any

from django.utils import timezone

from projects.actor import Actor
from projects.errors import Forbidden
from scheduler import nudges
from scheduler.jobs.models import Attempt, Job

_EARLIER_CHECKPOINTS = 99


def report_progress(*, actor: Actor, job: Job, done: float, total: float | None, message: str) -> None:
    progress = {
        "done": done,
        "total": total,
        "message": message,
        "at": timezone.localtime().isoformat().replace("+00:00", "Z"),
    }
    _note(actor, job, progress=progress)


def report_checkpoint(*, actor: Actor, job: Job) -> None:
    known = Attempt.objects.filter(pk=actor.attempt_id or 0).values_list("earlier_checkpoints", "checkpoint_at").first()
    earlier = [*known[0], known[1].timestamp()][-_EARLIER_CHECKPOINTS:] if known and known[1] else []
    _note(actor, job, checkpoint_at=timezone.now(), earlier_checkpoints=earlier)


def _note(actor: Actor, job: Job, **fields: Any) -> None:
    if actor.attempt_id is None:
        raise Forbidden("Only the job itself reports this, with the token in its GPUYARD_TOKEN.")
    # Nothing else writes these fields, so the job's lock is not needed.
    Attempt.objects.filter(pk=actor.attempt_id, job=job, ended_at=None).update(**fields)
    nudges.announce_job(job.pk)
