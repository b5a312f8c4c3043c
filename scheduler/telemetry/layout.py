"""How readings lie in a sample, and how long samples of each step are kept."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar

from django.conf import settings

_T = TypeVar("_T")


class Tier(NamedTuple):
    step_s: int
    kept: timedelta


# Each step is a multiple of the one before. docs/telemetry.md derives the bound on storage from these.
TIERS = (
    Tier(15, timedelta(hours=1)),
    Tier(60, timedelta(hours=12)),
    Tier(600, timedelta(days=4)),
    Tier(3600, timedelta(days=settings.GPUYARD_KEEP_TELEMETRY_DAYS)),
)
FINEST = TIERS[0]


class GpuUse(NamedTuple):
    utilisation: float | None = None
    memory_used_mib: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None


class Use(NamedTuple):
    """A node's `cpus` is its load, from 0 to 1."""

    cpus: float | None = None
    memory_used_mib: float | None = None
    gpus: Sequence[GpuUse] = ()

    @property
    def readings(self) -> list[float | None]:
        return [self.cpus, self.memory_used_mib, *(value for gpu in self.gpus for value in gpu)]


def of_gpu(readings: Sequence[_T], place: int) -> Sequence[_T]:
    """The part of a sample's readings that belongs to its device at that place."""
    first = 2 + place * len(GpuUse._fields)
    return readings[first : first + len(GpuUse._fields)]


def slot_of(moment: datetime, step_s: int) -> datetime:
    return datetime.fromtimestamp(moment.timestamp() // step_s * step_s, UTC)
