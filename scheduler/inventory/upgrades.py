"""Which nodes are behind, and draining them a few at a time."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from agents.protocol import RELEASE
from projects.access import require_operator
from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.errors import InUse, Invalid
from projects.sql.reads import prepared
from scheduler.errors import AlreadyEnded
from scheduler.inventory.models import Node, RollingDrain
from scheduler.inventory.queries import parse_driver
from scheduler.inventory.telemetry import FRESH_FOR
from scheduler.inventory.upkeep import drain_node

COMPONENTS = ("driver", "cuda", "toolkit", "agent")


@dataclass(frozen=True)
class Version:
    cluster: str
    component: str
    version: str
    nodes: list[str]
    skewed: bool  # most of its cluster's nodes have another

    @property
    def behind(self) -> bool:
        return self.component == "agent" and is_behind(self.version)


def is_behind(agent_version: str) -> bool:
    """Whether an agent is of an earlier release than the server. One that names no release is not known to be."""
    return () < (parse_driver(agent_version) or ()) < (parse_driver(RELEASE) or ())


def versions_in_use(actor: Actor) -> list[Version]:
    require_operator(actor)
    found: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    nodes = Node.objects.filter(retired=False).exclude(runtime="simulated")
    columns = [f"{component}_version" for component in COMPONENTS]
    for name, cluster, *versions in nodes.values_list("name", "agent__cluster__name", *columns):
        for component, version in zip(COMPONENTS, versions, strict=True):
            if version:
                found[cluster, component][version].append(name)
    listed = []
    for cluster, component in sorted(found, key=lambda key: (key[0], COMPONENTS.index(key[1]))):
        names = found[cluster, component]
        ranked = sorted(names, key=lambda each: (len(names[each]), parse_driver(each) or ()), reverse=True)
        listed += [Version(cluster, component, each, names[each], skewed=each != ranked[0]) for each in ranked]
    return listed


@transaction.atomic
def start_rolling_drain(
    *, actor: Actor, nodes: Sequence[Node], at_once: int = 1, within_s: int | None = None, reason: str = ""
) -> RollingDrain:
    require_operator(actor)
    names = sorted({node.name for node in nodes})
    if not names:
        raise Invalid("Name at least one node.", field="nodes")
    for other in RollingDrain.objects.filter(ended_at=None):
        if shared := set(names) & {*other.waiting, *other.out}:
            raise InUse(f"The node {min(shared)} is part of {other}. Cancel that, or leave the node out.")
    roll = RollingDrain.objects.create(waiting=names, at_once=at_once, within_s=within_s, reason=reason)
    record(actor, "rolling_drain.created", target=roll, nodes=len(names), at_once=at_once)
    _advance(roll)
    return roll


@transaction.atomic
def cancel_rolling_drain(*, actor: Actor, roll: RollingDrain) -> None:
    """The nodes that are out stay drained, as they may be half way through their upgrade."""
    require_operator(actor)
    if not RollingDrain.objects.filter(pk=roll.pk, ended_at=None).update(ended_at=timezone.now()):
        raise AlreadyEnded("That rolling drain has ended.")
    record(actor, "rolling_drain.cancelled", target=roll)


def advance_rolling_drains() -> None:
    for roll_id in _rolling():
        with transaction.atomic():
            if roll := RollingDrain.objects.filter(pk=roll_id, ended_at=None).select_for_update().first():
                _advance(roll)


def _advance(roll: RollingDrain) -> None:
    """A node's turn ends when it is returned and well, so a bad upgrade goes no further than `at_once` nodes."""
    out = Node.objects.filter(name__in=roll.out, retired=False)
    well = Q(draining=False, lost=False, fault="", last_seen_at__gte=timezone.now() - FRESH_FOR)
    unfit = out.exclude(well).values_list("name", flat=True)
    still_out = {*unfit, *out.filter(devices__missing=True).values_list("name", flat=True)}
    if len(still_out) == len(roll.out) > 0 and (len(roll.out) >= roll.at_once or not roll.waiting):
        return
    roll.done += [name for name in roll.out if name not in still_out]
    roll.out = [name for name in roll.out if name in still_out]
    while roll.waiting and len(roll.out) < roll.at_once:
        if node := Node.objects.filter(name=roll.waiting.pop(0), retired=False).first():
            reason = roll.reason or f"It is part of {roll}."
            with suppress(InUse):  # Its node pool is releasing it.
                drain_node(actor=SYSTEM, node=node, reason=reason, within_s=roll.within_s)
                roll.out.append(node.name)
    if not roll.out:
        roll.ended_at = timezone.now()
        record(SYSTEM, "rolling_drain.done", target=roll)
    roll.save()


@prepared
def _rolling() -> QuerySet[RollingDrain, int]:
    return RollingDrain.objects.filter(ended_at=None).values_list("id", flat=True)
