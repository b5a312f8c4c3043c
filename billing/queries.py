from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Case, DecimalField, F, Func, QuerySet, Value, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Greatest, Least, Round
from django.utils import timezone

from billing.models import Charge, Meter, Rate
from billing.pricing import NEVER, Item, Price, price_at
from projects.access import costed_projects
from projects.actor import Actor
from projects.sql.reads import prepared_and_kept


def load_prices() -> list[Price]:
    return [Price(*row) for row in _rates()]


@prepared_and_kept
def _rates() -> QuerySet[Rate, Any]:
    return Rate.objects.order_by().values_list(*(field.name for field in fields(Price)))


def rates_in_force() -> list[Rate]:
    now = timezone.now()
    begun = Rate.objects.filter(effective_from__lte=now).exclude(effective_until__lte=now).order_by("effective_from")
    newest = {rate.scope: rate for rate in begun}
    return sorted(newest.values(), key=lambda rate: (rate.meter, rate.subject))


def gpu_prices(kinds: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Decimal | None]:
    """By model and cluster, the price of an hour, or None where it has no rate."""
    prices, now = load_prices(), timezone.now()
    found = {kind: price_at(prices, Item(Meter.GPU, kind[0], cluster=kind[1]), now) for kind in kinds}
    return {kind: price.per_hour if price else None for kind, price in found.items()}


def visible_charges(actor: Actor) -> QuerySet[Charge]:
    return Charge.objects.filter(project__in=costed_projects(actor))


def share_inside(column: str, start: datetime, end: datetime = NEVER) -> Case:
    """The column's share of the period. Running totals are rounded, so that the shares of a line add up exactly."""

    def through(moment: Combinable) -> Round:
        duration = _seconds(F("started_at"), F("ended_at"))
        return Round(F(column) * _seconds(F("started_at"), moment) / duration, 10 if column == "amount" else 16)

    share = through(Least("ended_at", Value(end))) - through(Greatest("started_at", Value(start)))
    return Case(When(started_at__gte=start, ended_at__lte=end, then=F(column)), default=share)


def share_sql(value: str, places: int) -> str:
    """`share_inside` for plain SQL, where each row brings its own period in the columns `since` and `until`."""

    def through(moment: str) -> str:
        seconds = f"EXTRACT(EPOCH FROM {moment} - started_at)"
        return f"round({value} * {seconds} / EXTRACT(EPOCH FROM ended_at - started_at), {places})"

    part = f"{through('LEAST(ended_at, until)')} - {through('GREATEST(started_at, since)')}"
    return f"CASE WHEN started_at >= since AND ended_at <= until THEN {value} ELSE {part} END"


def _seconds(start: Combinable, end: Combinable) -> Func:
    return Func(
        end, start, template="EXTRACT(EPOCH FROM %(expressions)s)", arg_joiner=" - ", output_field=DecimalField()
    )
