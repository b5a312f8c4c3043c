"""Roles given and taken by username.

A manager learns that a name exists only by giving it a role, which its owner is told of. Every other answer is the
same for a name that does not exist.
"""

from django.db import transaction

from projects.access import require_manager, require_operator
from projects.actor import Actor
from projects.errors import Invalid, NotFound, quoted
from projects.models import Membership, Project, Team, User
from projects.notices.services import notify
from projects.services.accounts import save_user
from projects.services.roles import remove_role, set_role
from projects.trail.refusals import record_refusal


def add_member(*, actor: Actor, scope: Project | Team, username: str, role: str) -> Membership:
    require_manager(actor, scope)
    user = _named(username)
    is_new = user is None or not scope.memberships.filter(user=user).exists()
    if user and is_new and not actor.is_operator and (not user.is_active or user.service_of not in (None, scope)):
        user = None
    if user is None:
        project = scope if isinstance(scope, Project) else None
        record_refusal(
            actor, "role.refused", target=username, project=project, **({} if project else {"team": scope.slug})
        )
        raise NotFound(f"Nobody called {quoted(username)} can be added. They need an account first.", field="username")
    with transaction.atomic():
        membership = set_role(actor=actor, user=user, scope=scope, role=role)
        if is_new and user != actor.user:
            kind = "project" if isinstance(scope, Project) else "team"
            notify([user], f"{actor.name} made you a {role} of the {kind} {scope}", link=f"/{kind}s/{scope.slug}/")
    return membership


def remove_member(*, actor: Actor, scope: Project | Team, username: str) -> None:
    require_manager(actor, scope)
    if user := _named(username):
        remove_role(actor=actor, user=user, scope=scope)


def get_user(actor: Actor, username: str) -> User:
    require_operator(actor)
    if user := _named(username):
        return user
    raise NotFound(f"There is no user {quoted(username)}.", field="username")


@transaction.atomic
def set_active(*, actor: Actor, user: User, active: bool) -> None:
    """A deactivated user keeps their roles and tokens, and can use none."""
    require_operator(actor)
    if user == actor.user and not active:
        raise Invalid("You cannot deactivate yourself. Ask another operator.", field="active")
    user.refresh_from_db(from_queryset=User.objects.select_for_update(no_key=True))
    if user.is_active != active:
        user.is_active = active
        save_user(actor=actor, user=user, changed=["is_active"])


def _named(username: str) -> User | None:
    return None if "\0" in username else User.objects.filter(username=username).first()
