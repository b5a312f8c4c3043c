"""A machine's moves from stage to stage. The caller holds the lock on its pool."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import F, OuterRef, QuerySet, Subquery
from django.utils import timezone

from projects.actor import SYSTEM
from scheduler import nudges
from scheduler.inventory.models import Agent, EnrolmentToken, Node
from scheduler.inventory.services import revoke_agent
from scheduler.scaling.decisions import note
from scheduler.scaling.models import Joining, Machine, NodePool, Stage, Step

_FIRST_REST_S, _LONGEST_REST_S = 15, 1800
_DRAIN_NOTE = "Its node pool is about to release it."


def lock_pool(pool_id: int) -> NodePool | None:
    pools = NodePool.objects.select_related("cluster").select_for_update(no_key=True, of=["self"])
    return pools.filter(pk=pool_id).first()


def live_machines(pool: NodePool) -> QuerySet[Machine]:
    return pool.machines.filter(ended_at=None).select_related("node").order_by("id")


def spare_hosts(pool: NodePool) -> QuerySet[Node]:
    """Known hosts that are off, the longest off first, so that one which fails to come up goes to the back."""
    off = pool.hosts.filter(retired=True, cordoned=False, draining=False, agent__revoked_at=None)
    last = Machine.objects.filter(node=OuterRef("pk")).order_by("-id").values("id")[:1]
    unused = off.exclude(pk__in=Machine.objects.filter(ended_at=None, node__isnull=False).values("node"))
    return unused.alias(last=Subquery(last)).order_by(F("last").asc(nulls_first=True), "name")


def rest_after(failures: int) -> timedelta:
    return timedelta(seconds=min(_FIRST_REST_S * 2 ** min(failures - 1, 20), _LONGEST_REST_S))


def move(machine: Machine, stage: Stage) -> None:
    now = timezone.now()
    machine.stage, machine.moved_at, machine.due_at = stage, now, now
    if stage != Stage.ASKING:
        machine.ciphertext = ""
    if stage == Stage.RELEASED:
        machine.ended_at, machine.fault, machine.fix = now, "", ""
    machine.save()


def ask_for(pool: NodePool, count: int, reason: str) -> None:
    hosts: Sequence[Node | None] = list(spare_hosts(pool)[:count]) if pool.joining == Joining.POWER else [None] * count
    machines = Machine.objects.bulk_create(Machine(pool=pool, node=it, hourly_cost=pool.hourly_cost) for it in hosts)
    for machine in machines:
        machine.name = machine.node.name if machine.node else f"{pool.name}-{machine.pk}"
    Machine.objects.bulk_update(machines, ["name"])
    if machines:
        note(pool, Step.ADD, reason, [machine.name for machine in machines])


def drain(machine: Machine) -> bool:
    """False if an operator has taken the node in hand meanwhile."""
    if not _close(machine):
        return False
    move(machine, Stage.DRAINING)
    return True


def take_back(machine: Machine) -> bool:
    """False if an operator has taken the node in hand meanwhile."""
    if not still_draining(machine):
        return False
    _open(machine)
    machine.idle_since = None
    move(machine, Stage.UP)
    return True


def still_draining(machine: Machine) -> bool:
    """It locks the node, so that an operator's cordon comes wholly before or after."""
    list(Node.objects.filter(pk=machine.node_id or 0).select_for_update(no_key=True).values_list("id"))
    return Machine.objects.filter(pk=machine.pk, stage=Stage.DRAINING).exists()


def release(pool: NodePool, machine: Machine) -> None:
    """Its credentials end at once, and the provider is asked afterwards. The node must hold nothing."""
    if pool.joining == Joining.ENROL:
        _shut_out(machine)
        _open(machine)
        machine.node = None  # The next host may take its name.
    machine.tries = 0
    if machine.sent_at or machine.arrived_at:
        _close(machine)  # A known host that was given up may yet come up, and must then take no job.
        move(machine, Stage.RELEASING)
    else:
        move(machine, Stage.RELEASED)


def has_gone(machine: Machine) -> None:
    """A node that reports again all the same comes back into service, and its pool takes it in."""
    Node.objects.filter(pk=machine.node_id or 0).update(retired=True, lost=True)
    _open(machine)
    move(machine, Stage.RELEASED)


def note_failure(pool: NodePool, cause: str, fix: str) -> None:
    """The pool asks for nothing new for a while, longer each time, so its demand goes to the next cheapest."""
    now = timezone.now()
    if not (pool.resting_until and pool.resting_until > now):  # Nodes that fail together are one failure.
        pool.failures += 1
        pool.resting_until = now + rest_after(pool.failures)
    pool.fault, pool.fix = cause, fix
    pool.save(update_fields=["failures", "resting_until", "fault", "fix"])


def withdraw_unsent(pool: NodePool, reason: str, *, most: int | None = None) -> None:
    if unsent := list(live_machines(pool).filter(stage=Stage.ASKING, sent_at=None).reverse()[:most]):
        for machine in unsent:
            move(machine, Stage.RELEASED)
        note(pool, Step.GIVE_UP, reason, [machine.name for machine in unsent])


def _close(machine: Machine) -> bool:
    untouched = Node.objects.filter(pk=machine.node_id or 0, cordoned=False, draining=False)
    return bool(untouched.update(draining=True, note=_DRAIN_NOTE))


def _open(machine: Machine) -> None:
    if Node.objects.filter(pk=machine.node_id or 0, note=_DRAIN_NOTE).update(draining=False, note=""):
        nudges.ask_for_tick()


def _shut_out(machine: Machine) -> None:
    # The lock decides between this and a host that enrols at the last moment.
    token = EnrolmentToken.objects.filter(pk=machine.token_id or 0).select_for_update().first()
    if token is None:
        return
    agent_id = token.used_by_id
    token.delete()
    machine.token = None
    if agent := Agent.objects.filter(pk=agent_id or 0, revoked_at=None).first():
        revoke_agent(actor=SYSTEM, agent=agent)
        agent.nodes.update(lost=True)  # Or it would be declared so, with a record that worries people.
