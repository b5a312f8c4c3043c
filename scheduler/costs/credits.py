"""Gives back the cost of work that a fault of the hardware has destroyed, or that a cluster never let begin."""

from dataclasses import fields
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models import F, Max, Min, Sum
from django.db.models.functions import TruncMonth
from django.utils import timezone

from billing.ledger import Account, post
from billing.models import Charge, Kind
from billing.queries import share_inside, share_sql
from projects.sql.running import run
from scheduler.jobs.models import Attempt, Job, Member
from scheduler.jobs.states import Reason

_FAULTS = {Reason.NODE_LOST.value: "a node was lost", Reason.GPU_FAILED.value: "a GPU failed"}
_MOST_HOURS_UNREPORTED = 4
_ALIKE = (*(field.name for field in fields(Account)), "source", "meter", "sku")
# What these members' lost work cost, less what a job has been credited for lost work.
_SET_OFF = f"""
    SELECT coalesce(sum(CASE WHEN since IS NULL THEN amount ELSE {share_sql("amount", 10)} END), 0)
    FROM billing_charge LEFT JOIN unnest($2::text[], $3::timestamptz[]) lost (member, since) ON member = source
    CROSS JOIN (SELECT 'infinity'::timestamptz AS until) open_ended
    WHERE reference = $1 AND (ended_at > since OR starts_with(source, 'lost:'))
"""


def credit_lost_work(attempt: Attempt, gang: list[Member]) -> None:
    """Call it once, in the transaction that posts the attempt's last charges. A service's replies are not lost."""
    if (loss := _loss(attempt)) is None:
        return
    job, (lost_from, reason) = attempt.job, loss
    lost = Charge.objects.filter(source__in=map(str, gang), kind=Kind.USAGE, ended_at__gt=lost_from)
    # A credit lies over the time that it undoes, so that any period's report is net of it.
    stretches = (
        lost.values(*_ALIKE, "rate", own_month=TruncMonth("started_at", tzinfo=timezone.get_default_timezone()))
        .annotate(first=Min("started_at"), last=Max("ended_at"), cost=Sum(share_inside("amount", lost_from)))
        .order_by("first", "source", "meter", "sku")
    )
    # What a job used past its ceiling has been given back already.
    waived = _waived_since(job, lost_from)
    if waived and job.task_count > 1:
        waived = min(waived, _waived_and_not_set_off(attempt, lost_from))
    left = sum(stretch["cost"] for stretch in stretches) - waived
    credits = []
    for stretch in stretches:
        if (amount := min(stretch["cost"], left)) > 0:
            left -= amount
            alike = {name: stretch[name] for name in _ALIKE} | {"source": f"lost:{stretch['source']}"}
            period = {"started_at": max(stretch["first"], lost_from), "ended_at": stretch["last"]}
            credits.append(Charge(kind=Kind.CREDIT, amount=-amount, reason=reason, **alike, **period))
    if post(credits):
        Job.objects.filter(pk=job.pk).update(cost=F("cost") + sum(credit.amount for credit in credits))


def _waived_since(job: Job, moment: datetime) -> Decimal:
    waivers = Charge.objects.filter(reference=job.reference, source__startswith="credit:", ended_at__gt=moment)
    total: Decimal = waivers.aggregate(total=Sum("amount", default=0))["total"]
    return -total


def _waived_and_not_set_off(attempt: Attempt, lost_from: datetime) -> Decimal:
    """An array's tasks share its waivers, and what has lessened the credit of one must not lessen another's too."""
    job = attempt.job
    others = (
        job.attempts.filter(reason__in=(*_FAULTS, Reason.TURNED_AWAY)).exclude(ended_at=None).exclude(pk=attempt.pk)
    )
    losses = {other.pk: loss[0] for other in others.select_related("task") if (loss := _loss(other))}
    members = Member.objects.filter(attempt__in=losses).only("attempt")
    since = {str(member): losses[member.attempt_id] for member in members}
    [(set_off,)] = run(_SET_OFF, job.reference, list(since), list(since.values()))
    return max(_waived_since(job, min([lost_from, *losses.values()])) - Decimal(set_off), Decimal(0))


def _loss(attempt: Attempt) -> tuple[datetime, str] | None:
    """From when it is credited, and why."""
    if attempt.reason == Reason.TURNED_AWAY:
        return attempt.started_at, "Not billed, as its cluster turned a pod away."
    if attempt.reason in _FAULTS and not attempt.job.is_service:
        lost_from, what = _lost_work(attempt)
        return lost_from, f"{what} was destroyed when {_FAULTS[attempt.reason]}."
    return None


def _lost_work(attempt: Attempt) -> tuple[datetime, str]:
    """Most jobs that save their work do not report it, and a long one that resumes has not lost it all."""
    if attempt.checkpoint_at:
        return attempt.checkpoint_at, "Work since its last checkpoint"
    assert attempt.ended_at is not None
    recent = attempt.ended_at - timedelta(hours=_MOST_HOURS_UNREPORTED)
    keeps_work = attempt.task.checkpoint_storage_id or attempt.job.spec.get("scenario") == "notebook"
    if keeps_work and recent > attempt.started_at:
        return recent, f"It reported no checkpoint, so it is taken that the work of {_MOST_HOURS_UNREPORTED} hours"
    return attempt.started_at, "Work since its start"
