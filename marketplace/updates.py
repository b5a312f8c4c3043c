"""A new job file for a running service. It is checked as any order is."""

from typing import Any

from marketplace.orders import check_order
from projects.actor import Actor
from scheduler.jobs.models import Job
from scheduler.jobs.services import Submission
from scheduler.serving.services import require_change, require_same_service, update_service


def order_update(*, actor: Actor, job: Job, document: Any, upload: str = "") -> None:
    submission = check_update(actor=actor, job=job, document=document, upload=upload)
    update_service(actor=actor, job=job, submission=submission)


def check_update(*, actor: Actor, job: Job, document: Any, upload: str = "") -> Submission:
    require_change(actor, job)
    if isinstance(document, dict):
        kept = {"queue": job.queue.name, "time_limit": job.spec.get("time_limit")}
        document = document | {key: value for key, value in kept.items() if document.get(key) is None}
    submission = check_order(actor=actor, document=document, project=job.project.slug, upload=upload)
    require_same_service(job, submission)
    return submission
