"""Charges a project for the GPUs that it has booked and that no job holds.

Its own jobs on them pay as jobs, and so do those of others to whom they are lent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any

from django.db import transaction
from django.db.models import F, Min, Q, QuerySet
from django.db.models.functions import Coalesce, Least
from django.utils import timezone

from billing.ledger import Account, Usage, post_usage
from billing.models import Meter
from billing.pricing import gpu_sku, seconds_between, share_of_gpu
from projects.sql.reads import prepared
from scheduler.core.types import WHOLE
from scheduler.costs.cadence import is_due
from scheduler.inventory.models import USABLE, Device, takes_jobs
from scheduler.jobs.models import Claim
from scheduler.sharing.models import Reservation

# A claim is dated from the start of its tick, and so a little before anyone else can see it.
_TICK_ALLOWANCE = timedelta(seconds=30)
_CADENCE = {"shortest": timedelta(seconds=30), "longest": timedelta(minutes=5)}


def meter_reservations(*, at_once: bool = False) -> None:
    known_until = timezone.now() - _TICK_ALLOWANCE
    rows = _unsettled().filter(starts_at__lt=known_until).values_list("id", "starts_at", "mark", "end")
    for reservation_id, starts_at, mark, end in rows:
        if at_once or end <= known_until or is_due(starts_at, mark, known_until, **_CADENCE):
            meter_reservation(reservation_id, known_until, wait_for_jobs=True)


@transaction.atomic
def meter_reservation(reservation_id: int, until: datetime, *, wait_for_jobs: bool = False) -> None:
    """Charge it from its mark to the given time, for those of its GPUs that are in service."""
    reservation = _unsettled().filter(pk=reservation_id).select_for_update(no_key=True).first()
    if reservation is None:
        return
    start, end = reservation.metered_until or reservation.starts_at, min(until, reservation.over_at)
    booked = Device.objects.filter(uuid__in=booked_gpus(reservation))
    claims = Claim.objects.filter(device__in=booked).order_by()
    if wait_for_jobs:
        # A job may turn out to have ended at any time since its own mark.
        end = min(end, claims.filter(released_at=None).aggregate(mark=Min("member__metered_until"))["mark"] or end)
    if end <= start:
        return
    held = list(claims.filter(Q(released_at=None) | Q(released_at__gt=start), claimed_at__lt=end))
    alike: dict[tuple[int, str, str], list[Device]] = defaultdict(list)
    for device in booked.filter(USABLE, takes_jobs("node__")).select_related("node__agent__cluster"):
        alike[device.node_id, device.model, device.mig_profile].append(device)
    post_usage([usage for devices in alike.values() for usage in _unused(reservation, devices, held, start, end)])
    Reservation.objects.filter(pk=reservation_id).update(metered_until=end)


def booked_gpus(reservation: Reservation) -> set[str]:
    return {uuid for placement in reservation.placements for uuid in placement["gpus"]}


def bookings_since(project_ids: set[int], start: datetime, end: datetime) -> list[tuple[Reservation, datetime]]:
    """The projects' reservations that reach into the period, each with its real end."""
    found = _reaching_into(list(project_ids), start, end)
    return [(reservation, reservation.over_at) for reservation in found if reservation.over_at > start]


def _unsettled() -> QuerySet[Any]:
    marked = Reservation.objects.annotate(
        mark=Coalesce("metered_until", "starts_at"), end=Least("ends_at", "cancelled_at")
    )
    return marked.filter(mark__lt=F("end")).order_by("id")


def _unused(
    reservation: Reservation, devices: Sequence[Device], claims: Sequence[Claim], start: datetime, end: datetime
) -> Iterator[Usage]:
    """A line for each stretch in which the same number of these like devices was free."""
    kind, device_ids = devices[0], {device.pk for device in devices}
    account = Account(
        project_id=reservation.project_id,
        reference=str(reservation),
        simulated=reservation.simulated,
        node=kind.node.name,
        gpu_model=kind.model,
        cluster=kind.node.agent.cluster.name,
    )
    freed: Counter[datetime] = Counter()
    for claim in claims:
        if claim.device_id in device_ids:
            freed[max(claim.claimed_at, start)] -= claim.milli
            freed[min(claim.released_at or end, end)] += claim.milli
    free_milli = len(devices) * WHOLE
    for began, ended in pairwise(sorted({start, end, *(moment for moment, milli in freed.items() if milli)})):
        free_milli += freed[began]
        if free_milli > 0:
            units = Decimal(free_milli) / WHOLE * share_of_gpu(kind.model, kind.mig_profile)
            yield Usage(
                account,
                f"{reservation}:node:{kind.node_id}",
                Meter.GPU,
                began,
                ended,
                sku=gpu_sku(kind.model, kind.mig_profile),
                units=units,
                idle=units * seconds_between(began, ended),
                bookings=[(reservation.pk, start, end)],
                since=reservation.starts_at,
            )


@prepared
def _reaching_into(project_ids: list[int], start: datetime, end: datetime) -> QuerySet[Reservation]:
    return Reservation.objects.filter(project__in=project_ids, starts_at__lt=end, ends_at__gt=start).order_by("id")
