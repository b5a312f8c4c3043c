"""One round of autoscaling: read the pools, decide, and write what was decided. It calls no provider."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache

from django.db import transaction
from django.utils import timezone

from billing.months import month_at, month_end
from projects import changes
from scheduler import nudges
from scheduler.budgets.ceilings import Tariff
from scheduler.control.lock import only_one, pause_ticks
from scheduler.control.memory import load_history
from scheduler.control.snapshot import Loaded, load_snapshot
from scheduler.core import types as core
from scheduler.jobs.models import Job, Member
from scheduler.scaling import machines, wording
from scheduler.scaling.decisions import note
from scheduler.scaling.following import follow
from scheduler.scaling.likeness import templates_of
from scheduler.scaling.models import ON_THE_WAY, PRESENT, Joining, Machine, Mode, NodePool, Stage, Step
from scheduler.scaling.planning import plan_scaling
from scheduler.scaling.queries import is_cut_off, tallies_of, why_kept
from scheduler.scaling.types import Group, Outlook, Present, Thresholds, Verdict
from scheduler.sharing.loading import load_bookings, load_policy

_LOCK = 0x7363_616C
# A drained node waits this long for demand to return, or as long as it had to be idle if that is less.
_LINGER_S = 60

Forecasts = Callable[[], Mapping[int, datetime]]


def scale(likely_starts: Forecasts = dict) -> None:
    """`likely_starts` gives the waiting jobs' forecasts, by job."""
    with only_one(_LOCK) as admitted:
        if not admitted:
            return
        for pool_id in NodePool.objects.values_list("id", flat=True):
            follow(pool_id)
        if not (pools := list(NodePool.objects.exclude(mode=Mode.OFF).select_related("cluster"))):
            return
        now, templates = timezone.now(), templates_of(pools)
        loaded = load_snapshot(now, history=load_history(), to_come=list(templates.values()))
        tallies, known = tallies_of(pools, now), {node.name for node in loaded.snapshot.nodes}
        groups = [_group(pool, templates[pool], tallies[pool].spent, known, now) for pool in pools]
        outlook = _outlook(pools, loaded, list(templates.values()), likely_starts, now)
        verdicts = plan_scaling(_without_doubles(loaded.snapshot), load_policy(), groups, outlook)
        for pool in pools:
            _apply(pool, verdicts[pool.name], now)
        for pool in pools:
            _release_drained(pool, now)


def _without_doubles(snapshot: core.Snapshot) -> core.Snapshot:
    """Ticks go on during the reads, so a task that one has started meanwhile is listed as waiting and as running."""
    running = {run.request.id for run in snapshot.running}
    return replace(snapshot, waiting=tuple(request for request in snapshot.waiting if request.id not in running))


def _group(pool: NodePool, template: core.Node, spent: Decimal, known: set[str], now: datetime) -> Group:
    live, acts = list(machines.live_machines(pool)), pool.mode == Mode.AUTOMATIC
    kept = why_kept(pool, live)
    present = tuple(
        Present(
            name=node.name,
            idle_s=(now - machine.idle_since).total_seconds() if machine.idle_since else 0,
            draining=machine.stage == Stage.DRAINING,
            kept=machine.pk in kept,
            broken=node.lost or bool(node.fault) or (machine.stage == Stage.DRAINING and not machine.arrived_at),
        )
        for machine in live
        if machine.stage in PRESENT and (node := machine.node) and node.name in known
    )
    coming = sum(machine.stage in ON_THE_WAY for machine in live)
    used = pool.utilisation_percent
    return Group(
        name=pool.name,
        template=template,
        hourly_cost=pool.hourly_cost,
        max_nodes=pool.max_nodes,
        min_nodes=pool.min_nodes,
        acts=acts,
        idle_s=pool.idle_s,
        thresholds=Thresholds(pool.waiting_jobs, pool.forecast_wait_s, used and used / 100, pool.waiting_cost),
        present=present,
        coming=coming,
        unsent=sum(machine.stage == Stage.ASKING and not machine.sent_at for machine in live),
        going=len(live) - len(present) - coming,
        spare_hosts=machines.spare_hosts(pool).count() if pool.joining == Joining.POWER else None,
        cooling=acts and _is_cooling(pool, now),
        failing=acts and bool(pool.resting_until and pool.resting_until > now),
        cut_off=is_cut_off(pool),
        unspent=None if pool.monthly_cap is None else pool.monthly_cap - spent,
    )


def _is_cooling(pool: NodePool, now: datetime) -> bool:
    return bool(pool.scaled_at and now < pool.scaled_at + timedelta(seconds=pool.cooldown_s))


def _outlook(
    pools: Sequence[NodePool], loaded: Loaded, templates: list[core.Node], likely_starts: Forecasts, now: datetime
) -> Outlook:
    job_of = {request.id: loaded.job_of[request.id] for request in loaded.snapshot.waiting}
    starts_s: dict[int, float] = {}
    hourly: dict[int, Decimal] = {}
    if job_of and any(pool.forecast_wait_s is not None for pool in pools):
        likely = likely_starts()
        starts_s = {task: likely[job].timestamp() for task, job in job_of.items() if job in likely}
    if job_of and any(pool.waiting_cost is not None for pool in pools):
        price = cache(Tariff(templates, now=now).hourly)
        jobs = Job.objects.filter(pk__in=set(job_of.values())).values_list("id", "needs", "queue__name", "preemptible")
        prices = {pk: price(needs, queue, preemptible, 0).likely for pk, needs, queue, preemptible in jobs}
        hourly = {task: prices[job] for task, job in job_of.items()}
    return Outlook(starts_s, hourly, (month_end(month_at(now)) - now).total_seconds())


@transaction.atomic
def _apply(judged: NodePool, verdict: Verdict, now: datetime) -> None:
    pool = machines.lock_pool(judged.pk)
    terms = ("mode", "min_nodes", "max_nodes", "monthly_cap", "hourly_cost", "resting_until")
    if pool is None or any(getattr(pool, term) != getattr(judged, term) for term in terms):
        return  # The next round judges it as it now is.
    kept = ("status", "verdict", "obstacle", "awaited_by", "scaled_at")
    before = [getattr(pool, name) for name in kept]
    acts = pool.mode == Mode.AUTOMATIC
    (_act if acts else _recommend)(pool, verdict, now)
    # A hold is recorded as it begins, and one that comes and goes is recorded once in an hour.
    hold = f"{verdict.obstacle} {now:%F %H}"
    if verdict.obstacle not in ("", pool.obstacle) and hold != pool.verdict and not (verdict.add and not acts):
        note(pool, Step.HOLD, wording.hold_reason(pool, verdict))
        pool.verdict = hold
    pool.status, pool.obstacle = wording.status_of(pool, verdict), verdict.obstacle
    pool.awaited_by = sorted(verdict.awaited_by) if acts else []
    if [getattr(pool, name) for name in kept] != before:
        pool.save(update_fields=kept)
        changes.announce(changes.POOL)


def _act(pool: NodePool, verdict: Verdict, now: datetime) -> None:
    if verdict.withdraw:
        machines.withdraw_unsent(pool, verdict.withdrawal_reason, most=verdict.withdraw)
    if not (verdict.add or verdict.take_back or verdict.drain):
        return
    named = {machine.name: machine for machine in machines.live_machines(pool).filter(stage__in=PRESENT)}
    if back := [name for name in verdict.take_back if name in named and machines.take_back(named[name])]:
        note(pool, Step.TAKE_BACK, verdict.growth_reason, back)
    if verdict.add:
        machines.ask_for(pool, verdict.add, verdict.growth_reason)
    for reason, names in _by_reason(verdict.drain).items():
        if drained := [name for name in names if name in named and machines.drain(named[name])]:
            note(pool, Step.DRAIN, reason, drained)
    if verdict.add or verdict.drain:
        pool.scaled_at = now
    nudges.ask_for_tick()


def _recommend(pool: NodePool, verdict: Verdict, now: datetime) -> None:
    """The same advice is recorded once, and new advice no more often than the cool-down allows."""
    advice = f"add {verdict.add}, drain {len(verdict.drain)}"
    if not (verdict.add or verdict.drain):
        pool.verdict = pool.verdict if verdict.obstacle else ""
    elif advice != pool.verdict and not _is_cooling(pool, now):
        if verdict.add:
            note(pool, Step.ADD, verdict.growth_reason, recommended=verdict.add)
        for reason, names in _by_reason(verdict.drain).items():
            note(pool, Step.DRAIN, reason, names, recommended=len(names))
        pool.verdict, pool.scaled_at = advice, now


def _by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    return {reason: [name for name in reasons if reasons[name] == reason] for reason in dict.fromkeys(reasons.values())}


def _release_drained(judged: NodePool, now: datetime) -> None:
    lingered = now - timedelta(seconds=min(judged.idle_s, _LINGER_S))
    due = machines.live_machines(judged).filter(stage=Stage.DRAINING, moved_at__lt=lingered)
    empty = due.exclude(node__in=Member.objects.filter(released=False).values("node"))
    if judged.mode != Mode.AUTOMATIC or not empty.exists():
        return
    with transaction.atomic():
        pause_ticks()  # A tick or a booking that read the node as open may yet be writing.
        pool = machines.lock_pool(judged.pk)
        if pool is None or pool.mode != Mode.AUTOMATIC:
            return
        booked = {it.node for booking in load_bookings(now).values() for it in booking.placements}
        candidates: list[Machine] = list(empty)
        kept = why_kept(pool, candidates)
        free = [it for it in candidates if it.name not in booked and it.pk not in kept and machines.still_draining(it)]
        for machine in free:
            machines.release(pool, machine)
        if free:
            note(pool, Step.RELEASE, "It is drained, and no job or booking needs it.", [it.name for it in free])
