"""Readings over time, on one axis for all that are asked for together. None is unknown."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Max, Min, Q
from django.utils import timezone

from scheduler.inventory.models import Device, Node
from scheduler.jobs.models import Attempt, Member
from scheduler.telemetry.layout import FINEST, TIERS, GpuUse, Tier, of_gpu, slot_of
from scheduler.telemetry.models import MemberSample, NodeSample, Sample, SampleMark

POINTS = 360
Values = list[float | None]


@dataclass(frozen=True, slots=True)
class GpuTrack:
    uuid: str
    index: int
    model: str
    memory_mib: int | None
    utilisation: Values
    memory_used_mib: Values
    temperature_c: Values
    power_w: Values


@dataclass(frozen=True, slots=True)
class Track:
    """Of a member, whose `cpu` is the CPUs in use, or of a node, whose `cpu` is its load from 0 to 1."""

    id: int
    cpu: Values
    memory_used_mib: Values
    gpus: list[GpuTrack]


@dataclass(frozen=True, slots=True)
class History:
    """A value is the mean of the step that starts at its time."""

    step_s: int
    times: list[datetime]
    tracks: list[Track]


def member_series(
    members: Iterable[Member], since: datetime | None = None, until: datetime | None = None, points: int = POINTS
) -> History:
    """A track for each member, in their order. The period is cut to that of their attempts."""
    members = list(members)
    attempts = Attempt.objects.filter(pk__in={member.attempt_id for member in members})
    span = attempts.aggregate(first=Min("started_at"), last=Max("ended_at"), live=Max("id", filter=Q(ended_at=None)))
    if span["first"] is None:
        return History(FINEST.step_s, [], [])
    last = timezone.now() if span["live"] else span["last"]
    since, until = max(since or span["first"], span["first"]), min(until or last, last)
    return _history(MemberSample, [member.pk for member in members], since, until, points)


def node_series(node: Node, since: datetime, until: datetime | None = None, points: int = POINTS) -> History:
    """It names no job, and holds only what the node's live readings showed to every user."""
    return _history(NodeSample, [node.pk], since, until or timezone.now(), points)


def _history(model: type[Sample], subjects: list[int], since: datetime, until: datetime, points: int) -> History:
    now, marks = timezone.now(), dict(SampleMark.objects.values_list("step_s", "until"))
    # The newest step is left out until it has been sampled, or it would pass for a gap.
    if (sampled := marks.get(FINEST.step_s, now)) > now - timedelta(seconds=2 * FINEST.step_s):
        until = min(until, sampled - timedelta.resolution)
    since, until = max(since, now - TIERS[-1].kept), min(until, now)
    tier, step_s = _resolution(now - since, (until - since).total_seconds(), points)
    first = slot_of(since, step_s) if since <= until else now
    count = int((until - first).total_seconds() // step_s) + 1 if since <= until else 0

    # Each finer tier adds what has yet to be rolled up into the one above it.
    wanted, start = Q(), first
    for each in reversed(TIERS[: TIERS.index(tier) + 1]):
        end = marks.get(each.step_s, now)
        wanted |= Q(step_s=each.step_s, at__gte=start, at__lt=end)
        start = max(start, end)
    samples = model._default_manager.filter(wanted, subject__in=subjects, at__lte=until)
    means: dict[tuple[int, int | None], _Means] = {}
    for subject, at, weight, devices, readings in samples.values_list("subject", "at", "step_s", "devices", "readings"):
        place = int((at - first).total_seconds() // step_s)
        for device, values in [(None, readings[:2]), *((pk, of_gpu(readings, n)) for n, pk in enumerate(devices))]:
            if (key := (subject, device)) not in means:
                means[key] = _Means(count, len(values))
            means[key].add(place, values, weight)
    times = [first + timedelta(seconds=step_s * n) for n in range(count)]
    return History(step_s, times, _tracks(subjects, means, count))


def _resolution(age: timedelta, length_s: float, points: int) -> tuple[Tier, int]:
    """The finest step that is still kept and gives no more than so many points, and the tier to make it from."""
    kept = [tier for tier in TIERS if age <= tier.kept + timedelta(seconds=tier.step_s)] or [TIERS[-1]]
    least_s = length_s / max(points - 2, 1)
    tier = next((it for it in reversed(kept) if it.step_s <= 2 * least_s), kept[0])
    return tier, tier.step_s * max(1, math.ceil(least_s / tier.step_s))


class _Means:
    """Of a few quantities, at each of `count` times."""

    def __init__(self, count: int, quantities: int) -> None:
        self._sums = [[0.0] * count for _ in range(quantities)]
        self._weights = [[0] * count for _ in range(quantities)]

    def add(self, place: int, values: Sequence[float | None], weight: int) -> None:
        for sums, weights, value in zip(self._sums, self._weights, values, strict=True):
            if value is not None:
                sums[place] += value * weight
                weights[place] += weight

    def columns(self) -> list[Values]:
        return [
            [round(total / weight, 3) if weight else None for total, weight in zip(sums, weights, strict=True)]
            for sums, weights in zip(self._sums, self._weights, strict=True)
        ]


def _tracks(subjects: list[int], means: Mapping[tuple[int, int | None], _Means], count: int) -> list[Track]:
    devices = Device.objects.in_bulk({device for _, device in means if device is not None})
    gpus: dict[int, list[GpuTrack]] = defaultdict(list)
    for (subject, pk), values in means.items():
        if pk is not None and (it := devices.get(pk)):
            columns = dict(zip(GpuUse._fields, values.columns(), strict=True))
            gpus[subject].append(GpuTrack(it.uuid, it.index, it.model, it.memory_mib, **columns))
    tracks = []
    for subject in subjects:
        cpu, memory = (means.get((subject, None)) or _Means(count, 2)).columns()
        tracks.append(Track(subject, cpu, memory, sorted(gpus[subject], key=lambda gpu: (gpu.index, gpu.uuid))))
    return tracks
