"""The charges on a job's page."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import Min, Sum

from billing.models import Kind, Meter
from billing.queries import visible_charges
from projects.actor import Actor
from scheduler.jobs.models import Job


@dataclass(frozen=True, slots=True)
class JobCharges:
    usage: list[dict[str, Any]]
    credits: list[dict[str, Any]]
    corrections: list[dict[str, Any]]
    gpu_time: list[tuple[str, float]]  # the shares that were busy, idle and unknown
    unpriced: bool


def job_charges(actor: Actor, job: Job) -> JobCharges:
    rows: list[Any] = list(
        visible_charges(actor)
        .filter(reference=job.reference)
        .values("kind", "reason", "meter", "sku", "rate", "per_hour")
        .annotate(cost=Sum("amount"), used=Sum("quantity"), busy_s=Sum("busy"), idle_s=Sum("idle"), first=Min("id"))
        .order_by("first")
    )
    usage = sorted((row for row in rows if row["kind"] == Kind.USAGE), key=lambda row: Meter.values.index(row["meter"]))
    gpus = [row for row in usage if row["meter"] == Meter.GPU]
    held, busy, idle = (sum(row[name] for row in gpus) for name in ("used", "busy_s", "idle_s"))
    parts = {"busy": busy, "idle": idle, "unknown": held - busy - idle}
    return JobCharges(
        usage=[_in_words(row) for row in usage],
        credits=_by_reason(rows, Kind.CREDIT),
        corrections=_by_reason(rows, Kind.CORRECTION),
        gpu_time=[(name, float(seconds / held)) for name, seconds in parts.items() if seconds > 0],
        unpriced=any(row["rate"] is None for row in gpus),
    )


def _in_words(row: dict[str, Any]) -> dict[str, Any]:
    meter = Meter(row["meter"])
    return row | {"label": row["sku"] or meter.noun, "used": meter.in_units(row["used"]), "unit": meter.unit}


def _by_reason(rows: list[dict[str, Any]], kind: Kind) -> list[dict[str, Any]]:
    amounts: dict[str, Decimal] = {}
    for row in rows:
        if row["kind"] == kind:
            amounts[row["reason"]] = amounts.get(row["reason"], Decimal(0)) + row["cost"]
    return [{"reason": reason, "cost": cost} for reason, cost in amounts.items()]
