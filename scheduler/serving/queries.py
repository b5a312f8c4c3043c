"""A service as people and programs see it."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from projects.errors import NotFound
from scheduler.gateway.queries import job_url
from scheduler.jobs.models import Job
from scheduler.serving.models import Revision, Service
from scheduler.serving.steering import Stage
from scheduler.serving.survey import Survey, survey_of

_REVISIONS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class ShownReplica:
    number: int
    revision: int
    state: str
    detail: str
    nodes: list[str]
    load: float | None
    started_at: datetime | None


@dataclass(frozen=True, slots=True)
class ShownRevision:
    number: int
    state: str  # current, updating, halted or past
    image: str
    author: str
    created_at: datetime
    failure: str


@dataclass(frozen=True, slots=True)
class ShownService:
    id: int
    state: str
    message: str
    url: str | None
    revision: int
    rollout: str | None  # rolling or halted
    previous_revision: int | None
    min_replicas: int
    max_replicas: int
    wanted: int
    ready: int
    load: float | None
    target_load: float
    replicas: list[ShownReplica]
    revisions: list[ShownRevision]


def require_service(job: Job) -> None:
    if not job.is_service:
        raise NotFound(f"Job {job.pk} is not a service.")


def rollback_target(service: Service) -> Revision | None:
    served = Revision.objects.filter(job=service.job_id, rolled_out_at__isnull=False).exclude(pk=service.revision_id)
    return served.order_by("-rolled_out_at").first()


def show_service(job: Job) -> ShownService:
    require_service(job)
    found = survey_of(job, timezone.now())
    asked, previous = found.service.revision, rollback_target(found.service)
    # After a rollback in mid-update, the revision that is left has replicas, though it never served alone.
    is_mixed = any(replica.seen.revision != found.target.number for replica in found.replicas)
    is_rolling = (found.is_updating or is_mixed) and not found.job.has_ended
    return ShownService(
        id=job.pk,
        state=found.job.state,
        message=found.job.message,
        url=job_url(job),
        revision=asked.number,
        rollout="halted" if asked.halted else "rolling" if is_rolling else None,
        previous_revision=previous.number if previous else None,
        min_replicas=found.settings.replicas.min,
        max_replicas=found.settings.replicas.max,
        wanted=0 if found.job.has_ended else found.service.wanted,
        ready=len(found.at(Stage.READY)),
        load=found.load,
        target_load=found.settings.target_load,
        replicas=[
            ShownReplica(
                *(it.seen.number, it.seen.revision, it.seen.stage, it.detail, it.nodes, it.load),
                started_at=it.attempt.started_at if it.attempt else None,
            )
            for it in found.replicas
        ],
        revisions=[
            ShownRevision(it.number, _state_of(it, found), it.image, it.author, it.created_at, it.failure)
            for it in job.revisions.defer("spec")[:_REVISIONS_SHOWN]
        ],
    )


def _state_of(revision: Revision, found: Survey) -> str:
    if revision == (found.stable or found.target):
        return "current"
    return "halted" if revision.halted else "updating" if revision == found.target else "past"
