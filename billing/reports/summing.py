"""Moves new ledger lines into the daily sums. Readers add the lines that are still waiting, so none is ever missed."""

import time

from django.conf import settings
from django.db import connection, transaction

from billing.days import split_by_day
from billing.reports.models import JOB_DIMENSIONS, LEVELS, DailySums, SumsZone, UnsummedCharge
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
        steps = [f"by_job AS ({_summed(f'({cut}) piece', JOB_DIMENSIONS)})"]
        steps += [f"{model.__name__} AS ({_added_to(model, level, 'by_job')})" for model, level in LEVELS.items()]
        cursor.execute(f"WITH {', '.join(steps)} SELECT", values)
        cursor.execute("DELETE FROM billing_unsummedcharge WHERE charge_id = ANY(%s::bigint[])", [listed])
    return len(ids)


def _summed(source: str, dimensions: tuple[str, ...]) -> str:
    key = ", ".join(("day", *dimensions))
    return f"SELECT {key}, {', '.join(f'sum({name}) AS {name}' for name in MEASURES)} FROM {source} GROUP BY {key}"


def _added_to(model: type[DailySums], dimensions: tuple[str, ...], source: str) -> str:
    key = ", ".join(("day", *dimensions))
    sums = ", ".join(
        f"{name} = COALESCE(kept.{name} + excluded.{name}, kept.{name}, excluded.{name})" for name in MEASURES
    )
    return f"""INSERT INTO {model._meta.db_table} AS kept ({key}, {", ".join(MEASURES)})
        {_summed(source, dimensions)}
        ON CONFLICT ({key}) DO UPDATE SET {sums}"""


def _start_over(zone: SumsZone) -> None:
    """The billing time zone has changed, and with it the days."""
    for model in LEVELS:
        model.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO billing_unsummedcharge SELECT id FROM billing_charge ON CONFLICT DO NOTHING")
    zone.name = settings.TIME_ZONE
    zone.save()
