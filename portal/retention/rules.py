"""For each thing that expires: which are old enough, which of those must stay, how large they are, and how they go."""

from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, Exists, F, OuterRef, QuerySet, Sum, Value
from django.db.models.expressions import RawSQL
from django.utils import timezone

from marketplace.catalogue.models import JobTemplate
from marketplace.quoting.models import JobForecast
from portal.retention.needs import is_recent, needed_among
from scheduler.jobs.discarding import discard, discard_folders
from scheduler.jobs.expiry import Part
from scheduler.jobs.models import Attempt, Job, JobLog, LogChunk, Member, Output, Task, Upload
from scheduler.jobs.remains import DeletedJob
from scheduler.jobs.states import Reason, State
from scheduler.serving.models import Revision
from scheduler.telemetry.models import MemberSample


class Item(NamedTuple):
    id: Any
    project_id: int
    rows: int  # roughly how many its deletion takes
    size: int


class Rule(NamedTuple):
    old: Callable[[datetime], QuerySet[Any]]
    needed: Callable[[Collection[Any], datetime], set[Any]]
    # Gives an `Item`'s values for each.
    weigh: Callable[[Collection[Any]], QuerySet[Any, Any]]
    delete: Callable[[Collection[Any]], None]


def _old_jobs(cutoff: datetime) -> QuerySet[Job]:
    return Job.objects.filter(ended_at__lt=cutoff)


def _old_logs(cutoff: datetime) -> QuerySet[Job]:
    return _old_jobs(cutoff).filter(Exists(LogChunk.objects.filter(job=OuterRef("pk"))))


def _weigh_logs(job_ids: Collection[int]) -> QuerySet[Any, Any]:
    chunks = LogChunk.objects.filter(job__in=job_ids).values("job").annotate(rows=Count("id"))
    return chunks.values_list("job", "job__project", "rows", "job__log__size")


def _delete_logs(job_ids: Collection[int]) -> None:
    # First, since it waits for whoever is moving one of these logs to files, whose names are read next.
    JobLog.objects.filter(job__in=job_ids).update(dropped=F("last_seq"), size=0, capped=False, archived=True)
    _delete_with_files(LogChunk.objects.filter(job__in=job_ids))
    # A failure quotes the log. This is done in SQL, which needs no key.
    without_lines = RawSQL("jsonb_set(failure, '{last_lines}', '[]')", [])
    Attempt.objects.filter(job__in=job_ids, failure__has_key="last_lines").update(failure=without_lines)
    Job.objects.filter(pk__in=job_ids).update(log_expired_at=timezone.now())


def _old_outputs(cutoff: datetime) -> QuerySet[Job]:
    return _old_jobs(cutoff).filter(Exists(Output.objects.filter(job=OuterRef("pk"))))


def _weigh_outputs(job_ids: Collection[int]) -> QuerySet[Any, Any]:
    outputs = Output.objects.filter(job__in=job_ids).order_by()
    return outputs.values_list("job", "job__project").annotate(Count("id"), Sum("size"))


def _delete_outputs(job_ids: Collection[int]) -> None:
    _delete_with_files(Output.objects.filter(job__in=job_ids))
    Job.objects.filter(pk__in=job_ids).update(outputs_expired_at=timezone.now())


def _old_uploads(cutoff: datetime) -> QuerySet[Upload]:
    recent = Job.objects.filter(is_recent(cutoff), upload=OuterRef("pk"))
    return Upload.objects.filter(~Exists(recent), created_at__lt=cutoff).exclude(file="")


def _needed_uploads(upload_ids: Collection[Any], cutoff: datetime) -> set[Any]:
    uses = {
        *Job.objects.filter(upload__in=upload_ids).values_list("upload", "id"),
        *Revision.objects.filter(upload__in=upload_ids).values_list("upload", "job"),
    }
    job_ids = {job_id for _, job_id in uses}
    # The pool stopped these, and has promised that they can be resumed.
    stopped = Task.objects.filter(job__in=job_ids, state=State.FAILED, reason=Reason.GPUS_IDLE, resumed_by=None)
    needed = needed_among(job_ids, cutoff) | set(stopped.values_list("job", flat=True))
    of_templates = JobTemplate.objects.filter(upload__in=upload_ids).values_list("upload", flat=True)
    return {upload_id for upload_id, job_id in uses if job_id in needed} | set(of_templates)


def _weigh_uploads(upload_ids: Collection[Any]) -> QuerySet[Any, Any]:
    uploads = Upload.objects.filter(pk__in=upload_ids).annotate(rows=Count("jobs") + 1)
    return uploads.values_list("id", "project", "rows", "size")


def _delete_uploads(upload_ids: Collection[Any]) -> None:
    """The row stays with its jobs, so that running one again is refused, and does not run without its files."""
    uploads = Upload.objects.filter(pk__in=upload_ids)
    discard(uploads.values_list("file", flat=True))
    uploads.update(file="", size=0)
    # Whoever holds one of these jobs may be waiting for the upload, and will be refused anyway.
    jobs = Job.objects.filter(upload__in=upload_ids).select_for_update(skip_locked=True, no_key=True)
    Job.objects.filter(pk__in=jobs.values("pk")).update(upload_expired_at=timezone.now())


def _weigh_jobs(job_ids: Collection[int]) -> QuerySet[Any, Any]:
    jobs = Job.objects.filter(pk__in=job_ids).annotate(rows=(Count("attempts") + F("task_count")) * 5, size=Value(0))
    return jobs.values_list("id", "project", "rows", "size")


def _delete_jobs(job_ids: Collection[int]) -> None:
    jobs = Job.objects.filter(pk__in=job_ids)
    facts = jobs.values("id", "project_id", "name", "state", "cost", "ended_at")
    DeletedJob.objects.bulk_create(DeletedJob(**each) for each in facts)
    _delete_logs(job_ids)
    _delete_outputs(job_ids)
    # These two have no foreign key to take them along.
    members = list(Member.objects.filter(attempt__job__in=job_ids).values_list("id", flat=True))
    MemberSample.objects.filter(subject__in=members).delete()
    JobForecast.objects.filter(job__in=job_ids).delete()
    jobs.only("id").delete()


def _delete_with_files(rows: QuerySet[Any]) -> None:
    names = list(rows.values_list("file", flat=True))
    discard(names)
    discard_folders(names)
    rows.delete()


RULES = {
    Part.LOG: Rule(_old_logs, needed_among, _weigh_logs, _delete_logs),
    Part.OUTPUTS: Rule(_old_outputs, needed_among, _weigh_outputs, _delete_outputs),
    Part.UPLOAD: Rule(_old_uploads, _needed_uploads, _weigh_uploads, _delete_uploads),
    Part.JOB: Rule(_old_jobs, needed_among, _weigh_jobs, _delete_jobs),
}
