"""Writes samples, rolls them up and expires them. The number of statements does not grow with the pool."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from django.db import connection, transaction

from scheduler.telemetry.layout import FINEST, TIERS, Tier, Use, slot_of
from scheduler.telemetry.models import MemberSample, MemberSummary, NodeSample, Sample, SampleMark

_LARGEST = 1e30  # An agent may send a number that a `real` cannot hold.


class Row(NamedTuple):
    subject: int
    at: datetime
    step_s: int
    devices: Sequence[int]
    use: Use


def lock_marks(now: datetime, *, wait: bool = True) -> dict[int, SampleMark]:
    """By step. Without `wait`, there are none while another writer has them."""
    if not SampleMark.objects.exists():
        first = (SampleMark(step_s=tier.step_s, until=slot_of(now, tier.step_s)) for tier in TIERS)
        SampleMark.objects.bulk_create(first, ignore_conflicts=True)
    marks = SampleMark.objects.select_for_update(skip_locked=not wait).order_by("step_s").in_bulk()
    return marks if len(marks) == len(TIERS) else {}


def copy_in(model: type[Sample], rows: Iterable[Row]) -> None:
    """`rows` may make no query."""
    statement = f"COPY {model._meta.db_table} (subject, at, step_s, devices, readings) FROM STDIN (FORMAT BINARY)"
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        copy.set_types(["int8", "timestamptz", "int4", "int8[]", "float4[]"])
        for row in rows:
            readings = [None if it is None or it > _LARGEST else round(float(it), 4) for it in row.use.readings]
            copy.write_row((row.subject, row.at, row.step_s, list(row.devices), readings))


@transaction.atomic
def roll_up(now: datetime) -> None:
    if not (marks := lock_marks(now, wait=False)):
        return
    for finer, coarser in pairwise(TIERS):
        mark, due = marks[coarser.step_s], slot_of(marks[finer.step_s].until, coarser.step_s)
        if due > mark.until:
            if finer == FINEST:
                _add_to_summaries(mark.until, due)
            for model in (NodeSample, MemberSample):
                _average(model, finer, coarser, mark.until, due)
                model.objects.filter(step_s=finer.step_s, at__lt=min(due, now - finer.kept)).delete()
                if coarser == TIERS[-1]:
                    _expire_oldest_day(model, coarser, now)
            mark.until = due
            mark.save()


def _expire_oldest_day(model: type[Sample], tier: Tier, now: datetime) -> None:
    """After the period has been shortened, months may be due at once."""
    expired = model._default_manager.filter(step_s=tier.step_s, at__lt=now - tier.kept)
    if oldest := expired.order_by("at").values_list("at", flat=True).first():
        expired.filter(at__lt=oldest + timedelta(days=1)).delete()


def _average(model: type[Sample], finer: Tier, coarser: Tier, start: datetime, end: datetime) -> None:
    """`avg` passes over nulls, so what was unknown for part of a step does not pull its mean down."""
    table = model._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO {table} (subject, at, step_s, devices, readings)
                SELECT subject, slot, %(step)s, devices, array_agg(mean ORDER BY place) FROM (
                    SELECT subject, devices, place, avg(reading)::real AS mean,
                        date_bin(make_interval(secs => %(step)s), at, 'epoch') AS slot
                    FROM {table}, unnest(readings) WITH ORDINALITY AS cell (reading, place)
                    WHERE step_s = %(finer)s AND at >= %(start)s AND at < %(end)s
                    GROUP BY subject, devices, place, slot
                ) means GROUP BY subject, slot, devices
                ON CONFLICT DO NOTHING""",
            {"step": coarser.step_s, "finer": finer.step_s, "start": start, "end": end},
        )


def _add_to_summaries(start: datetime, end: datetime) -> None:
    samples, summaries = MemberSample._meta.db_table, MemberSummary._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"""WITH news AS (
                    SELECT * FROM {samples} WHERE step_s = %(step)s AND at >= %(start)s AND at < %(end)s
                ), parts AS (
                    SELECT subject, devices, place, (reading IS NOT NULL)::int AS n, reading::float8 AS total,
                        reading AS peak
                    FROM news, unnest(readings) WITH ORDINALITY AS cell (reading, place)
                    UNION ALL
                    SELECT member_id, devices, place, n, total, peak
                    FROM {summaries}, unnest(counts, sums, peaks) WITH ORDINALITY AS cell (n, total, peak, place)
                    WHERE member_id = ANY(ARRAY(SELECT DISTINCT subject FROM news))
                ), cells AS (
                    SELECT subject, place, max(devices) AS devices, sum(n)::int AS n, sum(total) AS total,
                        max(peak) AS peak
                    FROM parts GROUP BY subject, place
                )
                INSERT INTO {summaries} (member_id, until, devices, counts, sums, peaks)
                SELECT subject, %(end)s, max(devices), array_agg(n ORDER BY place), array_agg(total ORDER BY place),
                    array_agg(peak ORDER BY place)
                FROM cells GROUP BY subject
                ON CONFLICT (member_id) DO UPDATE
                SET until = excluded.until, counts = excluded.counts, sums = excluded.sums, peaks = excluded.peaks""",
            {"step": FINEST.step_s, "start": start, "end": end},
        )
