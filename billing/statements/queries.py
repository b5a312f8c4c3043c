from django.db.models import Q, QuerySet

from billing.models import Statement
from projects.access import costed_projects, managed_teams
from projects.actor import Actor
from projects.errors import NotFound


def visible_statements(actor: Actor) -> QuerySet[Statement]:
    """A team's managers keep its statements after a project has left it."""
    own = Q(project__in=costed_projects(actor)) | Q(team__in=managed_teams(actor))
    return Statement.objects.filter(own).select_related("period", "project", "team")


def get_statement(actor: Actor, number: int) -> Statement:
    if statement := visible_statements(actor).filter(number=number).first():
        return statement
    raise NotFound(f"There is no statement {number} in your projects.")
