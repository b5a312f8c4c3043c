"""The jobs that cost or wasted most. Floats are exact enough to rank by, and much faster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connection

from billing.months import month_at, month_start, next_month
from billing.reports.models import MonthlyJobCost
from billing.reports.pieces import Sql, pieces
from billing.reports.sums import Selection, parts_of, sql_of


class Ranking(NamedTuple):
    """The largest by the first measure, and then by the next. They are among `RANKED_BY`."""

    measures: tuple[str, ...]
    limit: int
    skip: int = 0


def top_references(selection: Selection, rankings: Sequence[Ranking]) -> list[list[str]]:
    """A list for each ranking, all from one pass."""
    measures = list(dict.fromkeys(name for it in rankings for name in it.measures))
    try:
        parts = list(_parts(selection, measures)) if rankings else []
    except EmptyResultSet:
        parts = []
    if not parts:
        return [[] for _ in rankings]
    floats = ", ".join(f"{name}::float8" for name in measures)
    rows = " UNION ALL ".join(f"SELECT reference, {floats} FROM ({sql}) part" for sql, _ in parts)
    sums = ", ".join(f"sum({name}) AS {name}" for name in measures)
    orders = (", ".join(f"{name} DESC NULLS LAST" for name in it.measures) for it in rankings)
    tops = ", ".join(f"ARRAY(SELECT reference FROM sums ORDER BY {by}, reference LIMIT %s OFFSET %s)" for by in orders)
    values = [value for _, values in parts for value in values] + [n for it in rankings for n in (it.limit, it.skip)]
    with connection.cursor() as cursor:
        cursor.execute(f"WITH sums AS (SELECT reference, {sums} FROM ({rows}) parts GROUP BY 1) SELECT {tops}", values)
        return list(cursor.fetchone())


def _parts(selection: Selection, measures: Sequence[str]) -> Iterator[Sql]:
    """Whole months come from their own sums, which know of no filter but the project."""
    first, last = month_at(selection.start), month_at(selection.end)
    first = next_month(first) if month_start(first) < selection.start else first
    rest = [selection]
    if first < last and not selection.only:
        since, until = month_start(first), month_start(last)
        rest = [replace(selection, end=since), replace(selection, start=until)]
        months = MonthlyJobCost.objects.filter(selection.owners, month__gte=first, month__lt=last)
        yield sql_of(months.values("reference", *measures))
        yield pieces(sql_of(selection.unsummed_lines), [(first, since, until)], measures, ["reference"])
    for part in rest:
        yield from parts_of(part, measures, ["reference"])
