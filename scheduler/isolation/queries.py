from collections.abc import Collection

from django.db.models import Exists, Q, QuerySet

from agents.protocol import comes_from, repository_of
from projects.models import Project
from projects.sql.reads import first, prepared_and_kept
from projects.wording import first_few
from scheduler.inventory.models import Node
from scheduler.isolation.models import Egress, EgressPolicy, Isolation

_LIMITS = (Egress.LIST, Egress.NONE)


def isolation() -> Isolation:
    return first(_stored_isolation()) or Isolation()


@prepared_and_kept
def _stored_isolation() -> QuerySet[Isolation]:
    return Isolation.objects.order_by("pk")[:1]


def egress_policy(project: Project) -> EgressPolicy:
    return EgressPolicy.objects.filter(project=project).first() or EgressPolicy(project=project)


def is_limited(project: str = "") -> Q:
    """The filter for projects that their own policy or the floor limits. `project` is the way, as in "project__"."""
    own = Q(**{f"{project}egress_policy__mode__in": _LIMITS})
    return own | Q(Exists(Isolation.objects.filter(floor_mode__in=_LIMITS)))


def limited_projects() -> QuerySet[Project]:
    return Project.objects.filter(is_limited())


def nodes_without_firewall() -> QuerySet[Node]:
    return Node.objects.filter(retired=False, filters_traffic=False).exclude(runtime="simulated")


def registry_fault(image: str, registries: Collection[str]) -> str | None:
    if not registries or comes_from(image, registries):
        return None
    allowed = first_few(list(registries), 10)
    return f"The image {image} is from {repository_of(image)}. This pool runs images only from {allowed}."
