"""Going on from the checkpoint of a job that was stopped as idle. An ended job is final, so this makes a new one."""

from django.db import transaction
from django.db.models import QuerySet

from marketplace.orders import place_order
from marketplace.retries import retry_failed
from projects.access import Right, require
from projects.actor import Actor
from projects.audit import record
from projects.errors import Refusal
from scheduler.idle.models import Resumption
from scheduler.idle.queries import checkpoint_folder, resumed_as
from scheduler.jobs.arrays import is_array, latest_tasks
from scheduler.jobs.dependencies import without_conditions
from scheduler.jobs.models import Job, Task
from scheduler.jobs.moves import add_event, lock_jobs
from scheduler.jobs.states import Reason, State


class NothingToResume(Refusal):
    code = "nothing_to_resume"


@transaction.atomic
def resume_job(*, actor: Actor, job: Job) -> Job:
    """An array runs all its failed tasks again, each from its checkpoint."""
    require(actor, Right.SUBMIT, job.project)
    job = lock_jobs([job.pk, job.retry_of_id or job.pk])[job.pk]  # A second click then finds it resumed.
    if not job.tasks.filter(state=State.FAILED, reason=Reason.GPUS_IDLE).exists():
        raise NothingToResume(f"Job {job.pk} has not been stopped for idle GPUs, or is still saving its checkpoint.")
    if is_array(job):
        stopped = _by_index(latest_tasks(job).filter(state=State.FAILED))
        new = retry_failed(actor=actor, job=job)
    elif earlier := resumed_as(job):
        raise NothingToResume(f"Job {job.pk} has been resumed as job {earlier}.")
    else:
        stopped = _by_index(job.tasks.all())
        document = without_conditions(job.spec) | {"name": job.name}
        new = place_order(actor=actor, document=document, project=job.project.slug, upload=str(job.upload_id or ""))
    if "frames" not in job.spec:  # A render's retry cuts its frames into tasks anew.
        _hand_over(stopped, list(new.tasks.all()))
        add_event(new, Reason.SUBMITTED, f"It goes on from the checkpoint of job {job.pk}.")
    add_event(job, job.reason, f"{actor.name} resumed it as job {new.pk}.")
    record(actor, "job.resumed", target=job, project=job.project, resumed_as=new.pk)
    return new


def _by_index(tasks: QuerySet[Task]) -> dict[int | None, Task]:
    return {task.index: task for task in tasks.select_related("resumption")}


def _hand_over(stopped: dict[int | None, Task], tasks: list[Task]) -> None:
    """An agent seeds an attempt's folder from the one numbered before it, so the numbers go on too."""
    for task in tasks:
        old = stopped[task.index]
        task.attempt_count, task.checkpoint_storage_id = old.attempt_count, old.checkpoint_storage_id
    Task.objects.bulk_update(tasks, ["attempt_count", "checkpoint_storage"], batch_size=500)
    links = (
        Resumption(task=it, stopped=stopped[it.index], folder=checkpoint_folder(stopped[it.index])) for it in tasks
    )
    Resumption.objects.bulk_create(links, batch_size=2000)
