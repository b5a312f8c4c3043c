"""Which old jobs must stay, with their files, because something newer builds on them."""

from collections.abc import Collection, Iterator
from datetime import datetime

from django.db.models import BigIntegerField, Q
from django.db.models.functions import Coalesce

from marketplace.catalogue.models import JobTemplate
from scheduler.idle.models import IdleWatch, Resumption
from scheduler.jobs.dependencies import CONDITIONS, earlier_ids
from scheduler.jobs.models import Job, UnlearnedAttempt, UnlearnedJob


def is_recent(cutoff: datetime, job: str = "") -> Q:
    """It has not ended, or ended too lately to expire. `job` is the path to it, such as "task__job__"."""
    return Q(**{f"{job}ended_at": None}) | Q(**{f"{job}ended_at__gte": cutoff})


def needed_among(job_ids: Collection[int], cutoff: datetime) -> set[int]:
    """An array and its retries show as one, so they stay while any of them must."""
    with_first = Job.objects.annotate(first=Coalesce("retry_of", "id", output_field=BigIntegerField()))
    firsts = set(with_first.filter(pk__in=job_ids).values_list("first", flat=True))
    first_of = dict(with_first.filter(Q(pk__in=firsts) | Q(retry_of__in=firsts)).values_list("id", "first"))
    held = {first_of[job_id] for job_id in _held(list(first_of), cutoff) if job_id in first_of}
    return {job_id for job_id in job_ids if first_of.get(job_id) in held}


def _held(ids: list[int], cutoff: datetime) -> Iterator[int]:
    links, heirs = Job.after.through.objects, Resumption.objects
    yield from Job.objects.filter(is_recent(cutoff), pk__in=ids).values_list("id", flat=True)
    yield from links.filter(is_recent(cutoff, "from_job__"), to_job__in=ids).values_list("to_job", flat=True)
    yield from heirs.filter(is_recent(cutoff, "task__job__"), stopped__job__in=ids).values_list(
        "stopped__job", flat=True
    )
    for document in JobTemplate.objects.filter(job__has_any_keys=list(CONDITIONS)).values_list("job", flat=True):
        yield from (job_id for _, job_id in earlier_ids(document))
    # Fair share, run-time predictions and the hours won back have yet to count these.
    yield from UnlearnedJob.objects.filter(job__in=ids).values_list("job", flat=True)
    yield from UnlearnedAttempt.objects.filter(attempt__job__in=ids).values_list("attempt__job", flat=True)
    stops = IdleWatch.objects.filter(job__in=ids, settled=False, stopped_at__isnull=False)
    yield from stops.values_list("job", flat=True)
