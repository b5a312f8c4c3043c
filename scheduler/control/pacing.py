"""How often a node with no news syncs. It sends its own news at once, and is woken for ours."""

from django.conf import settings

from scheduler.inventory.models import Node

_SYNCS_PER_S = 150
_SOONEST_S, _LATEST_S = 5, 8
_WITH_TRAFFIC_S = 2
_nodes = 0


def count_nodes() -> None:
    """Each web process calls it now and then, which spares every sync a query."""
    global _nodes
    _nodes = Node.objects.filter(retired=False, lost=False).count()


def sync_every_s(*, has_traffic: bool) -> float:
    wanted_s = _WITH_TRAFFIC_S if has_traffic else min(max(_nodes / _SYNCS_PER_S, _SOONEST_S), _LATEST_S)
    return min(wanted_s, settings.GPUYARD_NODE_LOST_AFTER_S / 5)
