"""What a pool's next node will be like: as the operator describes it, until one has arrived and shown the truth."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from pydantic import TypeAdapter, ValidationError

from agents.protocol import VolumeFeature
from billing.gpu_names import matches
from projects.models import Storage
from projects.sql.reads import prepared_and_kept
from scheduler.core import types as core
from scheduler.inventory.models import Agent, Node
from scheduler.inventory.queries import parse_cuda
from scheduler.inventory.reach import Reach
from scheduler.scaling.models import PRESENT, Joining, Machine, Mode, NodePool

_NOT_IN_PODS = VolumeFeature.ENCRYPTION
_NODE = TypeAdapter(core.Node)


def templates_of(pools: Sequence[NodePool]) -> dict[NodePool, core.Node]:
    if not pools:
        return {}
    storages = _storages_of(pools)
    return {
        pool: replace(
            sample_in(pool) or _as_described(pool),
            name=f"{pool.name}/",
            cluster=pool.cluster.name,
            fabric=pool.fabric,
            pods=pool.joining == Joining.LABEL,
            storages=frozenset(storages[pool.pk]),
        )
        for pool in pools
    }


def automatic_pools() -> dict[NodePool, core.Node]:
    """The cheapest first."""
    return templates_of(_automatic())


@prepared_and_kept
def _automatic() -> QuerySet[NodePool]:
    pools = NodePool.objects.filter(mode=Mode.AUTOMATIC, max_nodes__gt=0).select_related("cluster")
    return pools.order_by("hourly_cost", "name")


def nodes_to_come(pools: Mapping[NodePool, core.Node]) -> dict[NodePool, list[core.Node]]:
    """As many as each may still add. They are one object, so they serve to ask what fits, and not to place jobs."""
    if not pools:
        return {}
    present = Counter(Machine.objects.filter(pool__in=pools, ended_at=None, stage__in=PRESENT).values_list("pool"))
    return {pool: [template] * (pool.max_nodes - present[pool.pk,]) for pool, template in pools.items()}


def with_nodes_to_come(nodes: Iterable[core.Node]) -> tuple[core.Node, ...]:
    """All that an order may count on."""
    to_come = [node for more in nodes_to_come(automatic_pools()).values() for node in more]
    return (*nodes, *to_come) if to_come else tuple(nodes)


def is_to_come(node: core.Node) -> bool:
    return "/" in node.name


def sample_in(pool: NodePool) -> core.Node | None:
    with suppress(ValidationError):
        return _NODE.validate_python(pool.sample)
    return None


def sample_of(node: core.Node) -> dict[str, Any]:
    """Without what is true of this one only, or only for now."""
    gpus = tuple(core.Gpu("", gpu.model, gpu.memory_mib, gpu.mig_profile) for gpu in node.gpus)
    plain = replace(node, name="", gpus=gpus, open=True, degraded=False, rack="", links=(), load=None)
    plain = replace(plain, taken_cpu_milli=0, taken_memory_mib=0, taken_gpus=0)
    sample: dict[str, Any] = _NODE.dump_python(plain, mode="json")
    return sample


def shortfall(pool: NodePool, node: Node) -> str:
    """Why a node that has joined does not count as having arrived, or nothing."""
    if node.retired or node.lost:
        return "it does not report"
    if node.fault:
        return f"it is unhealthy: {node.fault.rstrip('.')}"
    if node.closed:
        return f"it takes no job: {node.closed.rstrip('.')}"
    models = list(node.devices.filter(present=True).values_list("model", flat=True))
    if sum(matches(pool.gpu_model, model) for model in models) < pool.gpus:
        found = ", ".join(f"{count} × {model}" for model, count in Counter(models).items()) or "no GPU"
        return f"it has {found}, and the pool describes {pool.gpus} × {pool.gpu_model}"
    return ""


def _storages_of(pools: Sequence[NodePool]) -> dict[int, set[str]]:
    listed = NodePool.objects.filter(pk__in=[pool.pk for pool in pools]).order_by()
    everywhere = set(Storage.objects.filter(everywhere=True).values_list("name", flat=True))
    storages = {pool.pk: set(everywhere) for pool in pools}
    for pk, name in listed.values_list("id", "storages__name").union(
        listed.values_list("id", "cluster__storages__name")
    ):
        storages[pk].update(filter(None, [name]))
    if labelled := [pool for pool in pools if pool.joining == Joining.LABEL]:
        reach = Reach()
        agents = dict(Agent.objects.filter(kubernetes=True, revoked_at=None).values_list("cluster", "id"))
        storages |= {it.pk: set(reach.names(agents[it.cluster_id])) for it in labelled if it.cluster_id in agents}
    return storages


def _as_described(pool: NodePool) -> core.Node:
    gpu = core.Gpu("", pool.gpu_model, pool.gpu_memory_gib * 1024 if pool.gpu_memory_gib else None)
    return core.Node(
        name="",
        cpu_milli=pool.cpus * core.WHOLE,
        memory_mib=pool.memory_gib * 1024,
        gpus=(gpu,) * pool.gpus,
        cuda=parse_cuda(pool.cuda_version),
        simulated=pool.simulated,
        volume_features=frozenset(
            it.value for it in VolumeFeature if pool.joining != Joining.LABEL or it != _NOT_IN_PODS
        ),
    )
