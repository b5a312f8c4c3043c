"""Re-cutting a GPU: it drains, its agent cuts it, and the new slices appear."""

import re
from collections import Counter

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from agents import protocol
from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import InUse, Invalid, NotFound, quoted, suggest
from scheduler import nudges
from scheduler.errors import AlreadyEnded
from scheduler.inventory.models import Device, Node, Recut, RecutState

_LIVE = (RecutState.DRAINING, RecutState.CUTTING)
_PART = re.compile(r"(?:([1-9][0-9]?)[x×*])?([0-9]{1,2}g\.[0-9]{1,4}gb(?:[+-][a-z.]{1,20})*)")
_EXAMPLE = "3g.40gb, 2 x 1g.10gb"


def parse_layout(text: str) -> list[str]:
    """From `whole`, or from profiles with an optional count before each."""
    parts = re.sub(r"(?<=[0-9]) ?([x×*]) ?", r"\1", " ".join(text.lower().replace(",", " ").split())).split()
    if parts == ["whole"]:
        return []
    layout = []
    for part in parts or [""]:
        if not (found := _PART.fullmatch(part)):
            raise Invalid(f"{quoted(part)} is not a MIG profile. Write `whole`, or like {_EXAMPLE}.", field="layout")
        layout += [found[2]] * int(found[1] or 1)
    if len(layout) > protocol.MAX_SLICES:
        raise Invalid(f"No GPU holds more than {protocol.MAX_SLICES} slices.", field="layout")
    return layout


@transaction.atomic
def ask_for_recut(*, actor: Actor, node: Node, card: str, layout: list[str]) -> Recut:
    require_operator(actor)
    node = Node.objects.select_for_update(no_key=True).get(pk=node.pk)
    if node.runtime == "kubernetes":
        raise Invalid(f"{node} is a Kubernetes node. Set its MIG layout with the GPU Operator.", field="card")
    offer = next((offer for offer in node.mig_cards if offer["uuid"] == card), None)
    if offer is None:
        raise NotFound(f"The node {node} has no GPU {quoted(card)} that can be cut.", field="card")
    _check_layout(layout, offer["profiles"])
    if node.recuts.filter(card=card, state__in=_LIVE).exists():
        raise InUse(f"GPU {offer['index']} of {node} is being re-cut. Cancel that, or let it finish.")
    # New slices would not know of the fault.
    if faulty := _devices(node, card).filter(present=True).exclude(out_of_service="").first():
        raise InUse(f"GPU {offer['index']} of {node} is out of service. Return it first. {faulty.out_of_service}")
    recut = Recut.objects.create(node=node, card=card, index=offer["index"], layout=layout)
    _mark(node, card, RecutState.DRAINING)
    Node.objects.filter(pk=node.pk).update(recutting=True)
    record(actor, "recut.created", target=recut, layout=layout)
    nudges.ask_to_sync(node.agent_id, node.name)
    return recut


@transaction.atomic
def cancel_recut(*, actor: Actor, recut: Recut) -> None:
    require_operator(actor)
    node = Node.objects.select_for_update(no_key=True).get(pk=recut.node_id)
    recut.refresh_from_db()
    if recut.state not in _LIVE:
        raise AlreadyEnded(f"That re-cut has ended as {recut.state}.")
    if recut.state == RecutState.CUTTING and not node.lost:
        raise InUse("Its agent is already cutting it. Ask for the old layout afterwards.")
    _end(actor, node, recut, RecutState.CANCELLED)


def advance_recuts(node: Node, reports: list[protocol.RecutReport]) -> list[protocol.Recut]:
    """For a sync, which has locked the node and recorded its inventory. Gives the orders for its agent."""
    if not node.recutting:
        return []
    errors, orders = {report.id: report.error for report in reports}, []
    live = list(node.recuts.filter(state__in=_LIVE))
    for recut in live:
        if recut.pk in errors:
            recut.error = errors[recut.pk]
            _end(Actor(name=f"agent:{node.name}"), node, recut, RecutState.FAILED if recut.error else RecutState.DONE)
            continue
        if recut.state == RecutState.DRAINING and not node.lost and _is_drained(node, recut.card):
            recut.state = RecutState.CUTTING
            recut.save(update_fields=["state"])
        _mark(node, recut.card, recut.state)  # Each time, as an inventory may have brought new devices.
        if recut.state == RecutState.CUTTING:
            orders.append(protocol.Recut(id=recut.pk, card=recut.card, layout=recut.layout))
    if not live:
        Node.objects.filter(pk=node.pk).update(recutting=False)
    return orders


def _check_layout(layout: list[str], profiles: dict[str, int]) -> None:
    """The agent finds out the rest, and all of it for a card that names no profile until it is in MIG mode."""
    for name, count in Counter(layout if profiles else ()).items():
        if name not in profiles:
            raise Invalid(f"It has no profile {name}. {suggest(name, list(profiles))}", field="layout")
        if count > profiles[name]:
            raise Invalid(f"It holds at most {profiles[name]} of {name}.", field="layout")


def _is_drained(node: Node, card: str) -> bool:
    """Locks its devices. One that a tick has locked is about to be claimed."""
    devices = _devices(node, card)
    return len(devices.filter(claimed_milli=0).select_for_update(skip_locked=True, no_key=True)) == devices.count()


def _end(actor: Actor, node: Node, recut: Recut, state: RecutState) -> None:
    recut.state, recut.ended_at = state, timezone.now()
    recut.save(update_fields=["state", "error", "ended_at"])
    _mark(node, recut.card, "")
    record(actor, f"recut.{state}", target=recut, error=recut.error)
    nudges.ask_for_tick()


def _mark(node: Node, card: str, state: str) -> None:
    _devices(node, card).exclude(recut=state).update(recut=state)


def _devices(node: Node, card: str) -> QuerySet[Device]:
    return Device.objects.filter(Q(uuid=card) | Q(card=card), node=node)
