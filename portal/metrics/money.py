"""This month's costs, and budgets. The ledger is the record: these are floats, for charts and alerts."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from django.conf import settings
from prometheus_client.core import GaugeMetricFamily

from billing.models import Meter
from billing.months import month_at, month_end, month_start
from billing.reports.sums import Selection, add_up
from portal.metrics.families import MAX_NAMES, Names, gauge
from projects.models import Project
from scheduler.budgets.balances import balances
from scheduler.budgets.models import Budget

_PARTS = {f"{meter}_cost": meter for meter in Meter.values} | {"credits": "credit", "corrections": "correction"}
_GPU_TIME = {"gpu_seconds": "held", "busy_gpu_seconds": "busy", "idle_gpu_seconds": "idle"}
_BY_TEAM = "team simulated"


def money_metrics(now: datetime, teams: Names) -> Iterator[GaugeMetricFamily]:
    month = month_at(now)
    selection = Selection(Project.objects.all(), month_start(month), month_end(month))
    sums: dict[str, dict[tuple[object, ...], Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for row in add_up(selection, [*_PARTS, *_GPU_TIME, "idle_cost"], by=["team_id", "simulated"]):
        key = teams[row["team_id"]], row["simulated"]
        for family, labels in (("cost", _PARTS), ("time", _GPU_TIME)):
            for measure, label in labels.items():
                if row[measure] is not None:
                    sums[family][*key, label] += row[measure]
        if row["busy_gpu_seconds"] or row["idle_gpu_seconds"]:
            sums["idle"][key] += row["idle_cost"] or 0
    yield gauge("currency_info", "The currency of all amounts.", "currency", {(settings.GPUYARD_CURRENCY,): 1})
    yield gauge("month_cost", "What has been charged this month.", f"{_BY_TEAM} meter", sums["cost"])
    yield gauge("month_idle_cost", "The part of it that paid for idle GPUs.", _BY_TEAM, sums["idle"])
    yield gauge("month_gpu_seconds", "GPU time this month: held, busy and idle.", f"{_BY_TEAM} use", sums["time"])
    yield from _budget_metrics(now)


def _budget_metrics(now: datetime) -> Iterator[GaugeMetricFamily]:
    found = balances(Budget.objects.filter(job=None).select_related("team", "project"), now)
    tightest = sorted(found, key=lambda it: it.spent / it.amount if it.amount else Decimal("Infinity"), reverse=True)
    listed = {
        ("team" if it.budget.team_id else "project", str(it.budget.owner), it.budget.hard): it
        for it in tightest[:MAX_NAMES]
    }
    for name, part, meaning in (
        ("budget_amount", "amount", "A budget's amount for its present period."),
        ("budget_spent", "spent", "What has been charged against it."),
        ("budget_held", "held", "What started jobs and reservations may still cost."),
    ):
        yield gauge(name, meaning, "level name hard", {key: getattr(it, part) for key, it in listed.items()})
