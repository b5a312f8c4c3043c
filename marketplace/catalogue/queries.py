from django.db.models import Q, QuerySet

from marketplace.catalogue.models import JobTemplate, Scenario
from projects.access import allowed_projects, require_user
from projects.actor import Actor
from projects.errors import NotFound, quoted, suggest


def offered_scenarios(actor: Actor) -> QuerySet[Scenario]:
    require_user(actor)
    return Scenario.objects.filter(offered=True).prefetch_related("presets")


def get_scenario(actor: Actor, slug: str) -> Scenario:
    scenarios = offered_scenarios(actor)
    if scenario := scenarios.filter(slug=slug).first():
        return scenario
    known = suggest(slug, scenarios.values_list("slug", flat=True))
    raise NotFound(f"The catalogue has no scenario {quoted(slug)}. {known}")


def visible_templates(actor: Actor) -> QuerySet[JobTemplate]:
    """The actor's own, and those shared with their projects."""
    own_or_shared = Q(owner=require_user(actor)) | Q(shared=True)
    templates = JobTemplate.objects.filter(own_or_shared, project__in=allowed_projects(actor))
    return templates.select_related("project", "owner", "upload")


def get_template(actor: Actor, template_id: int) -> JobTemplate:
    if template := visible_templates(actor).filter(pk=template_id).first():
        return template
    raise NotFound(f"There is no template {template_id} of yours, or shared with your projects.")
