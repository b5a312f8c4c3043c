"""How far a pool may grow, and whether its demand has reached a threshold."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from scheduler.core.types import WHOLE, Request, Snapshot, Wait
from scheduler.scaling.types import NO_NODE, Group, Obstacle, Outlook

_HOUR_S = 3600


def busy_for_s(snapshot: Snapshot) -> dict[str, float]:
    """How long each node that holds a job may go on doing so, by time limits."""
    busy: dict[str, float] = {}
    for run in snapshot.running:
        left_s = max(run.started_s + run.request.limit_s - snapshot.now_s, 0)
        for placement in run.placements:
            busy[placement.node] = max(busy.get(placement.node, 0), left_s)
    return busy


def is_capped(group: Group, busy: Mapping[str, float], outlook: Outlook) -> bool:
    """What is left of the cap pays for no more than the jobs that run."""
    return (left := _left(group, busy, outlook, least_s=0)) is not None and left <= 0


def room_to_grow(group: Group, busy: Mapping[str, float], outlook: Outlook) -> tuple[int, Obstacle]:
    """With what stands in the way of more. The cap must pay for an hour of every node, and for its jobs."""
    bounds: list[tuple[int, Obstacle]] = [(0, "failing")] if group.failing else []
    if group.cut_off:
        bounds.insert(0, (0, "cluster"))
    bounds.append((group.max_nodes - len(group.present) - group.coming - group.going, "maximum"))
    if group.spare_hosts is not None:
        bounds.append((group.spare_hosts, "hosts"))
    if (left := _left(group, busy, outlook, least_s=_HOUR_S)) is not None:
        bounds.append((int(left // group.hourly_cost), "cap"))
    return min(((max(count, 0), obstacle) for count, obstacle in bounds), key=lambda bound: bound[0])


def _left(group: Group, busy: Mapping[str, float], outlook: Outlook, *, least_s: float) -> Decimal | None:
    if group.unspent is None or not group.hourly_cost:
        return None
    owed_s = sum(max(min(busy.get(node.name, 0), outlook.month_left_s), least_s) for node in group.present)
    # The jobs that are planned on nodes to come count as running.
    planned = (held_s for name, held_s in busy.items() if name.startswith(f"{group.name}/"))
    owed_s += least_s * group.coming + sum(max(min(held_s, outlook.month_left_s) - least_s, 0) for held_s in planned)
    return group.unspent - group.hourly_cost * Decimal(owed_s) / _HOUR_S


def threshold_reached(
    group: Group, wanting: Sequence[Request], waits: Mapping[int, Wait], snapshot: Snapshot, outlook: Outlook
) -> str:
    """The first that is, as a clause, or nothing."""
    bars = group.thresholds
    if bars.waiting_jobs is not None and len(wanting) >= bars.waiting_jobs:
        waiting = "1 job waits" if len(wanting) == 1 else f"{len(wanting):,} jobs wait"
        return f"{waiting} for room, and the threshold is {bars.waiting_jobs:,}"
    if bars.forecast_wait_s is not None:
        wait_s = max(_start_s(it, waits, snapshot, outlook) - it.submitted_s for it in wanting)
        if wait_s >= bars.forecast_wait_s:
            return f"a job would wait {wait_s / 60:,.0f} min, and the threshold is {bars.forecast_wait_s / 60:,.0f} min"
    if bars.utilisation is not None and (used := _utilisation(group, snapshot)) >= bars.utilisation:
        kind = "GPUs" if group.template.gpus else "CPUs"
        return f"{used:.0%} of the cluster's {kind} are held, and the threshold is {bars.utilisation:.0%}"
    if bars.waiting_cost is not None:
        cost = sum((outlook.hourly.get(it.id, Decimal(0)) for it in wanting), Decimal(0))
        if cost >= bars.waiting_cost:
            return f"the waiting jobs are worth {cost:,.2f} an hour, and the threshold is {bars.waiting_cost:,.2f}"
    # It was accepted because this pool could run it, so no threshold may keep it waiting for ever.
    if any(it.id in waits and waits[it.id].code in NO_NODE for it in wanting):
        return "a job waits that no node in service could run"
    return ""


def _start_s(request: Request, waits: Mapping[int, Wait], snapshot: Snapshot, outlook: Outlook) -> float:
    by_limits_s = waits[request.id].start_s if request.id in waits else None
    return max(outlook.starts_s.get(request.id) or by_limits_s or 0, snapshot.now_s)


def _utilisation(group: Group, snapshot: Snapshot) -> float:
    like = group.template
    nodes = {
        it.name: it for it in snapshot.nodes if it.open and (it.cluster, it.simulated) == (like.cluster, like.simulated)
    }
    held = [placement for run in snapshot.running for placement in run.placements if placement.node in nodes]
    if like.gpus:
        used = sum(len(it.gpus) * it.milli_per_gpu for it in held)
        total = WHOLE * sum(gpu.usable for node in nodes.values() for gpu in node.gpus)
    else:
        used, total = sum(it.cpu_milli for it in held), sum(node.cpu_milli for node in nodes.values())
    return min(used / total, 1) if total else 1
