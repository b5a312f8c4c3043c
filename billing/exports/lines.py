"""The ledger's lines for an export, a batch at a time, so that neither memory nor a transaction is held for long."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from django.db.models import F, Max, Q, QuerySet, Value
from django.db.models.functions import Greatest, Least

from billing.models import Charge
from billing.months import month_end, month_start
from billing.queries import share_inside
from billing.reports.report import keys_of
from billing.reports.sums import Selection, begun_long_before, begun_near

Line = dict[str, Any]
_BATCH = 2000
_WORDS = ("kind", "reference", "job_name", "scenario", "queue", "preemptible", "simulated", "node", "gpu_model")
_PRICE = ("reservation", "meter", "sku", "units", "rate_id", "per_hour", "currency", "reason", "month", "late")
_SHARED = ("amount", "quantity", "busy", "idle")
_COLUMNS = ("id", "started_at", "team_id", "project_id", "user_id", "posted_at", "cluster", *_WORDS, *_PRICE)


def lines_in(selection: Selection) -> Iterator[Line]:
    """A line that crosses an edge of the period is cut there, so the export adds up to the report."""
    start, end = selection.start, selection.end
    inside = {f"{name}_inside": share_inside(name, start, end) for name in _SHARED}
    period = {"since": Greatest("started_at", Value(start)), "until": Least("ended_at", Value(end))}
    # These are few, but a search for them in order of time would read the whole ledger.
    begun_long_ago = Q(pk__in=list(Charge.objects.filter(begun_long_before(start)).values_list("pk", flat=True)))
    searches = [begun_long_ago, begun_near(start, end)] if start < end else []
    return _named(selection, searches, inside | period)


def lines_billed_in(selection: Selection, month: date) -> Iterator[Line]:
    """What the month's statements bill, whatever the selection's period: with late lines of earlier months."""
    whole = {f"{name}_inside": F(name) for name in _SHARED} | {"since": F("started_at"), "until": F("ended_at")}
    start, end = month_start(month), month_end(month)
    own = Q(started_at__gte=start, started_at__lt=end)
    return _named(selection, [Q(month=month) & ~own, Q(month=month) & own], whole)


def _named(selection: Selection, searches: list[Q], computed: dict[str, Any]) -> Iterator[Line]:
    # Lines that are posted during the export are left out, all but those whose transaction is already under way.
    newest = Charge.objects.aggregate(id=Max("id", default=0))["id"]
    names = {owner: keys_of(owner) for owner in ("team", "project", "user")}
    for search in searches:
        for line in _in_batches(Charge.objects.filter(selection.owners, search, id__lte=newest), computed):
            line |= {owner: names[owner].get(line[f"{owner}_id"]) for owner in names}
            line |= {name: line.pop(f"{name}_inside") for name in _SHARED}
            yield line


def _in_batches(lines: QuerySet[Charge], computed: dict[str, Any]) -> Iterator[Line]:
    ordered = lines.order_by("started_at", "id").values(*_COLUMNS, **computed)
    batch = list(ordered[:_BATCH])
    while batch:
        yield from batch
        started_at, last_id = batch[-1]["started_at"], batch[-1]["id"]
        later = ordered.filter(Q(started_at__gt=started_at) | Q(id__gt=last_id), started_at__gte=started_at)
        batch = list(later[:_BATCH]) if len(batch) == _BATCH else []
