"""GPUyard's own columns, for CSV and JSON."""

from decimal import Decimal
from typing import Any

from django.conf import settings

from billing.exports.lines import Line
from billing.models import Kind, Meter
from billing.reports.report import Group

Row = dict[str, Any]
_STEP = Decimal("1e-12")
_AS_THEY_ARE = ("team", "project", "user", "reference", "job_name", "scenario", "queue", "preemptible", "simulated")
LINE_COLUMNS = (
    *("id", "kind", "started_at", "ended_at", *_AS_THEY_ARE, "node", "gpu_model", "reservation", "meter", "sku"),
    *("quantity", "unit", "busy_gpu_hours", "idle_gpu_hours", "unknown_gpu_hours", "price", "amount", "currency"),
    *("reason", "billed_in", "late", "posted_at", "cluster"),
)
_HOURS = ("gpu", "busy_gpu", "idle_gpu", "unknown_gpu", "unpriced_gpu")
_COSTS = ("cost", "simulated_cost", "idle_cost")


def hours(seconds: Decimal) -> Decimal:
    return (seconds / 3600).quantize(_STEP)


def priced_quantity(line: Line) -> Decimal:
    """In the unit of its rate."""
    return Meter(line["meter"]).in_units(line["quantity"]).quantize(_STEP)


def gpu_hours(line: Line) -> dict[str, Decimal | None]:
    if (line["kind"], line["meter"]) != (Kind.USAGE, Meter.GPU):
        return dict.fromkeys(("busy", "idle", "unknown"))
    unknown = max(line["quantity"] - line["busy"] - line["idle"], Decimal(0))
    return {"busy": hours(line["busy"]), "idle": hours(line["idle"]), "unknown": hours(unknown)}


def line_row(line: Line) -> Row:
    is_usage = line["kind"] == Kind.USAGE
    derived = {
        "started_at": line["since"],
        "ended_at": line["until"],
        "quantity": priced_quantity(line) if is_usage else None,
        "unit": Meter(line["meter"]).unit if is_usage else None,
        **{f"{state}_gpu_hours": value for state, value in gpu_hours(line).items()},
        "price": line["per_hour"] if is_usage and line["rate_id"] else None,
        "billed_in": f"{line['month']:%Y-%m}",
    }
    return {column: derived[column] if column in derived else line[column] for column in LINE_COLUMNS}


def group_columns(by: str) -> list[str]:
    names = ["reference", "job_name", "project", "user"] if by == "job" else [by]
    return [*names, *_COSTS, "currency", *(f"{name}_hours" for name in _HOURS)]


def group_row(group: Group, by: str) -> Row:
    names = (group.key, group.name, group.project, group.user) if by == "job" else (group.name,)
    costs = (getattr(group, name) for name in _COSTS)
    held = (hours(getattr(group, f"{name}_seconds")) for name in _HOURS)
    return dict(zip(group_columns(by), (*names, *costs, settings.GPUYARD_CURRENCY, *held), strict=True))
