"""Ordering a notebook that goes on where an earlier one stopped."""

import os

from django.conf import settings

from marketplace.orders import check_order, place_order
from projects.actor import Actor
from projects.errors import Invalid
from scheduler.gateway.notebook_files import pack_files
from scheduler.gateway.queries import is_notebook
from scheduler.jobs.dependencies import without_conditions
from scheduler.jobs.expiry import require_outputs
from scheduler.jobs.models import Job
from scheduler.jobs.uploads import hold_upload, store_upload


def reopen_notebook(*, actor: Actor, job: Job) -> tuple[Job, int]:
    """The new notebook, and how many of the old one's files were too large to take along."""
    if not (is_notebook(job) and job.has_ended):
        raise Invalid(f"Job {job.pk} is not a notebook that has ended.")
    require_outputs(job)
    if job.upload:
        hold_upload(job.upload)
    document = without_conditions(job.spec)
    check_order(actor=actor, document=document, project=job.project.slug)
    # Packing adds a little to files that do not shrink.
    packed, left_out = pack_files(job, max_bytes=int(settings.GPUYARD_MAX_UPLOAD_BYTES * 0.95))
    with packed:
        upload = store_upload(actor=actor, project=job.project, stream=packed, size=os.fstat(packed.fileno()).st_size)
    return place_order(actor=actor, document=document, project=job.project.slug, upload=str(upload.pk)), left_out
