"""What a quote says of a job that a node pool would add nodes for."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from statistics import median

from marketplace.quoting.results import Option, Range
from scheduler.core.types import Node
from scheduler.jobs.needs import models_in, shape_of
from scheduler.scaling.likeness import automatic_pools, is_to_come, nodes_to_come
from scheduler.scaling.models import NodePool
from scheduler.scaling.queries import usual_arrival_s
from scheduler.scaling.waits import pool_for
from scheduler.scaling.wording import OBSTACLES

# Nobody can tell when these will pass.
_LASTING = ("maximum", "hosts", "cap", "failing", "cluster")


class Growth:
    """`pool` holds the nodes to come too. With none of those, this makes no query."""

    def __init__(self, pool: Sequence[Node], now: datetime) -> None:
        self._pool, self._now = pool, now
        self._present = [node for node in pool if not is_to_come(node)]
        self._took_s: dict[NodePool, list[float]] = {}

    def pool_for(self, needs: str) -> NodePool | None:
        if len(self._present) == len(self._pool):
            return None
        return pool_for(shape_of(needs, models_in(self._pool)), self._present, self._to_come)

    def start_in(self, pool: NodePool, after: Range | None) -> tuple[Range | None, str]:
        """With a sentence that says why. No node is asked for until what the job waits for is over."""
        if pool.obstacle in _LASTING:
            return None, f"It needs a node from the node pool {pool}, which {OBSTACLES[pool.obstacle]}."
        if pool not in self._took_s:
            self._took_s[pool] = usual_arrival_s(pool) or [0, pool.arrive_within_s / 2, pool.arrive_within_s]
        took_s = self._took_s[pool]
        cooled = pool.scaled_at + timedelta(seconds=pool.cooldown_s) if pool.scaled_at else self._now
        asked = (after or Range.at(self._now)).not_before(Range.at(max(cooled, self._now)))
        early, likely, late = (timedelta(seconds=each) for each in (took_s[0], median(took_s), took_s[-1]))
        start = Range(asked.early + early, asked.likely + likely, asked.late + late)
        return start, f"It waits for the node pool {pool} to add a node."

    def notes(self, needs: str, option: Option) -> Iterator[str]:
        if option.starts_now or option.obstacle or not (pool := self.pool_for(needs)) or pool.obstacle in _LASTING:
            return
        yield f"These times go by the nodes that are there. The node pool {pool} may add one, and start it sooner."

    @cached_property
    def _to_come(self) -> dict[NodePool, list[Node]]:
        return nodes_to_come(automatic_pools())
