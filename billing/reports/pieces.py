"""The SQL that cuts ledger lines at given moments."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any

from billing.models import Meter
from billing.queries import share_sql
from billing.reports.models import JOB_DIMENSIONS

Sql = tuple[str, list[Any]]
Span = tuple[date, datetime, datetime]


def _of(meter: str, value: str, also: str = "true") -> str:
    return f"CASE WHEN kind = 'usage' AND meter = '{meter}' AND {also} THEN {value} END"


_AMOUNT, _QUANTITY = share_sql("amount", 10), share_sql("quantity", 16)
MEASURES = {
    "cost": _AMOUNT,
    "idle_cost": _of("gpu", share_sql("round(amount * idle / quantity, 10)", 10), "idle > 0 AND quantity > 0"),
    "gpu_seconds": _of("gpu", _QUANTITY),
    "busy_gpu_seconds": _of("gpu", share_sql("busy", 16)),
    "idle_gpu_seconds": _of("gpu", share_sql("idle", 16)),
    "unpriced_gpu_seconds": _of("gpu", _QUANTITY, "rate_id IS NULL"),
    "credits": f"CASE WHEN kind = 'credit' THEN {_AMOUNT} END",
    "corrections": f"CASE WHEN kind = 'correction' THEN {_AMOUNT} END",
    **{f"{meter}_cost": _of(meter, _AMOUNT) for meter in Meter.values},
    "cpu_seconds": _of("cpu", _QUANTITY),
    "ram_gib_seconds": _of("ram", _QUANTITY),
    "storage_gib_seconds": _of("storage", _QUANTITY),
    "egress_gib": _of("egress", _QUANTITY),
    "energy_kwh": _of("energy", _QUANTITY),
}


def pieces(
    lines: Sql, spans: Sequence[Span], measures: Iterable[str], dimensions: Iterable[str] = JOB_DIMENSIONS
) -> Sql:
    """A row for each line and each span that it touches. The spans follow each other, and each belongs to a day."""
    columns = ", ".join(["day", *dimensions, *(f"{MEASURES[name]} AS {name}" for name in measures)])
    days, starts, ends = map(list, zip(*spans, strict=True))
    if len(spans) == 1:
        cut = "(SELECT %s::date AS day, %s::timestamptz AS since, %s::timestamptz AS until) span"
        values: list[Any] = [*spans[0]]
    else:
        cut = """generate_series(width_bucket(started_at, %s::timestamptz[]),
                                 width_bucket(ended_at, %s::timestamptz[])) n
            JOIN unnest(%s::date[], %s::timestamptz[], %s::timestamptz[]) WITH ORDINALITY span(day, since, until, n)
            USING (n)"""
        values = [starts, starts, days, starts, ends]
    sql = f"SELECT {columns} FROM ({lines[0]}) line CROSS JOIN {cut} WHERE started_at < until AND ended_at > since"
    return sql, [*lines[1], *values]
