"""Adds up any part of the ledger: whole days from the daily sums, and the rest from the lines themselves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import BooleanField, Q, QuerySet
from django.db.models.expressions import RawSQL

from billing.days import ONE_DAY, day_of, split_by_day, start_of
from billing.models import IS_LONG, LONG_LINE, Charge
from billing.reports.models import LEVELS, DailyJobCost
from billing.reports.pieces import MEASURES, Sql, pieces
from projects.models import Project

# An array makes the planner fetch these few lines by key, whatever it believes of the two tables' sizes.
_UNSUMMED = "billing_charge.id = ANY(ARRAY(SELECT charge_id FROM billing_unsummedcharge))"


@dataclass(frozen=True, slots=True)
class Selection:
    """`only` narrows it, with lookups on the columns that the ledger and its sums share."""

    projects: QuerySet[Project]
    start: datetime
    end: datetime
    only: Mapping[str, Any] = field(default_factory=dict)

    @property
    def owners(self) -> Q:
        return Q(project_id__in=self.projects.order_by().values("pk"), **self.only)

    @property
    def lines(self) -> QuerySet[Charge]:
        return Charge.objects.filter(self.owners, begun_near(self.start, self.end) | begun_long_before(self.start))

    @property
    def unsummed_lines(self) -> QuerySet[Charge]:
        """Of any time."""
        return Charge.objects.filter(self.owners).filter(RawSQL(_UNSUMMED, (), output_field=BooleanField()))


def begun_near(start: datetime, end: datetime) -> Q:
    """With `begun_long_before`, the lines that touch a period. Each of the two has an index."""
    return Q(started_at__gte=start - LONG_LINE, started_at__lt=end, ended_at__gt=start)


def begun_long_before(start: datetime) -> Q:
    return IS_LONG & Q(started_at__lt=start - LONG_LINE, ended_at__gt=start)


def spend(projects: QuerySet[Project], start: datetime, end: datetime, **only: Any) -> Decimal:
    return add_up(Selection(projects, start, end, only), ["cost"])[0]["cost"] or Decimal(0)


def spend_by_project(projects: QuerySet[Project], start: datetime, end: datetime, **only: Any) -> dict[int, Decimal]:
    rows = add_up(Selection(projects, start, end, only), ["cost"], by=["project_id"])
    return {row["project_id"]: row["cost"] for row in rows}


def spends_by_project(selections: Sequence[Selection]) -> list[dict[int, Decimal]]:
    """`spend_by_project` of each, in one query."""
    statements = {n: sql for n, it in enumerate(selections) if (sql := _statement(it, ["cost"], ["project_id"]))}
    found: list[dict[int, Decimal]] = [{} for _ in selections]
    if statements:
        union = " UNION ALL ".join(f"SELECT {n}, * FROM ({sql}) part" for n, (sql, _) in statements.items())
        with connection.cursor() as cursor:
            cursor.execute(union, [value for _, values in statements.values() for value in values])
            for n, project_id, cost in cursor.fetchall():
                found[n][project_id] = cost
    return found


def add_up(
    selection: Selection, measures: Sequence[str] = tuple(MEASURES), by: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """A row for each group, with None where no line had a measure."""
    if not (statement := _statement(selection, measures, by)):
        return [] if by else [dict.fromkeys(measures)]
    with connection.cursor() as cursor:
        cursor.execute(*statement)
        return [dict(zip((*by, *measures), row, strict=True)) for row in cursor.fetchall()]


def each_sum(selection: Selection, measures: Sequence[str], by: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The rows of `add_up`, in the order of their groups, and fetched a few at a time."""
    if statement := _statement(selection, measures, by):
        with connection.chunked_cursor() as cursor:
            cursor.execute(f"{statement[0]} ORDER BY {', '.join(by)}", statement[1])
            while rows := cursor.fetchmany(2000):
                yield from (dict(zip((*by, *measures), row, strict=True)) for row in rows)


def _statement(selection: Selection, measures: Sequence[str], by: Sequence[str]) -> Sql | None:
    """It is one statement, so a line that is being summed meanwhile counts exactly once."""
    try:
        parts = list(parts_of(selection, measures, by))
    except EmptyResultSet:
        return None
    columns = ", ".join([*by, *(f"sum({name}) AS {name}" for name in measures)])
    sql = f"SELECT {columns} FROM ({' UNION ALL '.join(f'({part})' for part, _ in parts)}) parts"
    grouped = f"{sql} GROUP BY {', '.join(by)}" if by else sql
    return (grouped, [value for _, values in parts for value in values]) if parts else None


def parts_of(selection: Selection, measures: Sequence[str], by: Sequence[str]) -> Iterator[Sql]:
    start, end = selection.start, selection.end
    dimensions = [name for name in by if name != "day"]
    first, last = day_of(start), day_of(end)
    first += ONE_DAY * (start_of(first) < start)
    edges = [(start, end)]
    if first < last:
        since, until = start_of(first), start_of(last)
        edges = [(start, since), (until, end)]
        yield _whole_days(selection, first, last, measures, dimensions)
        spans = list(split_by_day(since, until)) if "day" in by else [(first, since, until)]
        yield pieces(sql_of(selection.unsummed_lines), spans, measures, dimensions)
    for edge in edges:
        for span in split_by_day(*edge):
            yield pieces(sql_of(replace(selection, start=span[1], end=span[2]).lines), [span], measures, dimensions)


def _whole_days(selection: Selection, first: date, last: date, measures: Sequence[str], by: Sequence[str]) -> Sql:
    named = {name.partition("__")[0] for name in (*by, *selection.only)}
    model = next((model for model, dimensions in LEVELS.items() if named <= {*dimensions}), DailyJobCost)
    return sql_of(model.objects.filter(selection.owners, day__gte=first, day__lt=last).values("day", *by, *measures))


def sql_of(rows: QuerySet[Any, Any]) -> Sql:
    sql, values = rows.query.sql_with_params()
    return sql, list(values)
