from datetime import datetime

from django.db.models import QuerySet, Sum

from projects.actor import Actor
from scheduler.idle.models import IdleWatch
from scheduler.jobs.queries import visible_jobs


def flagged(actor: Actor) -> QuerySet[IdleWatch]:
    """The running attempts that are flagged as idle."""
    return _visible(actor).filter(settled=False, flagged_at__isnull=False, stopped_at=None, attempt__ended_at=None)


def stopped(actor: Actor, since: datetime | None = None) -> QuerySet[IdleWatch]:
    stops = _visible(actor).filter(stopped_at__isnull=False)
    return stops.filter(stopped_at__gte=since) if since else stops


def won_back_gpu_hours(actor: Actor, since: datetime | None = None) -> float:
    """By the stops since then. `scheduler.idle.savings` has the method."""
    return stopped(actor, since).aggregate(won=Sum("won_gpu_seconds", default=0))["won"] / 3600


def _visible(actor: Actor) -> QuerySet[IdleWatch]:
    watches = IdleWatch.objects.select_related("job__project", "job__owner", "job__queue__idle_policy", "attempt__task")
    return watches if actor.is_operator else watches.filter(job__in=visible_jobs(actor).order_by())
