from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Q, QuerySet, Sum
from django.utils import timezone

from projects.access import allowed_projects
from projects.actor import Actor
from scheduler.idle import terms
from scheduler.idle.models import IdleAction, IdleWatch, Resumption
from scheduler.jobs.models import Attempt, Job, Task
from scheduler.jobs.states import State

LATELY = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class Outlook:
    stops_at: datetime | None = None
    extensions_left: int = 0
    extension_s: int = 0


@dataclass(frozen=True, slots=True)
class Savings:
    """`scheduler.idle.savings` has the method."""

    stops: int
    won_gpu_hours: float
    reused_gpu_hours: float
    simulated_gpu_hours: float


def flagged(actor: Actor) -> QuerySet[IdleWatch]:
    """The running attempts that are flagged as idle."""
    return _visible(actor).filter(settled=False, flagged_at__isnull=False, stopped_at=None, attempt__ended_at=None)


def stopped(actor: Actor, since: datetime | None = None) -> QuerySet[IdleWatch]:
    stops = _visible(actor).filter(stopped_at__isnull=False)
    return stops.filter(stopped_at__gte=since) if since else stops


def savings(actor: Actor, since: datetime | None = None) -> Savings:
    """By the stops since then."""
    sums = stopped(actor, since).aggregate(
        stops=Count("pk"),
        won=Sum("won_gpu_seconds", default=0),
        reused=Sum("reused_gpu_seconds", default=0),
        simulated=Sum("won_gpu_seconds", filter=Q(job__simulated=True), default=0),
    )
    return Savings(sums["stops"], sums["won"] / 3600, sums["reused"] / 3600, sums["simulated"] / 3600)


def outlook_of(watch: IdleWatch) -> Outlook:
    policy = getattr(watch.job.queue, "idle_policy", None)
    if watch.stopped_at or not policy or terms.action_for(watch.job, policy) != IdleAction.STOP:
        return Outlook()
    stops_at = terms.stops_at(watch, watch.job, policy, timezone.now())
    return Outlook(stops_at, max(policy.max_extensions - watch.extensions, 0), policy.extension_s)


def resumed_as(job: Job) -> int | None:
    """A resumption that was cancelled leaves the job to be resumed again."""
    heirs = Resumption.objects.filter(stopped__job=job).exclude(task__state=State.CANCELLED)
    return heirs.order_by("-pk").values_list("task__job", flat=True).first()


def checkpoint_folder(task: Task) -> str:
    """Its name, among the project's checkpoints."""
    return task.resumption.folder if hasattr(task, "resumption") else f"{task.job_id}-{task.index or 0}"


def restart_reason(attempt: Attempt) -> str:
    """Why the attempt before it ended, which may have been another job's."""
    before = attempt.task.attempts.filter(number=attempt.number - 1).first()
    return before.reason if before else attempt.task.resumption.stopped.reason


def _visible(actor: Actor) -> QuerySet[IdleWatch]:
    watches = IdleWatch.objects.select_related("job__project", "job__owner", "job__queue__idle_policy", "attempt__task")
    if actor.job_id is not None:
        return watches.filter(job=actor.job_id)
    return watches if actor.is_operator else watches.filter(job__project__in=allowed_projects(actor))
