from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models import Case, DecimalField, F, Func, Q, QuerySet, Sum, Value, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Greatest, Least, Round
from django.utils import timezone

from billing.models import Charge, Kind, Meter, Rate
from billing.pricing import NEVER, Item, Price, price_at
from projects.access import costed_projects
from projects.actor import Actor


@dataclass(frozen=True, slots=True)
class Totals:
    cost: Decimal
    gpu_seconds: Decimal
    cpu_hours: Decimal
    ram_gib_hours: Decimal
    unpriced_gpu_seconds: Decimal
    busy_gpu_seconds: Decimal
    idle_gpu_seconds: Decimal
    unknown_gpu_seconds: Decimal
    credits: Decimal
    corrections: Decimal
    # None where nothing was measured.
    storage_gib_hours: Decimal | None
    egress_gib: Decimal | None
    energy_kwh: Decimal | None


def load_prices() -> list[Price]:
    rows = Rate.objects.order_by().values_list(*(field.name for field in fields(Price)))
    return [Price(*row) for row in rows]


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


def month_of(moment: datetime) -> tuple[datetime, datetime]:
    start = timezone.localtime(moment).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return start, (start + timedelta(days=32)).replace(day=1)


def totals(charges: QuerySet[Charge], start: datetime, end: datetime) -> Totals:
    """What falls inside the period. A charge that crosses an edge counts by its share, so adjacent periods add up."""
    amount, quantity = share_inside("amount", start, end), share_inside("quantity", start, end)
    usage, gpu = Q(kind=Kind.USAGE), Q(kind=Kind.USAGE, meter=Meter.GPU)
    sums = charges.filter(ended_at__gt=start, started_at__lt=end).aggregate(
        cost=Sum(amount, default=0),
        credits=Sum(amount, filter=Q(kind=Kind.CREDIT), default=0),
        corrections=Sum(amount, filter=Q(kind=Kind.CORRECTION), default=0),
        unpriced_gpu_seconds=Sum(quantity, filter=gpu & Q(rate=None), default=0),
        busy_gpu_seconds=Sum(share_inside("busy", start, end), filter=gpu, default=0),
        idle_gpu_seconds=Sum(share_inside("idle", start, end), filter=gpu, default=0),
        **{meter: Sum(quantity, filter=usage & Q(meter=meter)) for meter in Meter.values},
    )
    gpus, cpus, ram, storage = (sums.pop(meter) for meter in (Meter.GPU, Meter.CPU, Meter.RAM, Meter.STORAGE))
    return Totals(
        gpu_seconds=gpus or Decimal(0),
        unknown_gpu_seconds=max((gpus or 0) - sums["busy_gpu_seconds"] - sums["idle_gpu_seconds"], Decimal(0)),
        cpu_hours=Meter.CPU.in_units(cpus or Decimal(0)),
        ram_gib_hours=Meter.RAM.in_units(ram or Decimal(0)),
        storage_gib_hours=storage and Meter.STORAGE.in_units(storage),
        egress_gib=sums.pop(Meter.EGRESS),
        energy_kwh=sums.pop(Meter.ENERGY),
        **sums,
    )


def share_inside(column: str, start: datetime, end: datetime = NEVER) -> Case:
    """The column's share of the period. Running totals are rounded, so that the shares of a line add up exactly."""

    def through(moment: Combinable) -> Round:
        duration = _seconds(F("started_at"), F("ended_at"))
        return Round(F(column) * _seconds(F("started_at"), moment) / duration, 10 if column == "amount" else 16)

    share = through(Least("ended_at", Value(end))) - through(Greatest("started_at", Value(start)))
    return Case(When(started_at__gte=start, ended_at__lte=end, then=F(column)), default=share)


def _seconds(start: Combinable, end: Combinable) -> Func:
    return Func(
        end, start, template="EXTRACT(EPOCH FROM %(expressions)s)", arg_joiner=" - ", output_field=DecimalField()
    )
