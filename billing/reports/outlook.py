"""Where spending is heading: what is spent, and the pace of the last week for the time that is left."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from billing.days import ONE_DAY, day_of, start_of
from billing.pricing import MONEY_STEP, seconds_between
from billing.reports.sums import Selection, add_up, spend, spend_by_project
from projects.models import Project

_PACE_DAYS = 7
_DAY_S = Decimal(86_400)


@dataclass(frozen=True, slots=True)
class Outlook:
    spent: Decimal
    expected: Decimal
    per_day: Decimal


def forecast(projects: QuerySet[Project], start: datetime, end: datetime, now: datetime, **only: Any) -> Outlook:
    return carried_on(spend(projects, start, end, **only), Paces(projects, now, **only).per_day(), start, end, now)


def carried_on(spent: Decimal, per_day: Decimal, start: datetime, end: datetime, now: datetime) -> Outlook:
    days_left = max(seconds_between(max(start, now), end), Decimal(0)) / _DAY_S
    return Outlook(spent, (spent + per_day * days_left).quantize(MONEY_STEP), per_day)


class Paces:
    """The pace of any group of some projects, all from two queries."""

    def __init__(self, projects: QuerySet[Project], now: datetime, **only: Any) -> None:
        today = day_of(now)
        self._now = now
        self._lately = Selection(projects, start_of(today - _PACE_DAYS * ONE_DAY), start_of(today + ONE_DAY), only)
        self._used: dict[int, dict[date, Decimal]] = defaultdict(dict)
        for row in add_up(self._lately, ["cost", "credits", "corrections"], by=["project_id", "day"]):
            self._used[row["project_id"]][row["day"]] = row["cost"] - (row["credits"] or 0) - (row["corrections"] or 0)

    def per_day(self, project_ids: Collection[int] | None = None) -> Decimal:
        """Of usage alone, as credits and corrections do not recur. A newcomer's counts from its first day."""
        used: dict[date, Decimal] = defaultdict(Decimal)
        for project_id in list(self._used) if project_ids is None else project_ids:
            for day, cost in self._used[project_id].items():
                used[day] += cost
        if not any(used.values()):
            return Decimal(0)
        since = start_of(min(day for day, cost in used.items() if cost))
        if since > self._lately.start:
            earlier = [cost for pk, cost in self._earlier.items() if project_ids is None or pk in project_ids]
            since = self._lately.start if sum(earlier, Decimal(0)) else since
        return sum(used.values()) * _DAY_S / max(seconds_between(since, self._now), _DAY_S)

    @cached_property
    def _earlier(self) -> dict[int, Decimal]:
        lately = self._lately
        since = start_of(day_of(lately.start) - 28 * ONE_DAY)
        return spend_by_project(lately.projects, since, lately.start, **lately.only)
