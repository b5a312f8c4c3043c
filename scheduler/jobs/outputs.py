"""The files that a job leaves for its user."""

import re
import uuid
from functools import partial

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Count, Sum

from projects.errors import Invalid, NotFound, TooLarge, quoted
from scheduler.jobs.expiry import require_outputs
from scheduler.jobs.models import Job, Member, Output
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.receiving import Readable, received

_MAX_PATH_BYTES = 1000


def store_output(member: Member, path: str, stream: Readable, size: int) -> None:
    """A file replaces an earlier one of the same path, so a repeated request or a later attempt adds nothing."""
    if not _is_plain(path):
        raise Invalid(f"{quoted(path)} is not a relative path of printable characters, up to {_MAX_PATH_BYTES} bytes.")
    job, task = member.attempt.job, member.attempt.task
    by_task = job.task_count > 1 or "frames" in job.spec or job.retry_of_id is not None
    path = f"task-{task.index}/" * by_task + f"rank-{member.rank}/" * (member.rank > 0) + path
    _require_room(job, path, size)
    with received(stream, size) as (file, sha256):
        name = default_storage.save(f"outputs/{job.pk // 1000}/{job.pk}/{uuid.uuid4()}", File(file))
    try:
        with transaction.atomic():
            lock_jobs([job.pk])
            _require_room(job, path, size)
            for replaced in job.outputs.filter(path=path).values_list("file", flat=True):
                transaction.on_commit(partial(default_storage.delete, replaced), robust=True)
            Output.objects.update_or_create(job=job, path=path, defaults={"file": name, "size": size, "sha256": sha256})
    except TooLarge:
        default_storage.delete(name)
        raise


def get_output(job: Job, path: str) -> Output:
    if "\0" not in path and (output := job.outputs.filter(path=path).first()):
        return output
    require_outputs(job)
    raise NotFound(f"Job {job.pk} has no output {quoted(path)}.")


def _is_plain(path: str) -> bool:
    if re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", path) or len(path.encode()) > _MAX_PATH_BYTES:
        return False
    return not {"", ".", ".."} & set(path.split("/"))


def _require_room(job: Job, path: str, size: int) -> None:
    held = job.outputs.exclude(path=path).aggregate(files=Count("id"), size=Sum("size", default=0))
    if held["files"] >= settings.GPUYARD_MAX_OUTPUT_FILES or held["size"] + size > settings.GPUYARD_MAX_OUTPUT_BYTES:
        raise TooLarge(
            f"A job's outputs have at most {settings.GPUYARD_MAX_OUTPUT_FILES:,} files and "
            f"{settings.GPUYARD_MAX_OUTPUT_BYTES // 2**20:,} MiB. Write larger results to a volume."
        )
