"""Turns a month of the ledger into the lines of statements."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Any, Literal, TypedDict

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Case, Q, Sum, When
from django.db.models.functions import TruncMonth
from django.utils import timezone

from billing.models import Charge, Kind, Meter, Rate
from billing.pricing import cents

Section = Literal["usage", "credits", "corrections", "rounding"]
SECTIONS: tuple[Section, ...] = ("usage", "credits", "corrections", "rounding")
Payer = tuple[int, int | None]  # a project, and its team at the time
_REFERENCES_NAMED = 8


class Line(TypedDict):
    """As it is stored. Figures are decimal strings."""

    section: Section
    description: str
    detail: str
    meter: str
    quantity: str | None
    unit: str
    price: str | None  # None where no rate applied
    amount: str


def lines_of(month: date) -> dict[Payer, tuple[list[Line], Decimal]]:
    """Each payer's lines and total. The total is the ledger's own, rounded once."""
    exact: dict[Payer, list[tuple[Line, Decimal]]] = defaultdict(list)
    for row, line in (*_usage(month), *_adjustments(month)):
        exact[row["project"], row["team"]].append((line, row["cost"]))
    return {payer: _totalled(lines) for payer, lines in exact.items()}


def _usage(month: date) -> Iterator[tuple[dict[str, Any], Line]]:
    rates = Rate.objects.in_bulk()
    alike = ("project", "team", "late_from", "meter", "sku", "unused", "rate", "simulated")
    rows = (
        Charge.objects.filter(month=month, kind=Kind.USAGE)
        .annotate(late_from=_late_from(), unused=Q(reference__startswith="reservation:"))
        .values(*alike)
        .annotate(cost=Sum("amount"), used=Sum("quantity"))
        .order_by(*alike)
    )
    for row in sorted(rows, key=lambda row: Meter.values.index(row["meter"])):
        meter, rate = Meter(row["meter"]), rates.get(row["rate"])
        notes = (
            row["late_from"] and f"used in {row['late_from']:%B %Y}, and reported after it closed",
            row["unused"] and "booked and not used",
            rate.terms if rate else "no rate applied",
            row["simulated"] and "simulated",
        )
        line = Line(
            section="corrections" if row["late_from"] else "usage",
            description=": ".join(filter(None, (meter.noun, row["sku"]))),
            detail=", ".join(filter(None, notes)),
            meter=meter.value,
            quantity=f"{meter.in_units(row['used']):.6f}",
            unit=meter.unit,
            price=str(rate.per_hour) if rate else None,
            amount=str(cents(row["cost"])),
        )
        yield row, line


def _adjustments(month: date) -> Iterator[tuple[dict[str, Any], Line]]:
    alike = ("project", "team", "late_from", "kind", "reason", "simulated")
    jobs = ArrayAgg("reference", distinct=True, filter=Q(reference__startswith="job:"), default=[])
    rows = (
        Charge.objects.filter(month=month)
        .exclude(kind=Kind.USAGE)
        .annotate(late_from=_late_from())
        .values(*alike)
        .annotate(cost=Sum("amount"), jobs=jobs)
        .order_by(*alike)
    )
    for row in rows:
        notes = (
            row["late_from"] and f"for {row['late_from']:%B %Y}",
            _job_list(row["jobs"]),
            row["simulated"] and "simulated",
        )
        line = Line(
            section="credits" if row["kind"] == Kind.CREDIT and not row["late_from"] else "corrections",
            description=row["reason"],
            detail=", ".join(filter(None, notes)),
            meter="",
            quantity=None,
            unit="",
            price=None,
            amount=str(cents(row["cost"])),
        )
        yield row, line


def _late_from() -> Case:
    return Case(When(late=True, then=TruncMonth("started_at", tzinfo=timezone.get_default_timezone())))


def _job_list(references: list[str]) -> str:
    ids = sorted(int(reference.removeprefix("job:")) for reference in references)
    named, more = ", ".join(map(str, ids[:_REFERENCES_NAMED])), len(ids) - _REFERENCES_NAMED
    return named and f"{'job' if len(ids) == 1 else 'jobs'} {named}{f' and {more:,} more' if more > 0 else ''}"


def _totalled(exact: list[tuple[Line, Decimal]]) -> tuple[list[Line], Decimal]:
    total = cents(sum((amount for _, amount in exact), Decimal(0)))
    lines = sorted((line for line, _ in exact), key=lambda line: SECTIONS.index(line["section"]))
    if difference := total - sum(Decimal(line["amount"]) for line in lines):
        lines.append(
            Line(
                section="rounding",
                description="Rounding",
                detail="the total is rounded once, from unrounded lines",
                meter="",
                quantity=None,
                unit="",
                price=None,
                amount=str(difference),
            )
        )
    return lines, total
