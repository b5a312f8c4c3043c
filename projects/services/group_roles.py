"""Roles that come from single sign-on's groups. They stand beside those given by hand, and never replace them."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db import transaction

from projects.actor import Actor
from projects.models import BY_HAND, Project, Role, Team, User
from projects.services.platform_roles import grant_platform_role, remove_platform_role
from projects.services.roles import remove_role, set_role


@dataclass(frozen=True, slots=True)
class GroupRole:
    group: str
    role: str
    scope: Project | Team | None = None  # None for a platform role


@transaction.atomic
def set_group_roles(*, actor: Actor, user: User, roles: Iterable[GroupRole]) -> None:
    """Make these the only roles that the user has from groups. Only what changes is audited."""
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    wanted = _strongest(roles)
    memberships = user.memberships.exclude(group=BY_HAND).select_related("project", "team")
    held = {GroupRole(it.group, it.role, it.project or it.team) for it in memberships}
    held |= {GroupRole(it.group, it.role) for it in user.platform_grants.exclude(group=BY_HAND)}
    changes = held ^ wanted
    _lock_projects(changes)
    for each in sorted(changes, key=lambda it: (it in wanted, str(it))):
        if each.scope is None:
            change = grant_platform_role if each in wanted else remove_platform_role
            change(actor=actor, user=user, role=each.role, group=each.group)
        elif each in wanted:
            set_role(actor=actor, user=user, scope=each.scope, role=each.role, group=each.group)
        else:
            remove_role(actor=actor, user=user, scope=each.scope, group=each.group)


def _strongest(roles: Iterable[GroupRole]) -> set[GroupRole]:
    """A group has one role in a place."""
    given = set(roles)
    scoped = sorted((it for it in given if it.scope), key=lambda it: Role.values.index(it.role))
    return {it for it in given if not it.scope} | set({(it.group, it.scope): it for it in scoped}.values())


def _lock_projects(changes: set[GroupRole]) -> None:
    """All at once and in order, so that two people who sign in together cannot deadlock."""
    own = Project.objects.filter(pk__in=[it.scope.pk for it in changes if isinstance(it.scope, Project)])
    of_teams = Project.objects.filter(team__in=[it.scope for it in changes if isinstance(it.scope, Team)])
    list((own | of_teams).select_for_update(no_key=True).order_by("id").values_list("id"))
