"""What money does to running jobs: they stop at their own limits, and those with no ceiling renew their holds."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, Sum

from billing.models import Charge, Meter
from projects.notices.services import notify
from scheduler.budgets.balances import ZERO, balance_of
from scheduler.budgets.ceilings import HOLD_AHEAD, rounded_up
from scheduler.budgets.guard import Purse
from scheduler.budgets.queries import UNDER_HARD_BUDGET
from scheduler.budgets.wording import money
from scheduler.control.metering import unposted_costs
from scheduler.jobs.models import Job
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import Reason, State
from scheduler.jobs.stopping import stop_job
from scheduler.jobs.units import format_duration

_UNDER_WAY = Q(state__in=(State.QUEUED, State.STARTING, State.RUNNING), started_at__isnull=False)
# Stopping takes a tick and a sync on top of the grace period.
_REACTION = timedelta(seconds=2)
# A limit that a few grace periods would use up should still buy some work. What passes it then is waived.
_MOST_SPENT_ON_STOPPING = Decimal("0.1")


class _Limit(NamedTuple):
    job: Job
    amount: Decimal
    left: Decimal  # after what is posted
    reason: Reason
    message: str


def watch_spending(now: datetime) -> None:
    """One query, unless some job has a limit of its own or a hold to renew."""
    limited = Q(max_cost__isnull=False) | Q(budget__hard=True)
    renewing = Q(ceiling=None) & (UNDER_HARD_BUDGET | Q(funded_to__isnull=False))
    # Posted costs are read first: if metering runs in between, the sum is too low for one tick, and never too high.
    jobs = Job.objects.filter(_UNDER_WAY, limited | renewing).select_related("budget").defer("spec", "needs")
    found = list(jobs.annotate(renewing=renewing))
    _stop_at_limits([limit for job in found for limit in _limits_of(job, now)], now)
    unbounded = [job for job in found if job.renewing]
    soon = _unposted(unbounded, now + HOLD_AHEAD / 2)
    for job in unbounded:
        if soon[job.reference] and job.cost + soon[job.reference] > (job.funded_to or 0):
            _renew(job.pk, now)


def stop_egress_past_ceilings() -> None:
    """Time is bounded by the time limit. Egress is not, so a job under a hard budget must not send for free."""
    at_ceiling = Job.objects.filter(_UNDER_WAY, UNDER_HARD_BUDGET, cost__gte=F("ceiling"), ceiling__gt=0)
    for job in at_ceiling:
        lines = Charge.objects.filter(reference=job.reference, meter=Meter.EGRESS, amount__gt=0)
        hours = (job.time_limit_s + settings.GPUYARD_GRACE_S) * (1 + job.retries) * job.task_count / 3600
        allowed = hours * job.spec.get("resources", {}).get("nodes", 1) * settings.GPUYARD_CEILING_EGRESS_GIB
        if (sent := lines.aggregate(gib=Sum("quantity", default=0))["gib"]) > allowed:
            message = (
                f"It sent {sent:,.1f} GiB, and so reached the ceiling of {money(job.cost)} that its budget held. "
                "A longer time_limit gives it a higher one."
            )
            _stop(job.pk, Reason.BUDGET, message)


def _limits_of(job: Job, now: datetime) -> Iterable[_Limit]:
    if job.max_cost is not None:
        message = f"It reached its max_cost of {job.max_cost.normalize():f} {settings.GPUYARD_CURRENCY}."
        yield _Limit(job, job.max_cost, job.max_cost - job.cost, Reason.MAX_COST, message)
    if (budget := getattr(job, "budget", None)) and budget.hard:
        balance = balance_of(budget, now)
        message = f"It reached its own budget of {money(balance.amount)}."
        yield _Limit(job, balance.amount, balance.amount - balance.spent, Reason.BUDGET, message)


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
