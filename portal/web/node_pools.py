"""What pages show of node pools."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q
from django.utils import timezone

from portal.web.charts import Chart, Series
from projects.actor import Actor
from scheduler.inventory.models import Cluster
from scheduler.scaling.models import NodePool
from scheduler.scaling.queries import Tally, tallies_of
from scheduler.scaling.troubles import troubles_of

_HOURS_DRAWN = 24


@dataclass(frozen=True, slots=True)
class PoolRow:
    pool: NodePool
    tally: Tally
    failing: bool


def pools_context(actor: Actor, cluster: Cluster) -> dict[str, Any]:
    """Everybody sees what may be added. What a provider says is for operators, as it may hold anything."""
    pools = list(cluster.node_pools.defer("awaited_by", "sample"))
    troubles = troubles_of(pools)
    failing = {trouble.pool for trouble in troubles}
    return {
        "node_pools": [PoolRow(pool, tally, pool in failing) for pool, tally in tallies_of(pools).items()],
        "provider_troubles": troubles if actor.is_operator else [],
    }


def size_chart(pool: NodePool, now: datetime) -> Chart | None:
    """None if it had no node in that time."""
    hour = timedelta(hours=1)
    first = timezone.localtime(now).replace(minute=0, second=0, microsecond=0).astimezone(now.tzinfo)
    first -= (_HOURS_DRAWN - 1) * hour
    paid = pool.machines.filter(Q(ended_at=None) | Q(ended_at__gt=first))
    if not (spans := [(start, end or now) for start, end in paid.values_list("paid_from", "ended_at") if start]):
        return None
    starts = [first + number * hour for number in range(_HOURS_DRAWN)]

    def mean(begin: datetime) -> float:
        until = min(begin + hour, now)
        held_s = sum(max((min(end, until) - max(start, begin)).total_seconds(), 0) for start, end in spans)
        return held_s / max((until - begin).total_seconds(), 1)

    labels = [f"{timezone.localtime(start):%H:%M}" for start in starts]
    series = [Series("Nodes", list(map(mean, starts))), Series("Maximum", [pool.max_nodes] * len(starts), "dashes")]
    return Chart("The mean number of nodes in each hour", labels, series, axis="Hour")
