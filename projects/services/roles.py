from typing import Any

from django.contrib.auth.models import Permission
from django.db import transaction

from projects.access import ROLE_RIGHTS, Right, require_manager
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, quoted, suggest
from projects.models import BY_HAND, Membership, Project, ProjectPermission, Role, Team, User
from projects.queries import memberships_of


@transaction.atomic
def set_role(*, actor: Actor, user: User, scope: Project | Team, role: str, group: str = BY_HAND) -> Membership:
    require_manager(actor, scope)
    if role not in Role.values:
        raise Invalid(f"{quoted(role)} is not a role. {suggest(role, Role.values)}", field="role")
    if user.service_of_id and user.service_of != scope:
        raise Invalid("A service account belongs to its own project only.", field="username")
    membership, _ = Membership.objects.update_or_create(user=user, group=group, **_key(scope), defaults={"role": role})
    _changed(actor, "role.set", user, scope, group, role=role)
    return membership


@transaction.atomic
def remove_role(*, actor: Actor, user: User, scope: Project | Team, group: str | None = None) -> None:
    """Whatever its source, unless a group is named."""
    require_manager(actor, scope)
    held = Membership.objects.filter(user=user, **_key(scope))
    if (held if group is None else held.filter(group=group)).delete()[0]:
        _changed(actor, "role.removed", user, scope, group)


@transaction.atomic
def rebuild_grants(project: Project) -> None:
    """Make guardian's rows for the project match its memberships."""
    # The lock keeps two changes at once from each missing the other's membership.
    project = Project.objects.select_for_update(no_key=True).get(pk=project.pk)
    permissions = Permission.objects.filter(content_type__app_label="projects", codename__in=list(Right))
    permission_ids = dict(permissions.values_list("codename", "id"))
    wanted = {
        (user_id, permission_ids[right])
        for user_id, role in memberships_of(project).values_list("user", "role")
        for right in ROLE_RIGHTS[role]
    }
    ProjectPermission.objects.filter(content_object=project).delete()
    ProjectPermission.objects.bulk_create(
        ProjectPermission(content_object=project, user_id=user_id, permission_id=permission_id)
        for user_id, permission_id in wanted
    )


def _key(scope: Project | Team) -> dict[str, Any]:
    return {"project" if isinstance(scope, Project) else "team": scope}


def _changed(actor: Actor, action: str, user: User, scope: Project | Team, group: str | None, **details: Any) -> None:
    details |= {"group": group} if group else {}
    if isinstance(scope, Project):
        rebuild_grants(scope)
        record(actor, action, target=user, project=scope, **details)
    else:
        for project in scope.projects.order_by("id"):
            rebuild_grants(project)
        record(actor, action, target=user, project=None, team=scope.slug, **details)
