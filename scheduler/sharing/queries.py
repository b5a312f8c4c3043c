"""What an actor may see of how the pool is divided."""

from django.db.models import Q, QuerySet

from projects.access import allowed_projects, require_user, visible_teams
from projects.actor import Actor
from projects.errors import NotFound, quoted, suggest
from projects.models import Project
from projects.sql.reads import first, prepared, prepared_and_kept
from scheduler.jobs.models import Queue
from scheduler.sharing.models import Maintenance, PoolPolicy, Quota, Reservation


def pool_policy() -> PoolPolicy:
    return first(_stored_policy()) or PoolPolicy()


@prepared
def _stored_policy() -> QuerySet[PoolPolicy]:
    return PoolPolicy.objects.order_by("pk")[:1]


def visible_queues(actor: Actor) -> QuerySet[Queue]:
    """The queues that one of the actor's projects may use."""
    _require_person(actor)
    queues = Queue.objects.prefetch_related("teams", "projects")
    return queues if actor.is_operator else queues.filter(pk__in=_open_to(allowed_projects(actor)))


@prepared_and_kept
def queues_for(project_id: int) -> QuerySet[Queue]:
    return _open_to(Project.objects.filter(pk=project_id))


def get_queue(actor: Actor, name: str) -> Queue:
    queues = {queue.name: queue for queue in visible_queues(actor)}
    if name not in queues:
        raise NotFound(f"There is no queue {quoted(name)}. {suggest(name, queues)}")
    return queues[name]


def visible_quotas(actor: Actor) -> QuerySet[Quota]:
    owned = Q(project__in=allowed_projects(actor)) | Q(team__in=visible_teams(actor))
    return Quota.objects.filter(owned).select_related("team", "project").order_by("id")


def visible_reservations(actor: Actor) -> QuerySet[Reservation]:
    return Reservation.objects.filter(project__in=allowed_projects(actor)).select_related("project")


def visible_maintenance(actor: Actor) -> QuerySet[Maintenance]:
    _require_person(actor)
    return Maintenance.objects.prefetch_related("nodes")


def _open_to(projects: QuerySet[Project]) -> QuerySet[Queue]:
    allowed = Q(teams=None, projects=None) | Q(projects__in=projects) | Q(teams__projects__in=projects)
    return Queue.objects.filter(pk__in=Queue.objects.filter(allowed).values("pk"))


def _require_person(actor: Actor) -> None:
    if not actor.is_system:
        require_user(actor)
