"""What is wrong with a pool's provider, and what to do about it."""

from typing import NamedTuple

from scheduler.scaling.models import Machine, NodePool


class Trouble(NamedTuple):
    pool: NodePool
    cause: str
    fix: str


def troubles_of(pools: list[NodePool]) -> list[Trouble]:
    """For each pool, its last failure to add a node, and its oldest to release one."""
    found = [Trouble(pool, pool.fault, pool.fix) for pool in pools if pool.fault]
    if by_id := {pool.pk: pool for pool in pools}:
        stuck = Machine.objects.filter(pool__in=by_id, ended_at=None).exclude(fault="").order_by("pool_id", "id")
        found += [Trouble(by_id[it.pool_id], it.fault, it.fix) for it in stuck.distinct("pool_id")]
    return found
