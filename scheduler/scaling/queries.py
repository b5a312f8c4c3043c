from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db.models import Count, DecimalField, F, Prefetch, Q, QuerySet, Sum, Value
from django.db.models.functions import Cast, Coalesce, Extract, Greatest
from django.utils import timezone

from agents.protocol import TAINTED
from billing.months import month_at, month_start
from projects.access import require_operator
from projects.actor import Actor
from projects.errors import NotFound, quoted, suggest
from projects.models import Storage
from scheduler.inventory.kubernetes import problems_of
from scheduler.inventory.models import Agent, Cluster, Node
from scheduler.scaling.models import GOING, ON_THE_WAY, PRESENT, Joining, Machine, NodePool, Stage


def node_pools(actor: Actor) -> QuerySet[NodePool]:
    require_operator(actor)
    hosts = Prefetch("hosts", Node.objects.only("name"))
    return NodePool.objects.select_related("cluster").prefetch_related("storages", hosts)


def get_node_pool(actor: Actor, name: str) -> NodePool:
    pools = node_pools(actor)
    if "\0" not in name and (pool := pools.filter(name=name.strip().lower()).first()):
        return pool
    raise NotFound(f"There is no node pool {quoted(name)}. {suggest(name, pools.values_list('name', flat=True))}")


@dataclass(frozen=True, slots=True)
class Tally:
    coming: int = 0
    up: int = 0
    draining: int = 0
    going: int = 0
    spent: Decimal = Decimal(0)  # this month

    @property
    def leaving(self) -> int:
        return self.draining + self.going

    @property
    def size(self) -> int:
        return self.coming + self.up + self.draining + self.going


def tallies_of(pools: Iterable[NodePool], now: datetime | None = None) -> dict[NodePool, Tally]:
    now = now or timezone.now()
    by_id, start = {pool.pk: pool for pool in pools}, month_start(month_at(now))
    if not by_id:
        return {}
    paid_s = Extract(Coalesce("ended_at", Value(now)) - Greatest("paid_from", Value(start)), "epoch")
    cost = F("hourly_cost") * Cast(paid_s, DecimalField(max_digits=20, decimal_places=3)) / 3600
    machines = Machine.objects.filter(Q(ended_at=None) | Q(ended_at__gt=start), pool__in=by_id)
    rows = machines.values("pool").annotate(
        coming=Count("id", filter=Q(stage__in=ON_THE_WAY)),
        up=Count("id", filter=Q(stage=Stage.UP)),
        draining=Count("id", filter=Q(stage=Stage.DRAINING)),
        going=Count("id", filter=Q(stage__in=GOING)),
        spent=Sum(cost, filter=Q(paid_from__isnull=False), default=Decimal(0), output_field=DecimalField()),
    )
    columns = rows.values_list("pool", "coming", "up", "draining", "going", "spent")
    found = {pk: Tally(coming, up, draining, going, spent) for pk, coming, up, draining, going, spent in columns}
    return {pool: found.get(pk, Tally()) for pk, pool in by_id.items()}


def usual_arrival_s(pool: NodePool) -> list[float]:
    """How long its latest nodes took, the quickest first."""
    arrived = pool.machines.filter(sent_at__isnull=False, arrived_at__isnull=False).order_by("-id")[:20]
    return sorted((it.arrived_at - it.asked_at).total_seconds() for it in arrived if it.arrived_at)


def usual_joining(cluster: Cluster) -> Joining:
    return Joining.LABEL if cluster.agents.filter(kubernetes=True, revoked_at=None).exists() else Joining.ENROL


def is_cut_off(pool: NodePool) -> bool:
    """Without its agent, nothing is known of a node group: its nodes look lost, and new ones never seem to come."""
    if pool.joining != Joining.LABEL:
        return False
    agent = Agent.objects.filter(cluster=pool.cluster_id, kubernetes=True, revoked_at=None).first()
    return agent is None or any(not problem.warning for problem in problems_of(agent))


def why_kept(pool: NodePool, machines: Sequence[Machine]) -> dict[int, str]:
    """The machines, by id, that the pool neither drains, takes back nor releases."""
    present = [(machine, machine.node) for machine in machines if machine.stage in PRESENT and machine.node]
    if not present:
        return {}
    if is_cut_off(pool):
        return {machine.pk: "Its cluster's agent has a problem." for machine, _ in present}
    shared = Q(everywhere=True) | Q(clusters=pool.cluster_id) | Q(pk__in=pool.storages.values("pk"))
    own = Storage.objects.exclude(shared).filter(agent__isnull=False)
    keepers = dict(own.values_list("agent", "name")) if pool.joining == Joining.ENROL else {}
    kept = {}
    for machine, node in present:
        if node.cordoned or (node.draining and machine.stage != Stage.DRAINING):
            kept[machine.pk] = "An operator has taken it out of service."
        elif node.closed and not (node.lost or _is_tainted_by_nature(machine, node)):
            kept[machine.pk] = node.closed
        elif node.others.get("pods") and not node.lost:
            kept[machine.pk] = "Pods that are not GPUyard's run on it."
        elif node.agent_id in keepers:
            kept[machine.pk] = f"It reaches the storage {keepers[node.agent_id]}, which the pool's other nodes do not."
    return kept


def _is_tainted_by_nature(machine: Machine, node: Node) -> bool:
    """Kubernetes taints an unhealthy node, and a group may taint all that it makes. Neither is an operator's wish."""
    return node.closed.startswith(TAINTED) and (bool(node.fault) or not machine.arrived_at)
