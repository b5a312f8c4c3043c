"""The record of what each pool did, and why."""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from projects import changes
from projects.actor import SYSTEM
from projects.audit import record
from scheduler.scaling.models import Decision, Machine, NodePool, Step

KEPT_PER_POOL = 2000
_NAMES_KEPT = 20
_MACHINES_KEPT_FOR = timedelta(days=400)
_AUDITED = {
    Step.ADD: "node_pool.nodes_asked",
    Step.DRAIN: "node_pool.nodes_drained",
    Step.TAKE_BACK: "node_pool.nodes_taken_back",
    Step.RELEASE: "node_pool.node_released",
    Step.GIVE_UP: "node_pool.node_given_up",
}


def note(pool: NodePool, step: Step, reason: str, nodes: Sequence[str] = (), *, recommended: int = 0) -> None:
    """`recommended` is the number of nodes, where nothing was done."""
    count, names = recommended or len(nodes), list(nodes[:_NAMES_KEPT])
    pool.decisions.create(step=step, reason=reason, count=count, nodes=names, recommended=bool(recommended))
    if step in _AUDITED and not recommended:
        record(SYSTEM, _AUDITED[step], target=pool, count=count, nodes=names, reason=reason)
    changes.announce(changes.POOL)


def forget_old_decisions() -> None:
    for pool_id in NodePool.objects.values_list("id", flat=True):
        decisions = Decision.objects.filter(pool=pool_id)
        for newest_to_go in decisions.order_by("-id").values_list("id", flat=True)[KEPT_PER_POOL : KEPT_PER_POOL + 1]:
            decisions.filter(pk__lte=newest_to_go).delete()
    Machine.objects.filter(ended_at__lt=timezone.now() - _MACHINES_KEPT_FOR).delete()
