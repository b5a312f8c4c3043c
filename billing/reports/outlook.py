"""Where spending is heading: what is spent, and the pace of the last week for the time that is left."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet

from billing.days import ONE_DAY, day_of, start_of
from billing.pricing import MONEY_STEP, seconds_between
from billing.reports.sums import Selection, add_up, spend
from projects.models import Project

_PACE_DAYS = 7
_DAY_S = Decimal(86_400)


@dataclass(frozen=True, slots=True)
class Outlook:
    spent: Decimal
    expected: Decimal
    per_day: Decimal


def forecast(projects: QuerySet[Project], start: datetime, end: datetime, now: datetime, **only: Any) -> Outlook:
    spent = spend(projects, start, end, **only)
    per_day = daily_pace(projects, now, **only)
    days_left = max(seconds_between(max(start, now), end), Decimal(0)) / _DAY_S
    return Outlook(spent, (spent + per_day * days_left).quantize(MONEY_STEP), per_day)


def daily_pace(projects: QuerySet[Project], now: datetime, **only: Any) -> Decimal:
    """Of usage alone, as credits and corrections do not recur. A newcomer's counts from its first day."""
    today = day_of(now)
    lately = Selection(projects, start_of(today - _PACE_DAYS * ONE_DAY), start_of(today + ONE_DAY), only)
    days = add_up(lately, ["cost", "credits", "corrections"], by=["day"])
    used = {row["day"]: row["cost"] - (row["credits"] or 0) - (row["corrections"] or 0) for row in days}
    if not any(used.values()):
        return Decimal(0)
    since = start_of(min(day for day, cost in used.items() if cost))
    if since > lately.start and spend(projects, start_of(day_of(lately.start) - 28 * ONE_DAY), lately.start, **only):
        since = lately.start
    return sum(used.values()) * _DAY_S / max(seconds_between(since, now), _DAY_S)
