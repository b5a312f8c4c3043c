"""From groups to roles."""

from django.db import transaction

from portal.sign_on.models import GroupRule, Identity
from projects.actor import SYSTEM, Actor
from projects.services.group_roles import GroupRole, set_group_roles
from projects.services.records import delete_setting, save_setting


def apply_rules(identity: Identity) -> None:
    """Call it with the identity's row locked."""
    if identity.user:
        rules = GroupRule.objects.filter(group__in=identity.groups).select_related("project", "team")
        roles = [GroupRole(rule.group, rule.role, rule.project or rule.team) for rule in rules]
        set_group_roles(actor=SYSTEM, user=identity.user, roles=roles)


@transaction.atomic
def add_rule(*, actor: Actor, rule: GroupRule) -> None:
    save_setting(actor=actor, item=rule, changed=["group", "role", "project", "team"])
    _apply_to_members(rule.group)


@transaction.atomic
def remove_rule(*, actor: Actor, rule: GroupRule) -> None:
    delete_setting(actor=actor, item=rule)
    _apply_to_members(rule.group)


def _apply_to_members(group: str) -> None:
    # All are locked before any role changes, as a sign-in locks its identity before its projects.
    members = Identity.objects.filter(groups__contains=[group]).select_for_update().order_by("id")
    for identity in list(members):
        apply_rules(identity)
