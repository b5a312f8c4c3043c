"""Operator, finance and auditor. The flags on a user's row are derived from these grants, so a check costs no query."""

from django.db import transaction

from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, quoted, suggest
from projects.models import BY_HAND, PlatformGrant, PlatformRole, User

FLAGS = {
    PlatformRole.OPERATOR: "is_superuser",
    PlatformRole.FINANCE: "is_finance",
    PlatformRole.AUDITOR: "is_auditor",
}


@transaction.atomic
def grant_platform_role(*, actor: Actor, user: User, role: str, group: str = BY_HAND) -> None:
    _prepare(actor, user, role)
    if user.service_of_id:
        raise Invalid("A service account belongs to its own project only.", field="username")
    if PlatformGrant.objects.get_or_create(user=user, role=role, group=group)[1]:
        _changed(actor, "platform_role.granted", user, role, group)


@transaction.atomic
def remove_platform_role(*, actor: Actor, user: User, role: str, group: str | None = None) -> None:
    """Whatever its source, unless a group is named."""
    _prepare(actor, user, role)
    if role == PlatformRole.OPERATOR and actor.user == user:  # So that the last one cannot lock everyone out.
        raise Invalid("You cannot give up your own operator role. Ask another operator.", field="role")
    grants = user.platform_grants.filter(role=role)
    if (grants if group is None else grants.filter(group=group)).delete()[0]:
        _changed(actor, "platform_role.removed", user, role, group)


def match_grants_to_flags(user: User) -> None:
    """For a row whose flags were set directly, as the admin and `createsuperuser` do. That counts as by hand."""
    flagged = User.objects.select_for_update(no_key=True).values(*FLAGS.values()).get(pk=user.pk)
    roles = {role for role, flag in FLAGS.items() if flagged[flag]}
    user.platform_grants.exclude(role__in=roles).delete()
    for role in sorted(roles - set(user.platform_grants.values_list("role", flat=True))):
        PlatformGrant.objects.create(user=user, role=role)


def _prepare(actor: Actor, user: User, role: str) -> None:
    require_operator(actor)
    if role not in PlatformRole.values:
        raise Invalid(f"{quoted(role)} is not a platform role. {suggest(role, PlatformRole.values)}", field="role")
    match_grants_to_flags(user)


def _changed(actor: Actor, action: str, user: User, role: str, group: str | None) -> None:
    held = set(user.platform_grants.values_list("role", flat=True))
    for each, flag in FLAGS.items():
        setattr(user, flag, each in held)
    user.is_staff = user.is_superuser
    user.save(update_fields=[*FLAGS.values(), "is_staff"])
    record(actor, action, target=user, project=None, role=role, **({"group": group} if group else {}))
