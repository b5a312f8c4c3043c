"""An operator takes nodes and GPUs out of service, and brings them back."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import InUse
from scheduler import nudges
from scheduler.inventory.models import Device, Node


@transaction.atomic
def cordon_node(*, actor: Actor, node: Node, reason: str = "") -> None:
    require_operator(actor)
    _change(actor, node, "node.cordoned", reason, cordoned=True)


@transaction.atomic
def drain_node(*, actor: Actor, node: Node, reason: str = "", within_s: int | None = None) -> None:
    """Jobs that still run after `within_s` are stopped and queued again. With None, all may finish."""
    require_operator(actor)
    drain_by = None if within_s is None else timezone.now() + timedelta(seconds=within_s)
    _change(actor, node, "node.drained", reason, draining=True, drain_by=drain_by)


@transaction.atomic
def return_node(*, actor: Actor, node: Node) -> None:
    """Its GPUs are returned one by one, so that the end of a drain does not bring back a faulty one."""
    require_operator(actor)
    _change(actor, node, "node.returned", "", cordoned=False, draining=False, drain_by=None, note="")


@transaction.atomic
def cordon_gpu(*, actor: Actor, device: Device, reason: str = "") -> None:
    require_operator(actor)
    reason = reason or "An operator took it out of service."
    Device.objects.filter(pk=device.pk).update(out_of_service=reason, cordoned=True)
    record(actor, "gpu.withdrawn", target=device, node=device.node.name, reason=reason)
    nudges.ask_for_tick()


@transaction.atomic
def return_gpu(*, actor: Actor, device: Device) -> None:
    """A fault that its agent still reports stays. A GPU that has vanished is no longer missed."""
    require_operator(actor)
    Device.objects.filter(pk=device.pk).update(out_of_service="", cordoned=False, missing=False)
    record(actor, "gpu.returned", target=device, node=device.node.name)
    nudges.ask_for_tick()


def _change(actor: Actor, node: Node, action: str, reason: str, **fields: object) -> None:
    Node.objects.filter(pk=node.pk).update(**fields, **({"note": reason} if reason else {}))
    if going := node.machines.filter(stage__in=("releasing", "leaving")).select_related("pool").first():
        raise InUse(
            f"The node pool {going.pool} has told its provider to remove {node}, which may end it at any moment. "
            "If the provider fails to, mark it as gone on the pool's page: it then returns with its next report."
        )
    # From here on the drain is the operator's, or is over. Its pool must neither release it nor take it back.
    node.machines.filter(stage="draining").update(stage="up", idle_since=None)
    details = {"reason": reason, "by": str(fields.get("drain_by") or "")}
    record(actor, action, target=node, project=None, **{name: text for name, text in details.items() if text})
    nudges.ask_for_tick()
