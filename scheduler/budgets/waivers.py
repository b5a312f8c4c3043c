"""No job is billed past its limits. What it uses beyond them stays in the ledger, beside a credit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from datetime import timedelta
from decimal import Decimal

from django.db.models import F, Q, QuerySet

from billing.ledger import Account, adjustment, post
from billing.models import Charge, Kind
from projects.sql.reads import prepared
from scheduler.budgets.balances import ZERO, balance_of
from scheduler.jobs.models import Job

_OVER = Q(cost__gt=F("ceiling")) | Q(cost__gt=F("max_cost")) | Q(cost__gt=F("funded_to")) | Q(budget__hard=True)


def waive_excess(charges: Sequence[Charge]) -> None:
    """Call it in the transaction that has posted these, and added them to their locked jobs' costs."""
    lines: dict[int, list[Charge]] = defaultdict(list)
    for charge in charges:
        kind, _, number = charge.reference.partition(":")
        if kind == "job" and charge.amount > 0:
            lines[int(number)].append(charge)
    for job in _over_their_limits(list(lines)) if lines else ():
        excess, reason = _excess(job)
        if credits := _credits(lines[job.pk], excess, reason):
            post(credits)
            Job.objects.filter(pk=job.pk).update(cost=F("cost") + sum(credit.amount for credit in credits))


def _excess(job: Job) -> tuple[Decimal, str]:
    limits = {"its max_cost": job.max_cost, "its ceiling": job.ceiling, "what its budget could hold": job.funded_to}
    over = {name: job.cost - limit for name, limit in limits.items() if limit is not None}
    if (budget := getattr(job, "budget", None)) and budget.hard:
        balance = balance_of(budget)
        over["its own budget"] = balance.spent - balance.amount
    name = max(over, key=over.__getitem__)
    return over[name], f"Not billed, as the job was past {name}."


def _credits(lines: list[Charge], excess: Decimal, reason: str) -> list[Charge]:
    """Only new lines are waived, the latest first, and each in its own month."""
    credits = []
    for month in sorted({line.month for line in lines}, reverse=True):
        own = [line for line in lines if line.month == month]
        if (amount := min(excess, sum((line.amount for line in own), ZERO))) > 0:
            last = max(own, key=lambda line: line.ended_at)
            account = Account(**{field.name: getattr(last, field.name) for field in fields(Account)})
            credits.append(adjustment(account, Kind.CREDIT, -amount, reason, last.ended_at - timedelta.resolution))
            excess -= amount
    return credits


@prepared
def _over_their_limits(job_ids: list[int]) -> QuerySet[Job]:
    return Job.objects.filter(_OVER, pk__in=job_ids).select_related("budget")
