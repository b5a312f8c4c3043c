from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.db.models import Count, Prefetch, QuerySet

from projects.access import allowed_projects
from projects.actor import SYSTEM, Actor
from projects.errors import Invalid, NotFound
from projects.models import User
from scheduler.jobs.expiry import JobDeleted
from scheduler.jobs.models import Attempt, Claim, Job, Member, Task
from scheduler.jobs.remains import DeletedJob
from scheduler.jobs.spec import Resources


def visible_jobs(actor: Actor) -> QuerySet[Job]:
    jobs = Job.objects.select_related("project", "owner", "queue").order_by("-id")
    if actor.job_id is not None:
        return jobs.filter(pk=actor.job_id)
    return jobs if actor.is_operator else jobs.filter(project__in=allowed_projects(actor))


def listed_jobs(actor: Actor) -> QuerySet[Job]:
    """`visible_jobs` for a list. Told the projects, the planner does not read all jobs in search of a newcomer's."""
    if actor.is_operator or actor.job_id is not None:
        return visible_jobs(actor)
    return visible_jobs(SYSTEM).filter(project__in=list(allowed_projects(actor).values_list("id", flat=True)))


def owned_by(jobs: QuerySet[Job], **user: str) -> QuerySet[Job]:
    """Likewise by id, as one user may have most of the jobs and another none."""
    return jobs.filter(owner__in=list(User.objects.filter(**user).values_list("id", flat=True)))


def task_counts_of(jobs: Iterable[Job]) -> dict[int, dict[str, int]]:
    """Each array's tasks by state, in one query."""
    tasks = Task.objects.filter(job__in=[job.pk for job in jobs if job.task_count != 1]).order_by()
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for job_id, state, count in tasks.values_list("job", "state").annotate(Count("id")):
        counts[job_id][state] = count
    return counts


def get_job(actor: Actor, job_id: int) -> Job:
    if job := visible_jobs(actor).filter(pk=job_id).first():
        return job
    deleted = DeletedJob.objects.filter(pk=job_id)
    if remains := (deleted if actor.is_operator else deleted.filter(project__in=allowed_projects(actor))).first():
        raise JobDeleted(remains)
    raise NotFound(f"There is no job {job_id} in your projects.")


def require_rank(job: Job, rank: int | None) -> None:
    if rank is not None and rank >= (nodes := resources_of(job)["nodes"]):
        ranks = f"the ranks 0 to {nodes - 1}" if nodes > 1 else "only rank 0"
        raise Invalid(f"Job {job.pk} has {ranks}, one for each node.", field="rank")


def with_members(attempts: QuerySet[Attempt]) -> QuerySet[Attempt]:
    """Each attempt with its members, their nodes and their GPUs, in a fixed number of queries."""
    members = Member.objects.select_related("node").defer("unfinished_lines")
    return attempts.prefetch_related(
        Prefetch("members", members), Prefetch("members__claims", Claim.objects.select_related("device"))
    )


def with_places(attempts: QuerySet[Attempt]) -> QuerySet[Attempt]:
    """As `with_members`, with only the names of nodes and GPUs. A node's whole row holds its links and readings."""
    members = Member.objects.select_related("node").only("attempt", "rank", "exit_code", "node__name")
    claims = Claim.objects.select_related("device").only("member", "device__uuid")
    return attempts.prefetch_related(Prefetch("members", members), Prefetch("members__claims", claims))


def resources_of(job: Job) -> dict[str, Any]:
    return asked_resources(job.spec.get("resources", {}))


def asked_resources(resources: dict[str, Any]) -> dict[str, Any]:
    """A job file's `resources` in numbers. None for CPUs or memory is the default."""
    asked = Resources.model_validate(resources)
    return {
        "nodes": asked.nodes,
        "gpus": int(asked.gpus) if asked.gpus == int(asked.gpus) else asked.gpus,
        "gpu_models": asked.gpu_models,
        "mig": asked.mig,
        "cpus": asked.cpus,
        "memory_mib": asked.memory,
    }
