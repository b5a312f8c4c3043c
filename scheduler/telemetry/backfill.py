"""Writes a past for simulated nodes, as if they had been sampled all along."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from scheduler.inventory.models import Node
from scheduler.jobs.models import Member
from scheduler.telemetry.layout import FINEST, TIERS, GpuUse, Use, slot_of
from scheduler.telemetry.models import MemberSample, MemberSummary, NodeSample, SampleMark
from scheduler.telemetry.storing import Row, copy_in, lock_marks
from scheduler.telemetry.summaries import add_to, empty_summary

UseAt = Callable[[Member, datetime], Use]
_SUMMARY_POINTS = 12
_AT_REST = GpuUse(utilisation=0, memory_used_mib=0, temperature_c=32, power_w=60)


@transaction.atomic
def backfill(nodes: Iterable[Node], use: UseAt, *, since: datetime | None = None, at_rest: GpuUse = _AT_REST) -> None:
    """Replaces the nodes' history, and their members'. `use` gives a `GpuUse` for each claim, ordered by id.

    The members that it gets come with their attempt, job, node and claims.
    """
    now = timezone.now()
    marks = lock_marks(now)
    for node in nodes:
        if not node.simulated:
            raise ValueError(f"The node {node} is real, so its history cannot be made up.")
        members = list(node.members.select_related("attempt__job").prefetch_related("claims__device"))
        ids = [member.pk for member in members]
        NodeSample.objects.filter(subject=node.pk).delete()
        MemberSample.objects.filter(subject__in=ids).delete()
        MemberSummary.objects.filter(member__in=ids).delete()
        start = since or min((member.attempt.started_at for member in members), default=now - TIERS[-1].kept)
        devices = list(node.devices.filter(present=True).order_by("id").values_list("id", flat=True))
        of_members: list[Row] = []
        of_node: list[Row] = []
        for tier in TIERS:
            period = max(start, now - tier.kept), marks[tier.step_s].until
            rows = [row for member in members for row in _rows(member, use, tier.step_s, *period)]
            of_members += rows
            of_node += _node_rows(node, devices, rows, at_rest, tier.step_s, *period)
        copy_in(MemberSample, of_members)
        copy_in(NodeSample, of_node)
        MemberSummary.objects.bulk_create((_summary(member, use, marks) for member in members), batch_size=1000)


def _slots(step_s: int, start: datetime, end: datetime) -> Iterator[datetime]:
    at = slot_of(start, step_s)
    while at < end:
        yield at
        at += timedelta(seconds=step_s)


def _devices(member: Member) -> list[int]:
    return [claim.device_id for claim in member.claims.all()]


def _rows(member: Member, use: UseAt, step_s: int, start: datetime, end: datetime) -> Iterator[Row]:
    began, ended = member.attempt.started_at, min(member.attempt.ended_at or end, end)
    if ended > start:
        devices, step = _devices(member), timedelta(seconds=step_s)
        for at in _slots(step_s, max(began, start), ended):
            first, last = max(at, began), min(at + step, ended)
            yield Row(member.pk, at, step_s, devices, use(member, first + (last - first) / 2))


def _node_rows(
    node: Node, devices: list[int], of_members: list[Row], at_rest: GpuUse, step_s: int, start: datetime, end: datetime
) -> Iterator[Row]:
    by_time = defaultdict(list)
    for row in of_members:
        by_time[row.at].append(row)
    for at in _slots(step_s, start, end):
        rows = by_time[at]
        gpus = {pk: gpu for row in rows for pk, gpu in zip(row.devices, row.use.gpus, strict=True)}
        load = min(1, sum(row.use.cpus or 0 for row in rows) * 1000 / node.cpu_milli)
        memory = min(node.memory_mib, sum(row.use.memory_used_mib or 0 for row in rows))
        yield Row(node.pk, at, step_s, devices, Use(load, memory, [gpus.get(pk, at_rest) for pk in devices]))


def _summary(member: Member, use: UseAt, marks: Mapping[int, SampleMark]) -> MemberSummary:
    until = marks[TIERS[1].step_s].until
    summary = empty_summary(member.pk, _devices(member), until)
    began = member.attempt.started_at
    length = min(member.attempt.ended_at or until, until) - began
    samples = math.ceil(length.total_seconds() / FINEST.step_s)
    points = min(samples, _SUMMARY_POINTS)
    for n in range(points):
        times = samples * (n + 1) // points - samples * n // points
        add_to(summary, use(member, began + length * (n + 0.5) / points).readings, times)
    return summary
