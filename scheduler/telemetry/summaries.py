"""What members used over their whole lives. It is kept after their samples have expired."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from scheduler.inventory.models import Device
from scheduler.jobs.models import Member
from scheduler.telemetry.layout import FINEST, TIERS, GpuUse, of_gpu
from scheduler.telemetry.models import MemberSample, MemberSummary, SampleMark


@dataclass(frozen=True, slots=True)
class Stat:
    """The peak is the highest sample, so it can miss a spike between two."""

    mean: float | None
    peak: float | None
    measured_s: int


@dataclass(frozen=True, slots=True)
class GpuSummary:
    uuid: str
    index: int
    model: str
    memory_mib: int | None
    utilisation: Stat
    memory_used_mib: Stat
    temperature_c: Stat
    power_w: Stat


@dataclass(frozen=True, slots=True)
class Summary:
    cpu: Stat
    memory_used_mib: Stat
    gpus: list[GpuSummary]


def summaries_of(members: Iterable[Member | int]) -> dict[int, Summary]:
    """By member id, up to the latest sample. A member that was never sampled is left out."""
    ids = [member if isinstance(member, int) else member.pk for member in members]
    # Read before the summaries, so that a sample which is added to one meanwhile counts exactly once.
    summed_until = SampleMark.objects.filter(step_s=TIERS[1].step_s).values("until")
    waiting = MemberSample.objects.filter(subject__in=ids, step_s=FINEST.step_s, at__gte=summed_until)
    samples = list(waiting.values_list("subject", "at", "devices", "readings"))
    kept = MemberSummary.objects.in_bulk(ids)
    for member_id, at, devices, readings in samples:
        summary = kept.setdefault(member_id, empty_summary(member_id, devices, datetime.min.replace(tzinfo=at.tzinfo)))
        if at >= summary.until:
            add_to(summary, readings)
    known = Device.objects.in_bulk({pk for summary in kept.values() for pk in summary.devices})
    return {member_id: _unpacked(summary, known) for member_id, summary in kept.items()}


def empty_summary(member_id: int, devices: Sequence[int], until: datetime) -> MemberSummary:
    size = 2 + len(devices) * len(GpuUse._fields)
    return MemberSummary(
        member_id=member_id,
        until=until,
        devices=list(devices),
        counts=[0] * size,
        sums=[None] * size,
        peaks=[None] * size,
    )


def add_to(summary: MemberSummary, readings: Sequence[float | None], times: int = 1) -> None:
    for place, value in enumerate(readings):
        if value is not None:
            summary.counts[place] += times
            summary.sums[place] = (summary.sums[place] or 0) + value * times
            summary.peaks[place] = max(summary.peaks[place] or 0, value)


def _unpacked(summary: MemberSummary, devices: dict[int, Device]) -> Summary:
    stats = [
        Stat(round((total or 0) / count, 4), peak, count * FINEST.step_s) if count else Stat(None, None, 0)
        for count, total, peak in zip(summary.counts, summary.sums, summary.peaks, strict=True)
    ]
    gpus = [
        GpuSummary(it.uuid, it.index, it.model, it.memory_mib, *of_gpu(stats, place))
        for place, pk in enumerate(summary.devices)
        if (it := devices.get(pk))
    ]
    return Summary(stats[0], stats[1], sorted(gpus, key=lambda gpu: (gpu.index, gpu.uuid)))
