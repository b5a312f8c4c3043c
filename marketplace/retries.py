"""Running an array's failed tasks again. They make a new job, since an ended job's state and cost are final."""

from typing import Any

from django.db import transaction

from marketplace.orders import place_order
from projects.access import Right, require
from projects.actor import Actor
from projects.audit import record
from projects.errors import Refusal
from scheduler.jobs.arrays import family_of, is_array, latest_tasks
from scheduler.jobs.dependencies import without_conditions
from scheduler.jobs.frames import as_ranges, frames_of_task
from scheduler.jobs.models import Job
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.states import State


class NothingToRetry(Refusal):
    code = "nothing_to_retry"


@transaction.atomic
def retry_failed(*, actor: Actor, job: Job) -> Job:
    require(actor, Right.SUBMIT, job.project)
    if not is_array(job):
        raise NothingToRetry(f"Job {job.pk} is not an array or a render. Run it again instead.")
    # The lock makes a second click find the tasks taken.
    (first,) = lock_jobs([job.retry_of_id or job.pk]).values()
    failed = [index or 0 for index in latest_tasks(first).filter(state=State.FAILED).values_list("index", flat=True)]
    if not failed:
        newest = family_of(first).latest("id")
        already = f" Job {newest.pk} has retried them." if newest != first else ""
        raise NothingToRetry(f"Job {job.pk} has no failed task.{already}")
    document = _only(first, failed)
    retry = place_order(actor=actor, document=document, project=first.project.slug, upload=str(first.upload_id or ""))
    retry.retry_of = first
    retry.save(update_fields=["retry_of"])
    record(actor, "job.retried", target=first, project=first.project, tasks=len(failed), retry=retry.pk)
    return retry


def _only(job: Job, indexes: list[int]) -> dict[str, Any]:
    spec = parse_spec(job.spec)
    document = without_conditions(job.spec) | {"name": job.name}
    at_once = f"%{job.max_parallel}" if job.max_parallel else ""
    if not spec.frames:
        return document | {"array": as_ranges(indexes) + at_once}
    frames = (frame for index in indexes for frame in frames_of_task(spec.frames, spec.frames_per_task, index))
    return document | {"frames": as_ranges(frames) + at_once}
