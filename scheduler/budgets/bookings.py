"""What reservations will still cost, whether they are used or not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from django.db.models.functions import Coalesce, Least

from billing.pricing import Holding, hourly_price, seconds_between
from billing.queries import load_prices
from scheduler.budgets.ceilings import rounded_up
from scheduler.inventory.models import Device
from scheduler.sharing.models import Reservation


class Booked(NamedTuple):
    start: datetime
    end: datetime
    per_hour: Decimal

    def cost_in(self, start: datetime, end: datetime) -> Decimal:
        seconds = seconds_between(max(start, self.start), min(end, self.end))
        return rounded_up(self.per_hour * max(seconds, Decimal(0)) / 3600)


def booked_costs(projects: Iterable[int]) -> dict[int, list[Booked]]:
    found: dict[int, list[Booked]] = defaultdict(list)
    marked = Reservation.objects.alias(mark=Coalesce("metered_until", "starts_at"))
    reservations = list(marked.filter(project__in=projects, mark__lt=Least("ends_at", "cancelled_at")))
    for reservation, booked in zip(reservations, priced(reservations), strict=True):
        found[reservation.project_id].append(booked)
    return found


def priced(reservations: Sequence[Reservation]) -> list[Booked]:
    """From where each has been charged to."""
    if not reservations:
        return []
    prices = load_prices()
    uuids = [[uuid for placement in it.placements for uuid in placement["gpus"]] for it in reservations]
    devices = Device.objects.filter(uuid__in=[uuid for own in uuids for uuid in own])
    kinds = {
        row[0]: row[1:] for row in devices.values_list("uuid", "model", "mig_profile", "node__agent__cluster__name")
    }
    found = []
    for reservation, own in zip(reservations, uuids, strict=True):
        start = reservation.metered_until or reservation.starts_at
        end = reservation.over_at
        counts = Counter(kinds[uuid] for uuid in own if uuid in kinds)
        holdings = (
            Holding(model, profile, Decimal(count), cluster=cluster)
            for (model, profile, cluster), count in counts.items()
        )
        per_hour = sum((hourly_price(prices, it, start, until=end).total for it in holdings), Decimal(0))
        found.append(Booked(start, end, per_hour))
    return found
