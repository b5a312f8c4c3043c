"""What reservations will still cost, whether they are used or not."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from billing.pricing import Holding, hourly_price, seconds_between
from billing.queries import load_prices
from scheduler.budgets.ceilings import rounded_up
from scheduler.inventory.models import Device
from scheduler.sharing.models import Reservation, not_over


class Booked(NamedTuple):
    start: datetime
    end: datetime
    per_hour: Decimal

    def cost_in(self, start: datetime, end: datetime) -> Decimal:
        seconds = seconds_between(max(start, self.start), min(end, self.end))
        return rounded_up(self.per_hour * max(seconds, Decimal(0)) / 3600)


def booked_costs(projects: Iterable[int], now: datetime) -> dict[int, list[Booked]]:
    found: dict[int, list[Booked]] = defaultdict(list)
    reservations = list(Reservation.objects.filter(not_over(now), project__in=projects))
    for reservation, booked in zip(reservations, priced(reservations, now), strict=True):
        found[reservation.project_id].append(booked)
    return found


def priced(reservations: list[Reservation], now: datetime) -> list[Booked]:
    if not reservations:
        return []
    prices = load_prices()
    uuids = [[uuid for placement in it.placements for uuid in placement["gpus"]] for it in reservations]
    devices = Device.objects.filter(uuid__in=[uuid for own in uuids for uuid in own])
    kinds = {uuid: (model, profile) for uuid, model, profile in devices.values_list("uuid", "model", "mig_profile")}
    found = []
    for reservation, own in zip(reservations, uuids, strict=True):
        start, end = max(reservation.starts_at, now), reservation.ends_at
        counts = Counter(kinds[uuid] for uuid in own if uuid in kinds)
        holdings = (Holding(model, profile, Decimal(count)) for (model, profile), count in counts.items())
        per_hour = sum((hourly_price(prices, it, start, until=end).total for it in holdings), Decimal(0))
        found.append(Booked(start, end, per_hour))
    return found
