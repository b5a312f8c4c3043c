"""The stretch of time that a budget's amount is for."""

from datetime import UTC, datetime

from billing.months import month_at, month_end, month_start
from scheduler.budgets.models import Budget, Period

_FAR_OFF = datetime(9000, 1, 1, tzinfo=UTC)


def period_of(budget: Budget, moment: datetime) -> tuple[datetime, datetime]:
    if budget.period == Period.ONCE:
        return budget.since, _FAR_OFF
    first = last = month_at(moment)
    if budget.period == Period.QUARTER:
        first = first.replace(month=first.month - (first.month - 1) % 3)
        last = first.replace(month=first.month + 2)
    return month_start(first), month_end(last)
