"""Whom to tell."""

from django.db.models import Q, QuerySet

from projects.models import Membership, Project, Role, Team, User
from projects.notices.models import NoticeChoices
from projects.sql.reads import first, prepared_and_kept


def operators() -> QuerySet[User]:
    return User.objects.filter(is_superuser=True, is_active=True)


def bookkeepers() -> QuerySet[User]:
    return User.objects.filter(Q(is_superuser=True) | Q(is_finance=True), is_active=True)


def managers_of(scope: Project | Team) -> QuerySet[User]:
    """A project's include its team's. Where no person manages it, the operators stand in."""
    roles = Q(team=scope) if isinstance(scope, Team) else Q(project=scope)
    if isinstance(scope, Project) and scope.team_id:
        roles |= Q(team=scope.team_id)
    holders = Membership.objects.filter(roles, role=Role.MANAGER).values("user")
    return User.objects.filter(pk__in=holders, is_active=True, service_of=None) or operators()


def choices_of(user_id: int) -> NoticeChoices:
    return first(_choices(user_id)) or NoticeChoices(user_id=user_id)


@prepared_and_kept
def _choices(user_id: int) -> QuerySet[NoticeChoices]:
    return NoticeChoices.objects.filter(user=user_id)
