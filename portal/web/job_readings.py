"""The series behind the job page's charts."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from math import ceil
from typing import Any

from django.db.models import F
from django.utils import timezone

from scheduler.inventory.telemetry import gpu_reading
from scheduler.jobs.models import Attempt, Job, Member
from scheduler.jobs.queries import resources_of
from scheduler.telemetry.series import Values, member_series

_PERIODS = {"15m": timedelta(minutes=15), "1h": timedelta(hours=1), "6h": timedelta(hours=6), "1d": timedelta(days=1)}
_POINTS = 180
_MOST_MEMBERS, _MOST_SHOWN, _MOST_GPUS, _ATTEMPTS_SHOWN = 1_000, 64, 128, 10
_OF_GPUS = {"utilisation": "utilisation", "vram": "memory_used_mib", "temperature": "temperature_c", "power": "power_w"}


def readings_of(job: Job, *, period: str, part: str) -> dict[str, Any]:
    """A part is a rank, a task or a replica. Its line goes on from one attempt to the next, whatever the node."""
    asked, parts = resources_of(job), _parts(job)
    room = min(_MOST_SHOWN, max(_MOST_GPUS // max(ceil(asked["gpus"]), 1), 1))
    shown = {part: parts[part]} if part in parts else dict(islice(parts.items(), room))
    names = {member.pk: name for name, members in shown.items() for member in members[:_ATTEMPTS_SHOWN]}
    members = [member for members in shown.values() for member in members[:_ATTEMPTS_SHOWN]]
    since = (job.ended_at or timezone.now()) - _PERIODS[period] if period in _PERIODS else None
    history = member_series(members, since=since, points=_POINTS)

    lines: dict[str, dict[str, Values]] = defaultdict(dict)
    limits = {
        "utilisation": 1.0,
        "cpu": max((member.cpu_milli / 1000 for member in members), default=0),
        "ram": max((member.memory_mib for member in members), default=0),
        "vram": max((gpu.memory_mib or 0 for track in history.tracks for gpu in track.gpus), default=0),
    }

    def add(chart: str, name: str, values: Values) -> None:
        later = lines[chart].get(name, values)
        lines[chart][name] = [old if new is None else new for new, old in zip(later, values, strict=True)]

    for track in history.tracks:
        name = names[track.id]
        add("cpu", name, track.cpu)
        add("ram", name, track.memory_used_mib)
        for number, gpu in enumerate(track.gpus):  # Numbered as the job's program sees them.
            for chart, field in _OF_GPUS.items():
                add(chart, f"{name}, GPU {number}" if len(shown) > 1 else f"GPU {number}", getattr(gpu, field))
    return {
        "times": [int(at.timestamp()) for at in history.times],
        "step_s": history.step_s,
        "zone": timezone.get_current_timezone_name(),
        "charts": {
            chart: {"limit": limits.get(chart) or None, "lines": [{"name": k, "values": v} for k, v in named.items()]}
            for chart, named in lines.items()
        },
        "parts": list(parts),
        "shown": len(shown),
    }


def load_now(job: Job, attempts: Sequence[Attempt]) -> float | None:
    """The mean utilisation of a running job's own whole GPUs, if all of them tell it."""
    if job.task_count > 1 or job.is_service or resources_of(job)["gpus"] < 1:
        return None
    members = [member for attempt in attempts[:1] if not attempt.ended_at for member in attempt.members.all()]
    loads = [gpu_reading(it.node, claim.device.uuid).get("utilisation") for it in members for claim in it.claims.all()]
    known = [load for load in loads if load is not None]
    return sum(known) / len(known) if known and len(known) == len(loads) else None


def _parts(job: Job) -> dict[str, list[Member]]:
    """Each part's members, the latest first. The parts of the latest attempts come first too."""
    members = Member.objects.filter(attempt__job=job).order_by("-attempt", "rank")
    members = members.annotate(task_index=F("attempt__task__index")).only("attempt", "rank", "cpu_milli", "memory_mib")
    is_gang = resources_of(job)["nodes"] > 1
    parts: dict[str, list[Member]] = defaultdict(list)
    for member in members[:_MOST_MEMBERS]:
        index = vars(member)["task_index"]
        words = [f"{'replica' if job.is_service else 'task'} {index}"] * (index is not None)
        parts[", ".join(words + [f"rank {member.rank}"] * is_gang).capitalize() or "The job"].append(member)
    return parts
