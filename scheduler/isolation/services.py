from collections.abc import Sequence
from typing import Any

from django.db import transaction

from agents.protocol import Phase
from projects.access import Right, require, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, quoted, suggest
from projects.models import Project
from scheduler import nudges
from scheduler.isolation.entries import standard_destinations, standard_registries
from scheduler.isolation.models import Egress, EgressPolicy, Isolation
from scheduler.jobs.models import Member


@transaction.atomic
def set_egress_policy(*, actor: Actor, project: Project, mode: str, allow: Sequence[str] = ()) -> EgressPolicy:
    require(actor, Right.MANAGE, project)
    allow = standard_destinations(allow, field="allow")
    _check_mode(mode, allow, fields=("mode", "allow"))
    policy, _ = EgressPolicy.objects.update_or_create(project=project, defaults={"mode": mode, "allow": allow})
    record(actor, "egress.set", target=project, project=project, mode=mode, allow=allow)
    _tell_nodes(attempt__job__project=project)
    return policy


@transaction.atomic
def change_isolation(*, actor: Actor, **changes: Any) -> Isolation:
    """Takes any of the fields of `Isolation`. A floor that stops being an allow-list loses its list."""
    require_operator(actor)
    settings, _ = Isolation.objects.select_for_update().get_or_create(id=1)
    if changes.get("floor_mode", Egress.LIST) != Egress.LIST:
        changes.setdefault("floor_allow", [])
    changed = {}
    for field, value in changes.items():
        if field != "floor_mode":
            value = (standard_registries if field == "registries" else standard_destinations)(value, field=field)
        if value != getattr(settings, field):
            changed[field] = value
            setattr(settings, field, value)
    _check_mode(settings.floor_mode, settings.floor_allow, fields=("floor_mode", "floor_allow"))
    if changed:
        settings.save()
        record(actor, "isolation.changed", target=settings, values=changed)
        _tell_nodes()
    return settings


def _check_mode(mode: str, allow: Sequence[str], *, fields: tuple[str, str]) -> None:
    if mode not in Egress.values:
        raise Invalid(f"There is no mode {quoted(mode)}. {suggest(mode, Egress.values)}", field=fields[0])
    if mode == Egress.LIST and not allow:
        raise Invalid("List at least one destination, or choose none.", field=fields[1])
    if mode != Egress.LIST and allow:
        raise Invalid("A list has no effect in this mode. Choose allow-list, or empty the list.", field=fields[1])


def _tell_nodes(**whose: Project) -> None:
    members = Member.objects.filter(released=False, node__filters_traffic=True, **whose).exclude(phase=Phase.EXITED)
    for agent_id, name in members.order_by().values_list("node__agent", "node__name").distinct():
        nudges.ask_to_sync(agent_id, name)
    nudges.ask_for_tick()
