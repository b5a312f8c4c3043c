import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Count, F, FilteredRelation, Prefetch, Q, QuerySet, Sum

from projects.access import require_user
from projects.actor import Actor
from projects.crypto import digest
from projects.errors import NotFound, Unauthenticated, quoted, suggest
from projects.sql.reads import first, prepared
from scheduler.core import types as core
from scheduler.inventory.models import Agent, Device, Node
from scheduler.inventory.pool_tables import NodeRow, Tables, read_tables
from scheduler.inventory.reach import Reach

# Loads only break ties between places, and in a large pool some node has new ones at every moment.
_FRESH_LOADS_UP_TO = 50
_LOADS_LAST_S_PER_NODE = 0.25
_LOADS_LAST_AT_MOST_S = 300


class _Copy(NamedTuple):
    nodes: tuple[core.Node, ...] = ()
    digest: str = ""
    read_at_s: float = 0


_copy = _Copy()


def agent_for_token(token: str) -> Agent:
    if agent := first(_enrolled(digest(token))):
        return agent
    raise Unauthenticated("The agent's token is wrong or revoked. Enrol this host again.")


def visible_nodes(actor: Actor) -> QuerySet[Node]:
    """The pool, with `gpus`, `missing_gpus`, `member_count`, `cpu_milli_used` and `memory_mib_used` on each node."""
    if not actor.is_system:
        require_user(actor)
    # In the join, so that it reads only live members and not every one that the node has ever had.
    held = FilteredRelation("members", condition=Q(members__released=False))
    return (
        Node.objects.filter(retired=False)
        .alias(held=held)
        .annotate(cluster=F("agent__cluster__name"))
        .annotate(member_count=Count("held"))
        .annotate(cpu_milli_used=Sum("held__cpu_milli", default=0), memory_mib_used=Sum("held__memory_mib", default=0))
        .prefetch_related(Prefetch("devices", Device.objects.filter(present=True), to_attr="gpus"))
        .prefetch_related(Prefetch("devices", Device.objects.filter(missing=True), to_attr="missing_gpus"))
        .order_by("name")
    )


def nodes_named(names: Sequence[str]) -> list[Node]:
    pool = Node.objects.filter(retired=False)
    found = pool.in_bulk([name for name in names if "\0" not in name], field_name="name")
    for name in names:
        if name not in found:
            known = suggest(name, pool.values_list("name", flat=True))
            raise NotFound(f"There is no node {quoted(name)}. {known}", field="nodes")
    return list(found.values())


def gpu_of(node: Node, uuid: str) -> Device:
    known = node.devices.filter(Q(present=True) | Q(missing=True))
    if device := next((device for device in known if device.uuid == uuid), None):
        return device
    raise NotFound(f"The node {node} has no GPU {quoted(uuid)}. Name it by its UUID.")


def all_gpus_are_simulated(pool: Sequence[core.Node]) -> bool:
    return {node.simulated for node in pool if node.gpus} == {True}


def load_pool() -> tuple[core.Node, ...]:
    """The nodes as the scheduling core sees them. A process keeps its copy until the database's differs."""
    global _copy
    copy, now_s = _copy, time.monotonic()
    is_small = len(copy.nodes) <= _FRESH_LOADS_UP_TO
    lasts_s = min(len(copy.nodes) * _LOADS_LAST_S_PER_NODE, _LOADS_LAST_AT_MOST_S)
    is_recent = is_small or 0 <= now_s - copy.read_at_s < lasts_s
    digest, tables = read_tables(unless=copy.digest if is_recent else "", watch_loads=is_small)
    if tables:
        copy = _copy = _Copy(_core_nodes(tables), digest, now_s)
    return copy.nodes


def _core_nodes(tables: Tables) -> tuple[core.Node, ...]:
    nodes, devices, ways, told, loads = tables
    cpu_loads = {node: load for node, load, _ in loads}
    gpu_loads = {(node, uuid): load for node, _, own in loads for uuid, load in own or ()}
    gpus: dict[int, list[core.Gpu]] = defaultdict(list)
    indexes: dict[int, list[int]] = defaultdict(list)
    for node, index, uuid, model, memory_mib, mig_profile, usable, numa in devices:
        gpus[node].append(core.Gpu(uuid, model, memory_mib, mig_profile, usable, gpu_loads.get((node, uuid)), numa))
        indexes[node].append(index)
    reach = Reach((ways, told))
    return tuple(
        core.Node(
            name=node.name,
            cpu_milli=node.cpu_milli,
            memory_mib=node.memory_mib,
            gpus=tuple(gpus[node.id]),
            cuda=parse_cuda(node.cuda_version),
            simulated=(simulated := node.runtime == "simulated"),
            runs_containers=node.runtime != "process",
            has_door=bool(node.door),
            filters_traffic=node.filters_traffic or simulated,
            storages=reach.all_names if simulated else reach.names(node.agent),
            volume_features=frozenset(node.volume_features),
            cluster=node.agent__cluster__name,
            open=node.is_open,
            driver=parse_driver(node.driver_version),
            rack=node.rack,
            fabric=node.fabric,
            links=_links_between(node.links, indexes[node.id]),
            load=cpu_loads[node.id],
            pods=node.runtime == "kubernetes",
            degraded=node.degraded,
            taken_cpu_milli=node.others.get("cpu_milli", 0),
            taken_memory_mib=node.others.get("memory_mib", 0),
            taken_gpus=sum(node.others.get("gpus", {}).values()),
        )
        for node in map(NodeRow._make, nodes)
    )


def _links_between(links: list[list[str]], indexes: list[int]) -> tuple[tuple[str, ...], ...]:
    """The agent's table goes by a card's index, and the core's by place in the node's list of devices."""
    if not indexes or min([len(links), *map(len, links)]) <= max(indexes):
        return ()
    return tuple(tuple(links[a][b] for b in indexes) for a in indexes)


def parse_driver(version: str | None) -> tuple[int, ...] | None:
    found = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", version or "")
    return tuple(map(int, found[0].split("."))) if found else None


def parse_cuda(version: str | None) -> tuple[int, int] | None:
    if not version:
        return None
    major, _, minor = version.partition(".")
    return int(major), int(minor or 0)


@prepared
def _enrolled(token_digest: str) -> QuerySet[Agent]:
    return Agent.objects.filter(token_digest=token_digest, revoked_at=None).order_by()
