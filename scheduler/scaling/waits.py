"""What a job is told while it waits for a node pool."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scheduler.core.fit import suits, why_never
from scheduler.core.types import Node, Shape, Snapshot, Wait
from scheduler.jobs.models import Task
from scheduler.jobs.needs import models_in, shape_of
from scheduler.scaling.likeness import automatic_pools, nodes_to_come
from scheduler.scaling.models import NodePool
from scheduler.scaling.types import NO_NODE
from scheduler.scaling.wording import OBSTACLES

NODE_COMING, NODE_POOL = "node_coming", "node_pool"
_FOR_ROOM = (*NO_NODE, "resources", "held", "behind", "guaranteed", "booked", "maintenance")


def pool_for(shape: Shape, nodes: Sequence[Node], to_come: Mapping[NodePool, Sequence[Node]]) -> NodePool | None:
    """The first that could help, if with all of them a job could run."""
    suited = {pool: more[: shape.nodes] for pool, more in to_come.items() if more and suits(shape, more[0])}
    usable = [*(node for node in nodes if node.open), *(node for more in suited.values() for node in more)]
    return next(iter(suited)) if suited and not why_never(shape, usable) else None


def with_pools(waits: Mapping[int, Wait], snapshot: Snapshot) -> Mapping[int, Wait]:
    if not waits or not (pools := automatic_pools()):
        return waits
    told = dict(waits)
    if stranded := [request for request in snapshot.waiting if (it := waits.get(request.id)) and it.code in NO_NODE]:
        # The tick's shapes know only the GPU models that are there.
        to_come, models = nodes_to_come(pools), models_in((*snapshot.nodes, *pools.values()))
        tasks = Task.objects.filter(pk__in=[request.id for request in stranded])
        needs = {pk: own or of_job for pk, own, of_job in tasks.values_list("id", "revision__needs", "job__needs")}
        found: dict[Shape, NodePool | None] = {}
        for request in stranded:
            shape = replace(request.shape, gpu_models=shape_of(needs[request.id], models).gpu_models)
            if shape not in found:
                found[shape] = pool_for(shape, snapshot.nodes, to_come)
            if pool := found[shape]:
                state = f", which {OBSTACLES[pool.obstacle]}" if pool.obstacle in OBSTACLES else ""
                told[request.id] = Wait(NODE_POOL, f"waits for a node to be added by the node pool {pool}{state}")
    for pool in pools:
        doubt = ", whose provider has been failing" if pool.fault else ""
        coming = Wait(NODE_COMING, f"a node for it has been asked of the node pool {pool}{doubt}")
        told |= {task: coming for task in pool.awaited_by if task in waits and waits[task].code in _FOR_ROOM}
    return told
