"""What a job's members held, what they were seen to use, and what the ledger charged for it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from django.db.models import Sum
from django.utils import timezone

from billing.models import Charge, Kind, Meter
from scheduler.jobs.models import Job, Member
from scheduler.telemetry.layout import FINEST
from scheduler.telemetry.summaries import GpuSummary, Stat, summaries_of

MOST_MEMBERS = 2_000
UNKNOWN = Stat(None, None, 0)
_ENOUGH = 0.8


@dataclass(frozen=True, slots=True)
class Held:
    """One member's share of a job."""

    run_s: float
    cpus: float
    memory_mib: int
    cpu_use: Stat
    memory_use: Stat
    gpus: list[GpuSummary]
    paid: dict[str, Decimal]  # by meter
    gpu_hours: Decimal


@dataclass(frozen=True, slots=True)
class Reading:
    """One quantity over all members. `measured` is the share of their time that has readings."""

    mean: float | None
    peak: float | None
    measured: float
    is_reliable: bool


def held_by(job: Job) -> list[Held]:
    """The latest members that ran."""
    members = Member.objects.filter(attempt__job=job, attempt__running_at__isnull=False).order_by("-id")
    rows = list(members.values_list("id", "cpu_milli", "memory_mib", "attempt__running_at", "exited_at")[:MOST_MEMBERS])
    summaries, now = summaries_of([row[0] for row in rows]), timezone.now()
    paid: dict[str, dict[str, Decimal]] = defaultdict(dict)
    gpu_hours: dict[str, Decimal] = defaultdict(Decimal)
    sources = [str(Member(pk=row[0])) for row in rows]
    charges = Charge.objects.filter(reference=job.reference, kind=Kind.USAGE, source__in=sources)
    for source, meter, amount, used in charges.values_list("source", "meter").annotate(Sum("amount"), Sum("quantity")):
        paid[source][meter] = amount
        if meter == Meter.GPU:
            gpu_hours[source] = used / 3600
    held = []
    for source, (member_id, cpu_milli, memory_mib, began, ended) in zip(sources, rows, strict=True):
        summary = summaries.get(member_id)
        use = (summary.cpu, summary.memory_used_mib, summary.gpus) if summary else (UNKNOWN, UNKNOWN, [])
        run_s = max(((ended or now) - (began or now)).total_seconds(), 0)
        held.append(Held(run_s, cpu_milli / 1000, memory_mib, *use, paid[source], gpu_hours[source]))
    return held


def reading_of(stats: Iterable[tuple[float, Stat]]) -> Reading:
    """From each part's run time and readings. It is reliable only if no part was out of sight for long."""
    parts = list(stats)
    known = [stat for _, stat in parts if stat.mean is not None]
    if not (measured_s := sum(stat.measured_s for stat in known)):
        return Reading(None, None, 0, is_reliable=False)
    measured = sum(min(stat.measured_s, run_s) for run_s, stat in parts) / (sum(run_s for run_s, _ in parts) or 1)
    has_gaps = any(stat.measured_s < _ENOUGH * run_s - 2 * FINEST.step_s for run_s, stat in parts)
    return Reading(
        mean=sum((stat.mean or 0) * stat.measured_s for stat in known) / measured_s,
        peak=max(stat.peak or 0 for stat in known),
        measured=measured,
        is_reliable=measured >= _ENOUGH and not has_gaps,
    )
