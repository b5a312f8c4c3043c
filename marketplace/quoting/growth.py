"""What a quote says of a job that a node pool would add nodes for."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from statistics import median

from marketplace.quoting.results import Range
from scheduler.core.types import Node
from scheduler.jobs.needs import models_in, shape_of
from scheduler.scaling.likeness import automatic_pools, is_to_come, nodes_to_come
from scheduler.scaling.models import NodePool
from scheduler.scaling.queries import usual_arrival_s
from scheduler.scaling.waits import pool_for
from scheduler.scaling.wording import OBSTACLES

# Nobody can tell when these will pass.
_LASTING = ("maximum", "hosts", "cap", "failing")


class Growth:
    """`pool` holds the nodes to come too. With none of those, this makes no query."""

    def __init__(self, pool: Sequence[Node], now: datetime) -> None:
        self._pool, self._now = pool, now
        self._present = [node for node in pool if not is_to_come(node)]
        self._starts: dict[NodePool, Range] = {}

    def pool_for(self, needs: str) -> NodePool | None:
        if len(self._present) == len(self._pool):
            return None
        return pool_for(shape_of(needs, models_in(self._pool)), self._present, self._to_come)

    def start_in(self, pool: NodePool) -> tuple[Range | None, str]:
        """With a sentence that says why."""
        if pool.obstacle in _LASTING:
            return None, f"It needs a node from the node pool {pool}, which {OBSTACLES[pool.obstacle]}."
        if pool not in self._starts:
            took_s = usual_arrival_s(pool) or [0, pool.arrive_within_s / 2, pool.arrive_within_s]
            cooled = pool.scaled_at + timedelta(seconds=pool.cooldown_s) if pool.scaled_at else self._now
            times = (timedelta(seconds=each) for each in (took_s[0], median(took_s), took_s[-1]))
            self._starts[pool] = Range(*(max(cooled, self._now) + each for each in times))
        return self._starts[pool], f"It waits for the node pool {pool} to add a node."

    @cached_property
    def _to_come(self) -> dict[NodePool, list[Node]]:
        return nodes_to_come(automatic_pools())
