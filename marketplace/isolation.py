"""Refuses an order that the pool's registries or its project's egress policy rule out."""

from collections.abc import Sequence
from dataclasses import replace

from django.db.models import QuerySet

from projects.errors import Invalid
from projects.models import Project
from projects.sql.reads import prepared_and_kept
from scheduler.control.egress import ON_HOST_NETWORK
from scheduler.core.fit import why_never
from scheduler.core.types import Node
from scheduler.errors import NeverFits
from scheduler.isolation.queries import isolation, limited_projects, registry_fault
from scheduler.jobs.needs import models_in, shape_of
from scheduler.jobs.services import Submission


class RegistryRefused(Invalid):
    code = "registry_refused"


def require_isolation(submission: Submission, pool: Sequence[Node]) -> None:
    spec, project = submission.spec, submission.project
    if spec.simulate is not None:
        return
    if fault := registry_fault(spec.image or project.image, isolation().registries):
        advice = "" if spec.image else " That is the project's default image. Name another."
        raise RegistryRefused(fault + advice, field="image")
    if _if_limited(project.pk):
        if project.host_network and spec.resources.nodes > 1:
            raise NeverFits(ON_HOST_NETWORK, field="resources.nodes")
        if why := why_never(replace(shape_of(submission.needs, models_in(pool)), needs_filter=True), pool):
            raise NeverFits(f"No node could ever run this job: {why}.", field="resources")


@prepared_and_kept
def _if_limited(project_id: int) -> QuerySet[Project, tuple[int]]:
    return limited_projects().filter(pk=project_id).values_list("id")
