"""The charts of the cost pages."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from itertools import accumulate

from django.conf import settings
from django.utils import timezone

from billing.fleet.report import FleetReport
from billing.reports.report import Report
from portal.web.charts import Chart, Series
from portal.web.formats import day_label

_MOST_DAYS = 93
_NAMED_SERIES = 5
_ZERO = Decimal(0)


def cost_by_time(report: Report) -> Chart:
    labels, axis, columns = _by_time(report.days)
    sums = {name: sum(values) for name, values in columns.items()}
    ranked = sorted(sums, key=lambda name: -sums[name])
    series = [Series(name, columns[name]) for name in ranked[:_NAMED_SERIES]]
    if rest := [columns[name] for name in ranked[_NAMED_SERIES:]]:
        series.append(Series("All others", [sum(values) for values in zip(*rest, strict=True)], tone="grey"))
    return Chart(f"Cost by {axis.lower()}", labels, series, settings.GPUYARD_CURRENCY, axis)


def running_total(report: Report) -> Chart | None:
    """So far, and from today on as forecast."""
    if not report.outlook or len(report.days) > _MOST_DAYS:
        return None
    today, last_day = timezone.localdate(), max(report.days)
    totals = accumulate(sum(costs.values(), _ZERO) for costs in report.days.values())
    spent = [total if day <= today else None for day, total in zip(report.days, totals, strict=True)]
    per_day = (report.outlook.expected - report.outlook.spent) / max((last_day - today).days, 1)
    ahead = [report.outlook.expected - per_day * (last_day - day).days if day >= today else None for day in report.days]
    series = [Series("Spent", spent, "line"), Series("Forecast", ahead, "dashes", "grey")]
    return Chart("Running total", list(map(day_label, report.days)), series, settings.GPUYARD_CURRENCY)


def fleet_by_time(report: FleetReport) -> Chart:
    parts = {"used": "blue", "held_idle": "amber", "unallocated": "grey", "recovered": "green"}
    labels, axis, columns = _by_time(
        {day: {part: round(getattr(figures, part), 6) for part in parts} for day, figures in report.days.items()}
    )
    series = [
        Series(part.replace("_", " ").capitalize(), columns[part], "line" if part == "recovered" else "bars", tone)
        for part, tone in parts.items()
    ]
    return Chart(f"True cost by {axis.lower()}", labels, series, settings.GPUYARD_CURRENCY, axis)


def _by_time(days: Mapping[date, Mapping[str, Decimal]]) -> tuple[list[str], str, dict[str, list[Decimal]]]:
    """Labels, what they are, and a column for each name. A long period is drawn by month."""
    by_month = len(days) > _MOST_DAYS
    label_of = {day: f"{day:%b %Y}" if by_month else day_label(day) for day in days}
    places = {label: place for place, label in enumerate(dict.fromkeys(label_of.values()))}
    columns: dict[str, list[Decimal]] = defaultdict(lambda: [_ZERO] * len(places))
    for day, values in days.items():
        for name, value in values.items():
            columns[name][places[label_of[day]]] += value
    return list(places), "Month" if by_month else "Day", columns
