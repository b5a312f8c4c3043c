"""What money does to running jobs: they stop at their own limits, and those with no ceiling renew their holds."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, Decimal
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from billing.models import Charge, Meter
from projects.errors import Invalid
from projects.notices.services import notify
from projects.sql.reads import prepared
from scheduler.budgets.balances import ZERO, balance_of
from scheduler.budgets.ceilings import HOLD_AHEAD, rounded_up
from scheduler.budgets.guard import Purse
from scheduler.budgets.models import Budget, Period
from scheduler.budgets.queries import UNDER_HARD_BUDGET
from scheduler.budgets.wording import money
from scheduler.control.burn import burns
from scheduler.control.metering import unposted_costs
from scheduler.jobs.models import Job
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import Reason, State
from scheduler.jobs.stopping import stop_job
from scheduler.jobs.units import format_duration

_UNDER_WAY = Q(state__in=(State.QUEUED, State.STARTING, State.RUNNING), started_at__isnull=False)
# Stopping takes a tick and a sync on top of the grace period.
_REACTION = timedelta(seconds=2)
# A limit that a few grace periods would use up should still buy some work, so its job gets a shorter one.
_MOST_SPENT_ON_STOPPING = Decimal("0.1")
_SHORTEST_GRACE_S = 5


class _Limit(NamedTuple):
    job: Job
    amount: Decimal
    left: Decimal  # after what is posted
    reason: Reason
    message: str


def watch_spending(now: datetime) -> None:
    """One query, unless some job has a limit of its own or a hold to renew."""
    # Posted costs are read first: if metering runs in between, the sum is too low for one tick, and never too high.
    if not (found := _watched()):
        return
    # Pricing what is not posted yet is slow, so it is done only for the jobs that may be near a limit.
    soon, fastest = now + HOLD_AHEAD / 2, burns([job.pk for job in found], now + HOLD_AHEAD)

    def most_by(job: Job, moment: datetime) -> Decimal:
        return fastest[job.pk].most_by(moment) if job.pk in fastest else ZERO

    limits = [limit for job in found for limit in _limits_of(job, now)]
    _stop_at_limits([limit for limit in limits if most_by(limit.job, _gone_by(now)) >= limit.left], now)
    unbounded = [job for job in found if job.renewing and job.cost + most_by(job, soon) > (job.funded_to or 0)]
    to_come = _unposted(unbounded, soon)
    for job in unbounded:
        if to_come[job.reference] and job.cost + to_come[job.reference] > (job.funded_to or 0):
            _renew(job.pk, now)


def grace_periods(jobs: Iterable[Job], now: datetime) -> dict[int, float]:
    """What passes a limit is not billed, so a small one must not buy a whole grace period of free work."""
    full = settings.GPUYARD_GRACE_S
    periods: dict[int, float] = {}
    limits: dict[int, Decimal] = {}
    for job in jobs:
        periods[job.pk], budget = full, _hard_budget(job)
        if amounts := [it for it in (job.max_cost, budget.amount_at(now) if budget else None) if it is not None]:
            limits[job.pk] = min(amounts)
    for job_id, burn in burns(limits, _gone_by(now)).items() if limits else ():
        if burn.per_hour:
            paid_s = limits[job_id] * _MOST_SPENT_ON_STOPPING * 3600 / burn.per_hour
            periods[job_id] = min(full, max(_SHORTEST_GRACE_S, round(paid_s)))
    return periods


def require_room_to_stop(budget: Budget, job: Job) -> None:
    """A job's new hard budget must not reach back, nor leave unpaid the grace period that the job already has."""
    now, balance = timezone.now(), balance_of(budget)
    so_far, to_stop = (balance.spent + _unposted([job], moment)[job.reference] for moment in (now, _gone_by(now)))
    if balance.amount < (least := max(to_stop, (to_stop - so_far) / _MOST_SPENT_ON_STOPPING)):
        least = least.quantize(Decimal("0.01"), ROUND_CEILING)
        raise Invalid(
            f"The job has already cost {money(so_far)}, and stopping it takes time too. "
            f"Give more than {money(least)}, or cancel it.",
            field="amount",
        )


def stop_jobs_past_ceilings() -> None:
    """A time limit bounds neither egress nor the runs after a preemption, and past the ceiling both are free."""
    at_ceiling = Job.objects.filter(_UNDER_WAY, cost__gte=F("ceiling"), ceiling__gt=0, is_service=False)
    # With no hard budget, nobody has asked for work to be stopped, and a preempted job always runs again.
    for job in at_ceiling.filter(UNDER_HARD_BUDGET):
        allowed_s = (job.time_limit_s + settings.GPUYARD_GRACE_S) * (1 + job.retries) * job.task_count
        node_hours = allowed_s / 3600 * job.spec.get("resources", {}).get("nodes", 1)
        if (ran_s := _ran_if_preempted(job)) > allowed_s:
            cause = f"It was preempted, ran for {format_duration(round(ran_s))} in all"
        elif (sent := _egress_gib(job)) > node_hours * settings.GPUYARD_CEILING_EGRESS_GIB:
            cause = f"It sent {sent:,.1f} GiB"
        else:
            continue
        message = f"{cause}, and so passed its ceiling of {money(job.cost)}. A longer time_limit gives it a higher one."
        _stop(job.pk, Reason.BUDGET, message)


def _ran_if_preempted(job: Job) -> float:
    """Seconds, over the attempts that neither a fault nor an operator cut short."""
    attempts = job.attempts.exclude(
        reason__in=(Reason.NODE_LOST, Reason.GPU_FAILED, Reason.TURNED_AWAY, Reason.MOVED, Reason.DRAINED)
    )
    if not attempts.filter(reason=Reason.PREEMPTED).exists():
        return 0
    ran: timedelta = attempts.aggregate(ran=Sum(Coalesce("ended_at", Value(timezone.now())) - F("started_at")))["ran"]
    return ran.total_seconds()


def _egress_gib(job: Job) -> Decimal:
    lines = Charge.objects.filter(reference=job.reference, meter=Meter.EGRESS, amount__gt=0)
    sent: Decimal = lines.aggregate(gib=Sum("quantity", default=0))["gib"]
    return sent


def _hard_budget(job: Job) -> Budget | None:
    budget: Budget | None = getattr(job, "budget", None)
    return budget if budget and budget.hard else None


def _limits_of(job: Job, now: datetime) -> Iterable[_Limit]:
    if job.max_cost is not None:
        message = f"It reached its max_cost of {job.max_cost.normalize():f} {settings.GPUYARD_CURRENCY}."
        yield _Limit(job, job.max_cost, job.max_cost - job.cost, Reason.MAX_COST, message)
    if budget := _hard_budget(job):
        amount = budget.amount_at(now)
        spent = job.cost if budget.period == Period.ONCE else balance_of(budget, now).spent
        yield _Limit(job, amount, amount - spent, Reason.BUDGET, f"It reached its own budget of {money(amount)}.")


def _stop_at_limits(limits: list[_Limit], now: datetime) -> None:
    so_far = _unposted([limit.job for limit in limits], now)
    near = [it for it in limits if so_far[it.job.reference] + it.amount * _MOST_SPENT_ON_STOPPING >= it.left]
    if_stopped_now = _unposted([limit.job for limit in near], _gone_by(now))
    for limit in near:
        if if_stopped_now[limit.job.reference] >= limit.left:
            _stop(limit.job.pk, limit.reason, limit.message)


@transaction.atomic
def _renew(job_id: int, now: datetime) -> None:
    job = lock_jobs([job_id])[job_id]
    purse = Purse([job.project_id])
    if (balance := purse.tightest(job.project_id)) is None:
        Job.objects.filter(pk=job_id).update(funded_to=None)
        return
    so_far, to_stop, for_an_hour = (
        job.cost + _unposted([job], moment)[job.reference] for moment in (now, _gone_by(now), now + HOLD_AHEAD)
    )
    held_to = max(job.cost, job.funded_to or ZERO)
    funded_to = max(held_to, min(rounded_up(for_an_hour), held_to + (purse.left(job.project_id) or ZERO)))
    if job.funded_to is None:
        funded_to = max(funded_to, so_far)  # It ran this up before there was a budget.
    if funded_to != job.funded_to:
        Job.objects.filter(pk=job_id).update(funded_to=funded_to)
    if funded_to <= to_stop and to_stop > so_far:
        stop_job(job, Reason.BUDGET, f"Its hold could not be renewed, as the {balance.budget} has nothing left.")
    elif so_far < for_an_hour > funded_to:
        left_s = float((funded_to - so_far) / (for_an_hour - so_far)) * HOLD_AHEAD.total_seconds()
        notify(
            [job.owner],
            f"Job {job.pk} ({job.name}) is running out of budget",
            f"The {balance.budget} pays for about {format_duration(max(60, round(left_s / 60) * 60))} more of it. "
            "It will then be stopped, unless the budget is raised or other jobs leave some of theirs unspent.",
            f"/jobs/{job.pk}/",
            key=f"hold:{job.pk}:{balance.start:%Y%m}:{balance.amount:.2f}",
        )


def _unposted(jobs: Sequence[Job], until: datetime) -> dict[str, Decimal]:
    costs = unposted_costs(Job.objects.filter(pk__in=[job.pk for job in jobs]), until) if jobs else {}
    return {job.reference: costs.get(job.reference, ZERO) for job in jobs}


def _gone_by(now: datetime) -> datetime:
    return now + timedelta(seconds=settings.GPUYARD_GRACE_S) + _REACTION


@transaction.atomic
def _stop(job_id: int, reason: Reason, message: str) -> None:
    stop_job(lock_jobs([job_id])[job_id], reason, message)


@prepared
def _watched() -> QuerySet[Any]:
    limited = Q(max_cost__isnull=False) | Q(budget__hard=True)
    renewing = Q(ceiling=None) & (UNDER_HARD_BUDGET | Q(funded_to__isnull=False))
    # It follows from those two, and rules out most jobs before any join.
    own_budgets = Budget.objects.filter(job__isnull=False, hard=True).values("job")
    likely = Q(max_cost__isnull=False) | Q(ceiling=None) | Q(pk__in=own_budgets)
    jobs = Job.objects.filter(_UNDER_WAY, likely, limited | renewing)
    return jobs.select_related("budget").defer("spec", "needs").annotate(renewing=renewing)
