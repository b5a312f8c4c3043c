"""Node pools."""

from collections.abc import Iterator
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily

from portal.metrics.families import gauge
from scheduler.scaling.models import NodePool
from scheduler.scaling.queries import tallies_of
from scheduler.scaling.troubles import troubles_of


def scaling_metrics(now: datetime) -> Iterator[GaugeMetricFamily]:
    pools = list(NodePool.objects.defer("awaited_by", "sample"))
    tallies, failing = tallies_of(pools, now), {trouble.pool for trouble in troubles_of(pools)}
    stages = ("coming", "up", "draining", "going")
    nodes = {(pool.name, stage): getattr(tallies[pool], stage) for pool in pools for stage in stages}
    yield gauge("node_pool_nodes", "The nodes of each node pool.", "pool stage", nodes)
    yield gauge("node_pool_max_nodes", "The most that it may have.", "pool", {(it.name,): it.max_nodes for it in pools})
    spent = {(pool.name,): tallies[pool].spent for pool in pools}
    yield gauge("node_pool_month_cost", "What its nodes have cost this month.", "pool", spent)
    caps = {(pool.name,): pool.monthly_cap for pool in pools if pool.monthly_cap is not None}
    yield gauge("node_pool_month_cap", "Its spending cap.", "pool", caps)
    fails = {(pool.name,): pool in failing for pool in pools}
    yield gauge("node_pool_provider_failing", "Whether its provider is failing.", "pool", fails)
