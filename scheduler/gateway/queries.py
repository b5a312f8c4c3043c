from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet, Sum
from django.utils import timezone

from agents.protocol import Phase
from scheduler.gateway.models import Endpoint
from scheduler.jobs.models import Job
from scheduler.jobs.states import State

_FRESH = timedelta(seconds=30)


def serves(job: Job) -> bool:
    return not job.simulated and ("port" in job.spec or job.spec.get("scenario") in ("inference", "notebook"))


def is_notebook(job: Job) -> bool:
    return job.spec.get("scenario") == "notebook" and not job.simulated


def job_url(job: Job) -> str | None:
    """Where programs reach the job with a token. It stays the same through restarts and updates."""
    if settings.GPUYARD_GATEWAY_URL and serves(job):
        return f"{settings.GPUYARD_GATEWAY_URL}/jobs/{job.pk}/"
    return None


def live_endpoints() -> QuerySet[Endpoint]:
    return Endpoint.objects.filter(member__released=False, member__phase=Phase.RUNNING, member__exited_at=None)


def wanted_endpoints() -> QuerySet[Endpoint]:
    """Those that should get requests."""
    return live_endpoints().filter(
        listening=True, ready=True, draining=False, member__attempt__task__state=State.RUNNING
    )


def job_load(job: Job) -> float | None:
    """The mean number of requests in flight over all its members, or None if none has reported of late."""
    fresh = live_endpoints().filter(job=job, reported_at__gt=timezone.now() - _FRESH)
    return fresh.aggregate(total=Sum("load"))["total"]
