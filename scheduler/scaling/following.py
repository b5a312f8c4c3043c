"""Brings a pool's machines into line with the nodes that have joined, fallen idle or gone."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from projects import changes
from scheduler.inventory.models import Node
from scheduler.inventory.queries import load_pool
from scheduler.jobs.models import Member
from scheduler.jobs.units import format_duration
from scheduler.scaling import machines
from scheduler.scaling.decisions import note
from scheduler.scaling.likeness import sample_of, shortfall
from scheduler.scaling.models import GOING, ON_THE_WAY, PRESENT, Joining, Machine, Mode, NodePool, Stage, Step
from scheduler.scaling.queries import is_cut_off

_NEVER_CAME = {
    Joining.ENROL: "See that the provider's host starts the agent with the token, and reaches {server}.",
    Joining.POWER: "See that the host powers on, and that its agent starts at boot.",
    Joining.LABEL: "See that the node group grows, and that its nodes have the label gpuyard.io/pool={pool}.",
}
_NOT_AUTOMATIC = "The pool is no longer automatic."
_SILENT_S = 20
_LATEST_MEMBERS = 1000


@transaction.atomic
def follow(pool_id: int) -> None:
    if (pool := machines.lock_pool(pool_id)) is None:
        return
    now = timezone.now()
    if pool.mode != Mode.AUTOMATIC:
        machines.withdraw_unsent(pool, _NOT_AUTOMATIC)
        for machine in machines.live_machines(pool).filter(stage=Stage.ASKING):
            give_up(pool, machine, _NOT_AUTOMATIC)
        draining = machines.live_machines(pool).filter(stage=Stage.DRAINING, arrived_at__isnull=False)
        if back := [it.name for it in draining if machines.take_back(it)]:
            note(pool, Step.TAKE_BACK, _NOT_AUTOMATIC, back)
    _recognise(pool, now)
    live = list(machines.live_machines(pool))
    arrived = [it for it in live if it.stage in ON_THE_WAY and _await(pool, it, now)]
    if arrived:
        _learn_from(pool, arrived[-1].name)
        pool.failures, pool.resting_until, pool.fault, pool.fix = 0, None, "", ""
        pool.save(update_fields=["failures", "resting_until", "fault", "fix"])
    for machine in live:
        if machine.stage in PRESENT and machine.node and machine.node.retired:
            _let_go_of_retired(pool, machine)
        elif machine.stage in GOING:
            _see_off(pool, machine, now)
    _note_idleness(pool, [it.pk for it in live if it.stage in PRESENT], now)


def _recognise(pool: NodePool, now: datetime) -> None:
    free = Node.objects.filter(retired=False, agent__cluster=pool.cluster_id).exclude(
        pk__in=Machine.objects.filter(ended_at=None, node__isnull=False).values("node")
    )
    expected = machines.live_machines(pool).filter(stage__in=ON_THE_WAY, node=None, sent_at__isnull=False)
    if pool.joining == Joining.ENROL:
        for machine in expected.filter(token__used_by__isnull=False).select_related("token"):
            if machine.token and (node := free.filter(agent=machine.token.used_by_id or 0).first()):
                _attach(pool, machine, node)
        return
    ours = Q(pk__in=pool.hosts.values("pk")) if pool.joining == Joining.POWER else Q(node_pool=pool.name)
    for machine in machines.live_machines(pool).filter(stage__in=PRESENT).exclude(node__in=Node.objects.filter(ours)):
        machines.take_back(machine)
        machines.move(machine, Stage.RELEASED)
        note(pool, Step.RELEASE, "It no longer belongs to the pool, and was left running.", [machine.name])
    waiting = list(expected)
    for node in free.filter(ours):
        if waiting:
            _attach(pool, waiting.pop(0), node)
            continue
        found = Machine(pool=pool, stage=Stage.UP, hourly_cost=pool.hourly_cost, paid_from=now, arrived_at=now)
        _attach(pool, found, node)
        note(pool, Step.ARRIVE, "It belongs to the pool, and had not been asked for.", [node.name])
        if pool.sample is None and not shortfall(pool, node):
            _learn_from(pool, node.name)


def _attach(pool: NodePool, machine: Machine, node: Node) -> None:
    machine.node, machine.name = node, node.name
    machine.save()
    if pool.joining != Joining.LABEL:
        node.agent.storages.add(*pool.storages.all())
    if pool.fabric:
        Node.objects.filter(pk=node.pk, fabric="").update(fabric=pool.fabric)
    changes.announce(changes.POOL)


def _await(pool: NodePool, machine: Machine, now: datetime) -> bool:
    """Whether it has arrived. One that is overdue is given up."""
    node = machine.node
    lacking = shortfall(pool, node) if node else "it has not joined"
    if machine.sent_at and not lacking:
        machine.arrived_at, machine.paid_from = now, machine.paid_from or machine.sent_at
        machines.move(machine, Stage.UP)
        took = format_duration(round((now - machine.asked_at).total_seconds()))
        note(pool, Step.ARRIVE, f"It is ready, {took} after it was asked for.", [machine.name])
        return True
    overdue = now > machine.moved_at + timedelta(seconds=pool.arrive_within_s)
    if machine.stage == Stage.COMING and overdue and not is_cut_off(pool):
        cause = f"The node {machine} has not arrived within {format_duration(pool.arrive_within_s)}: {lacking}."
        if node and not node.retired:
            fix = "Mend the provider's image or machine type, or correct the pool's description."
        else:
            fix = _NEVER_CAME[Joining(pool.joining)].format(server=settings.GPUYARD_PUBLIC_URL, pool=pool)
        machines.note_failure(pool, cause, f"{fix} If it is only slow, give nodes longer to arrive.")
        give_up(pool, machine, cause)
    return False


def give_up(pool: NodePool, machine: Machine, reason: str) -> None:
    """A node that has joined may have taken a job, so it leaves by way of a drain."""
    note(pool, Step.GIVE_UP, reason, [machine.name])
    if machine.node is None or machine.node.retired:
        machines.release(pool, machine)
    elif not machines.drain(machine):
        machines.move(machine, Stage.UP)


def _learn_from(pool: NodePool, name: str) -> None:
    if node := next((node for node in load_pool() if node.name == name), None):
        pool.sample = sample_of(node)
        pool.save(update_fields=["sample"])


def _let_go_of_retired(pool: NodePool, machine: Machine) -> None:
    if pool.joining == Joining.LABEL:
        machines.has_gone(machine)
        note(pool, Step.RELEASE, "It has left its cluster.", [machine.name])
    elif pool.mode == Mode.AUTOMATIC and not Member.objects.filter(node=machine.node, released=False).exists():
        machines.release(pool, machine)
        note(pool, Step.RELEASE, "Its agent was revoked.", [machine.name])


def _see_off(pool: NodePool, machine: Machine, now: datetime) -> None:
    if machine.stage != Stage.LEAVING or (node := machine.node) is None:
        return
    silent = timedelta(seconds=min(_SILENT_S, settings.GPUYARD_NODE_LOST_AFTER_S / 2))
    if node.retired or node.lost or node.last_seen_at < now - silent:
        machines.has_gone(machine)
        changes.announce(changes.POOL)
    elif now > machine.moved_at + timedelta(seconds=pool.arrive_within_s):
        machine.fault = f"The node {machine} still reports, though the provider agreed to remove it."
        machine.fix = "See that the provider removes the node that the request names. It is being asked again."
        machines.move(machine, Stage.RELEASING)
        note(pool, Step.FAIL, machine.fault, [machine.name])


def _note_idleness(pool: NodePool, present: Collection[int], now: datetime) -> None:
    """A job may have come and gone since the last look, so its last charge counts too."""
    if not present:
        return
    ours = Machine.objects.filter(pk__in=present)
    busy = Q(node__in=Member.objects.filter(released=False).values("node"))
    ours.filter(busy, idle_since__isnull=False).update(idle_since=None)
    ours.filter(~busy, idle_since=None).update(idle_since=now)
    used: dict[int, datetime] = {}
    for node_id, until in Member.objects.order_by("-id").values_list("node", "metered_until")[:_LATEST_MEMBERS]:
        used[node_id] = max(until, used.get(node_id, until))
    for machine in ours.filter(node__in=used, idle_since__isnull=False).only("node", "idle_since"):
        if machine.idle_since and (until := used[machine.node_id or 0]) > machine.idle_since:
            ours.filter(pk=machine.pk).update(idle_since=until)
