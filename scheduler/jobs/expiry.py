"""How long an ended job and its files are kept, and what a reader is told when they have gone."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from projects.errors import NotFound
from scheduler.jobs.models import Job
from scheduler.jobs.remains import DeletedJob


class Part(StrEnum):
    LOG = "log"
    OUTPUTS = "outputs"
    UPLOAD = "upload"
    JOB = "job"


class Expiry(NamedTuple):
    kept_days: int | None  # after the job's end; None is for ever
    expires_at: datetime | None  # at the earliest, since a later job may still need it
    expired_at: datetime | None

    @property
    def is_due(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class Expired(NotFound):
    code = "expired"
    status = 410


class JobDeleted(Expired):
    code = "job_deleted"

    def __init__(self, remains: DeletedJob) -> None:
        self.remains = remains
        super().__init__(
            f"Job {remains.pk} ended on {_day(remains.ended_at)}, and was deleted on {_day(remains.deleted_at)} "
            "under this pool's retention policy. Its charges and audit records remain."
        )


def periods(days: Mapping[str, int] | None = None) -> dict[Part, int]:
    """Days, for each part that expires. No part outlasts its job."""
    days = settings.GPUYARD_KEEP_DAYS if days is None else days
    limits = {part: [it for it in (days.get(part), days.get(Part.JOB)) if it] for part in Part}
    return {part: min(own) for part, own in limits.items() if own}


def expiries_of(job: Job) -> dict[str, Expiry]:
    kept = periods()

    def expiry(part: Part, expired_at: datetime | None = None, *, exists: bool = True) -> Expiry:
        days = kept.get(part)
        expires_at = job.ended_at + timedelta(days=days) if job.ended_at and days else None
        return Expiry(days, expires_at if exists and not expired_at else None, expired_at)

    return {
        "log": expiry(Part.LOG, job.log_expired_at),
        "outputs": expiry(Part.OUTPUTS, job.outputs_expired_at),
        "upload": expiry(Part.UPLOAD, job.upload_expired_at, exists=job.upload_id is not None),
        "job": expiry(Part.JOB),
    }


def log_notice(expired_at: datetime) -> str:
    return f"This log expired on {_day(expired_at)}, under the pool's retention policy."


def require_outputs(job: Job) -> None:
    if job.outputs_expired_at:
        raise Expired(
            f"The outputs of job {job.pk} expired on {_day(job.outputs_expired_at)}, under the pool's retention policy."
        )


def _day(moment: datetime) -> str:
    return timezone.localdate(moment).isoformat()
