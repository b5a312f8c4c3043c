"""A service may run for years, so only its recent past is kept. Its charges and audit records stay."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from scheduler.jobs.models import Job
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import ENDED
from scheduler.serving.models import Service

KEPT_REPLICAS = 100
KEPT_EVENTS = 1000
KEPT_REVISIONS = 20
# Whatever learns from an attempt or bills for it has done so by then.
_SETTLED_AFTER = timedelta(hours=1)


def tidy_services() -> None:
    for job_id in list(Job.objects.filter(is_service=True, ended_at=None).values_list("id", flat=True)):
        with transaction.atomic():
            _tidy(lock_jobs([job_id])[job_id])


def _tidy(job: Job) -> None:
    ended = job.tasks.filter(state__in=ENDED).order_by("-id")
    old = job.tasks.filter(pk__in=ended.values("pk")[KEPT_REPLICAS:])
    old.exclude(attempts__ended_at__gt=timezone.now() - _SETTLED_AFTER).delete()
    job.events.filter(pk__in=job.events.order_by("-id").values("pk")[KEPT_EVENTS:]).delete()

    served = job.revisions.exclude(rolled_out_at=None).order_by("-rolled_out_at")
    needed = [Service.objects.get(job=job).revision_id, *served.values_list("pk", flat=True)[:2]]
    older = job.revisions.filter(pk__in=job.revisions.values("pk")[KEPT_REVISIONS:])
    older.filter(tasks=None).exclude(pk__in=needed).delete()
