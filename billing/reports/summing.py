"""Moves new ledger lines into the daily sums. Readers add the lines that are still waiting, so none is ever missed."""

import time
from collections.abc import Collection

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Model

from billing.days import split_by_day
from billing.reports.models import (
    JOB_DIMENSIONS,
    LEVELS,
    MONTHLY_KEY,
    RANKED_BY,
    MonthlyJobCost,
    SumsZone,
    UnsummedCharge,
)
from billing.reports.pieces import MEASURES, pieces

_LINES_PER_BATCH = 10_000
# A backlog, as after an upgrade, must leave the worker time for metering.
_LONGEST_RUN_S = 2


def sum_new_charges() -> int:
    """Gives the number of lines that it added."""
    deadline, added = time.monotonic() + _LONGEST_RUN_S, 0
    while True:
        count = _sum_batch()
        added += count
        if count < _LINES_PER_BATCH or time.monotonic() > deadline:
            return added


@transaction.atomic
def _sum_batch() -> int:
    zone, _ = SumsZone.objects.select_for_update().get_or_create(pk=1, defaults={"name": settings.TIME_ZONE})
    if zone.name != settings.TIME_ZONE:
        _start_over(zone)
    ids = list(UnsummedCharge.objects.order_by("pk").values_list("pk", flat=True)[:_LINES_PER_BATCH])
    if not ids:
        return 0
    listed = "{" + ",".join(map(str, ids)) + "}"
    with connection.cursor() as cursor:
        lines = "SELECT * FROM billing_charge WHERE id = ANY(%s::bigint[])"
        cursor.execute(f"SELECT min(started_at), max(ended_at) FROM ({lines}) line", [listed])
        cut, values = pieces((lines, [listed]), list(split_by_day(*cursor.fetchone())), MEASURES)
        by_job = _summed(f"({cut}) piece", ("day", *JOB_DIMENSIONS), MEASURES)
        steps = [
            f"by_job AS (SELECT *, date_trunc('month', day::timestamp)::date AS month FROM ({by_job}) summed)",
            *(_added_to(model, ("day", *dimensions), MEASURES) for model, dimensions in LEVELS.items()),
            _added_to(MonthlyJobCost, MONTHLY_KEY, RANKED_BY),
        ]
        cursor.execute(f"WITH {', '.join(steps)} SELECT", values)
        cursor.execute("DELETE FROM billing_unsummedcharge WHERE charge_id = ANY(%s::bigint[])", [listed])
    return len(ids)


def _summed(source: str, key: tuple[str, ...], measures: Collection[str]) -> str:
    columns = ", ".join([*key, *(f"sum({name}) AS {name}" for name in measures)])
    return f"SELECT {columns} FROM {source} GROUP BY {', '.join(key)}"


def _added_to(model: type[Model], key: tuple[str, ...], measures: Collection[str]) -> str:
    sums = ", ".join(
        f"{name} = COALESCE(kept.{name} + excluded.{name}, kept.{name}, excluded.{name})" for name in measures
    )
    return f"""{model.__name__} AS (
        INSERT INTO {model._meta.db_table} AS kept ({", ".join([*key, *measures])}) {_summed("by_job", key, measures)}
        ON CONFLICT ({", ".join(key)}) DO UPDATE SET {sums})"""


def _start_over(zone: SumsZone) -> None:
    """The billing time zone has changed, and with it the days."""
    for model in (*LEVELS, MonthlyJobCost):
        model.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO billing_unsummedcharge SELECT id FROM billing_charge ON CONFLICT DO NOTHING")
    zone.name = settings.TIME_ZONE
    zone.save()
