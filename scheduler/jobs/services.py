import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from django.db import transaction

from projects import changes
from projects.access import Right, may, require, require_user
from projects.actor import Actor
from projects.audit import record, signed_record
from projects.errors import Forbidden
from projects.models import Project
from projects.sql.writes import insert, insert_together, unsaved
from scheduler import nudges
from scheduler.errors import AlreadyEnded
from scheduler.jobs.announcing import announce_submission
from scheduler.jobs.dependencies import links_of, waiting_message
from scheduler.jobs.models import Job, JobEvent, JobLog, Queue, Task, UnlearnedJob, Upload
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.resources import things_used
from scheduler.jobs.spec import JobSpec
from scheduler.jobs.states import Reason, State
from scheduler.jobs.stopping import stop_job
from scheduler.jobs.turns import log_turn
from scheduler.jobs.units import MAX_DURATION_S
from scheduler.jobs.uploads import hold_upload
from scheduler.serving.replicas import open_service


@dataclass(frozen=True, slots=True)
class Submission:
    """A job file whose names have all been looked up."""

    spec: JobSpec
    project: Project
    queue: Queue
    needs: str
    upload: Upload | None = None
    after: Sequence[Job] = ()
    ceiling: Decimal | None = None
    first_hour: Decimal = Decimal(0)  # what it needs of a hard budget, if it has no ceiling


@transaction.atomic
def submit_job(*, actor: Actor, submission: Submission) -> Job:
    spec, project = submission.spec, submission.project
    require(actor, Right.SUBMIT, project)
    if submission.upload:
        hold_upload(submission.upload)
    indexes: Sequence[int | None] = spec.array.indexes if spec.array else [None]
    links = links_of(dict(spec), {job.pk: job.state for job in submission.after})
    held = not all(link.is_met for link in links)
    job = Job(
        name=spec.name or _name_for(spec),
        project=project,
        owner=require_user(actor),
        queue=submission.queue,
        upload=submission.upload,
        spec=spec.standard(),
        needs=submission.needs,
        image=spec.image or project.image,
        simulated=spec.simulate is not None,
        preemptible=spec.preemptible or submission.queue.preemptible,
        time_limit_s=math.ceil(
            spec.time_limit or (MAX_DURATION_S if spec.serves else submission.queue.default_time_limit_s)
        ),
        is_service=spec.serves,
        open_ended=spec.serves and spec.time_limit is None,
        retries=spec.retries,
        max_cost=spec.max_cost,
        ceiling=submission.ceiling,
        task_count=len(indexes),
        max_parallel=spec.array.max_parallel if spec.array else None,
        held=held,
        reason=Reason.DEPENDENCY if held else Reason.SUBMITTED,
        message=waiting_message(links) if held else "Waits for the scheduler's next pass.",
    )
    insert(job)
    if submission.after:
        job.after.set(submission.after)
    if job.is_service:
        open_service(job, spec, actor.name)
    message = f"Submitted by {actor.name}."
    asked = {"resources": job.spec.get("resources", {}), **things_used(job)}
    insert_together(
        [] if job.is_service else [unsaved(Task, job_id=job.pk, index=index) for index in indexes],
        [unsaved(JobLog, job_id=job.pk)],
        [unsaved(UnlearnedJob, job_id=job.pk)],
        [unsaved(JobEvent, job_id=job.pk, state=job.state, reason=Reason.SUBMITTED, message=message)],
        [signed_record(actor, "job.submitted", job, project.pk, asked)],
    )
    log_turn(job, job.state, job.reason, f"Submitted by {actor.name} to {project.slug}.")
    announce_submission(job)
    changes.announce(changes.project_topic(project.pk))
    nudges.ask_for_tick()
    return job


def may_cancel(actor: Actor, job: Job) -> bool:
    """Members cancel their own jobs, and managers any job of the project."""
    is_owner = actor.user is not None and actor.user.pk == job.owner_id
    return may(actor, Right.SUBMIT if is_owner else Right.MANAGE, job.project)


def require_control(actor: Actor, job: Job, *, to: str) -> None:
    """Whoever may cancel a job may also change it and enter it. `to` ends the refusal."""
    if not may_cancel(actor, job):
        raise Forbidden(f"Only the member who submitted it, or a manager of {job.project}, can {to}.")


@transaction.atomic
def cancel_job(*, actor: Actor, job: Job) -> Job:
    require_control(actor, job, to="cancel this job")
    locked = lock_jobs([job.pk])[job.pk]
    if locked.reason == Reason.CANCELLED or locked.state == State.CANCELLED:
        return locked
    if locked.has_ended:
        raise AlreadyEnded(f"Job {job.pk} has already {locked.state}, so there is nothing to cancel.")
    stop_job(locked, Reason.CANCELLED, f"Cancelled by {actor.name}.")
    record(actor, "job.cancelled", target=job, project=job.project)
    return locked


def _name_for(spec: JobSpec) -> str:
    command = shlex.join(spec.command) if isinstance(spec.command, list) else spec.command
    text = " ".join((command or (spec.scenario == "notebook" and "notebook") or spec.image or "simulation").split())
    text = "".join(character for character in text if character.isprintable())
    return text if len(text) <= 60 else text[:57] + "..."
