"""Sums what every GPU draws, whether or not a job holds it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from django.db import transaction
from django.db.models import F

from billing.days import split_by_day
from billing.fleet.models import EnergyMark, FleetEnergy

# A reading of power speaks for the time since the last only if that is short. A counter bridges any gap.
_LONGEST_SAMPLE = timedelta(minutes=5)
# More than any card draws, so a counter that jumped, or a host that lies, does not spoil the month.
_MOST_WATTS = 10_000


@dataclass(frozen=True, slots=True)
class CardReading:
    card: str
    model: str
    at: datetime
    energy_j: float | None
    power_w: float | None


@transaction.atomic
def record_energy(readings: Sequence[CardReading]) -> None:
    marks = EnergyMark.objects.select_for_update().order_by("card").in_bulk([reading.card for reading in readings])
    newer = [it for it in readings if it.card not in marks or it.at > marks[it.card].at]
    joules: dict[tuple[date, str], float] = defaultdict(float)
    seconds: dict[tuple[date, str], float] = defaultdict(float)
    for reading in newer:
        mark = marks.get(reading.card)
        if mark and (watts := _mean_watts(mark, reading)) is not None and watts <= _MOST_WATTS:
            for day, start, end in split_by_day(mark.at, reading.at):
                seconds[day, reading.model] += (end - start).total_seconds()
                joules[day, reading.model] += (end - start).total_seconds() * watts
    for day, model in seconds:
        row, _ = FleetEnergy.objects.get_or_create(day=day, gpu_model=model)
        row.joules, row.seconds = F("joules") + joules[day, model], F("seconds") + seconds[day, model]
        row.save()
    EnergyMark.objects.bulk_create(
        [EnergyMark(reading.card, reading.at, reading.energy_j) for reading in newer],
        batch_size=2000,
        update_conflicts=True,
        unique_fields=["card"],
        update_fields=["at", "energy_j"],
    )


def _mean_watts(mark: EnergyMark, reading: CardReading) -> float | None:
    """A counter that went down was reset with its driver."""
    gap = reading.at - mark.at
    if mark.energy_j is not None and reading.energy_j is not None and reading.energy_j >= mark.energy_j:
        return (reading.energy_j - mark.energy_j) / gap.total_seconds()
    return reading.power_w if gap <= _LONGEST_SAMPLE else None
