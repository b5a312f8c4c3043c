"""This month's spend and waste in the projects whose money a reader may see."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from django.db.models import QuerySet
from django.utils import timezone

from billing.days import ONE_DAY, day_of
from billing.months import month_of
from billing.reports.report import GROUP_MEASURES, Group
from billing.reports.sums import Selection, add_up
from portal.web.charts import Chart, Series
from portal.web.formats import day_label, percent
from projects.models import Project

_ZERO = Decimal(0)


@dataclass(frozen=True, slots=True)
class Spender:
    kind: str  # "team" or "project"
    slug: str
    spend: Group
    widths: dict[str, str]


@dataclass(frozen=True, slots=True)
class Month:
    start: datetime
    totals: Group
    simulated: Group
    spenders: list[Spender]  # the largest first


def month_so_far(projects: QuerySet[Project]) -> Month:
    """By team where the projects are of several, and otherwise by project."""
    start, end = month_of(timezone.now())
    names = {pk: (slug, team) for pk, slug, team in projects.values_list("id", "slug", "team__slug")}
    by_team = len({team for _, team in names.values()} - {None}) > 1
    totals, simulated = Group(), Group()
    spends: dict[tuple[str, str], Group] = defaultdict(Group)
    for row in add_up(Selection(projects, start, end), GROUP_MEASURES, by=["project_id", "simulated"]):
        totals.add(row)
        if row["simulated"]:
            simulated.add(row)
        if row["project_id"] in names:  # Unless it was made this moment.
            slug, team = names[row["project_id"]]
            spends[("team", team) if by_team and team else ("project", slug)].add(row)
    most = max((spend.cost for spend in spends.values()), default=_ZERO)
    spenders = [Spender(*name, spend, _widths(spend, most)) for name, spend in spends.items()]
    return Month(start, totals, simulated, sorted(spenders, key=lambda it: (-it.spend.cost, it.slug)))


def daily_chart(projects: QuerySet[Project], unit: str) -> Chart:
    start, end = month_of(timezone.now())
    rows = {row["day"]: row for row in add_up(Selection(projects, start, end), ["cost", "idle_cost"], by=["day"])}
    days: list[date] = [day_of(start) + n * ONE_DAY for n in range((day_of(end) - day_of(start)).days)]
    idle = [rows[day]["idle_cost"] if day in rows else None for day in days]
    rest = [rows[day]["cost"] - (lost or 0) if day in rows else None for day, lost in zip(days, idle, strict=True)]
    series = [Series("Other spend", rest, tone="blue"), Series("Idle GPUs", idle, tone="amber")]
    return Chart("Spend by day", list(map(day_label, days)), series, unit)


def _widths(spend: Group, most: Decimal) -> dict[str, str]:
    parts = {"cost": spend.cost, "working": spend.cost - spend.idle_cost}
    return {name: percent(float(max(part, _ZERO) / most) if most > 0 else 0) for name, part in parts.items()}
