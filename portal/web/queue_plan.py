"""The queue page's timeline: GPUs in use from now on, and lanes for running jobs, planned starts and reservations."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from django.db.models import Count, Expression, Q, TextField, Value
from django.db.models.functions import Concat
from django.utils import timezone

from marketplace.quoting.forecasts import SHOWN_FOR
from portal.web.formats import percent
from projects.access import allowed_projects, require_user
from projects.actor import Actor
from scheduler.core.amounts import gpu_fraction
from scheduler.core.types import WHOLE
from scheduler.inventory.models import USABLE, Device
from scheduler.jobs.models import Attempt
from scheduler.jobs.queries import visible_jobs
from scheduler.sharing.models import Maintenance, Reservation, not_over

# The hours that an axis shows, and the hours between its marks.
SPANS = {"6h": (6, 1), "24h": (24, 3), "7d": (7 * 24, 24)}
_COLUMNS = 96
_LANES = 5
_SIMULATED = Q(node__runtime="simulated")
_POD_SLICE = Q(node__runtime="kubernetes") & ~Q(mig_profile="")  # Kubernetes does not say which card it is of.


class Waiting(NamedTuple):
    """Its times are None where there is no forecast."""

    id: int
    project_id: int
    owner_id: int
    needs: str
    time_limit_s: int
    submitted_at: datetime
    start_by: datetime | None
    made_at: datetime | None
    start: datetime | None
    finish: datetime | None

    def has_forecast(self, now: datetime) -> bool:
        return self.start is not None and self.made_at is not None and self.made_at > now - SHOWN_FOR

    def likely_start(self, now: datetime) -> datetime | None:
        start = self.start if self.has_forecast(now) else self.start_by
        return start and max(start, now)


@dataclass(slots=True)
class _Stretch:
    """Likely from `start` to `end`, and perhaps until `latest`."""

    job_id: int
    project_id: int
    owner_id: int
    gpus: float
    start: datetime
    end: datetime
    latest: datetime


@dataclass(frozen=True, slots=True)
class Horizon:
    now: datetime
    span: str

    @property
    def end(self) -> datetime:
        return self.now + timedelta(hours=SPANS[self.span][0])

    @property
    def marks(self) -> list[tuple[str, str]]:
        hours, step = SPANS[self.span]
        midnight = timezone.localtime(self.now).replace(hour=0, minute=0, second=0, microsecond=0)
        moments = (midnight + timedelta(hours=hour) for hour in range(0, hours + 48, step))
        return [
            (percent(self.share(at)), f"{at:%H:%M}" if at.hour else f"{at:%a} {at.day}")
            for at in moments
            if 0.07 < self.share(at) < 0.97
        ]

    def share(self, moment: datetime) -> float:
        return min(max((moment - self.now) / (self.end - self.now), 0), 1)

    def place(self, start: datetime, end: datetime) -> dict[str, str]:
        return {"x": percent(self.share(start)), "width": percent(max(self.share(end) - self.share(start), 0.004))}


@lru_cache(maxsize=4096)
def gpus_in(needs: str) -> float:
    fields = json.loads(needs)
    return fields["nodes"] * fields["gpu_milli"] / WHOLE * gpu_fraction(fields.get("mig_profile", ""))


def plan_ahead(actor: Actor, waiting: Sequence[Waiting], span: str) -> dict[str, Any]:
    horizon = Horizon(timezone.now(), span)
    seen = set(allowed_projects(actor).values_list("id", flat=True))
    running, planned = _running(horizon.now), _planned(waiting, horizon)
    user_id = require_user(actor).pk

    def foremost(stretches: Iterable[_Stretch], order: Any) -> list[_Stretch]:
        ranked = sorted(stretches, key=lambda it: (it.project_id not in seen or it.owner_id != user_id, order(it)))
        return sorted(ranked[:_LANES], key=lambda it: (it.start, it.end))

    shown = foremost(running, lambda it: -it.gpus), foremost(planned, lambda it: it.start)
    jobs = visible_jobs(actor).in_bulk([it.job_id for lanes in shown for it in lanes])

    def lane(it: _Stretch) -> dict[str, Any]:
        likely, perhaps = horizon.place(it.start, it.end), horizon.place(it.start, it.latest)
        times = {"start": it.start, "end": it.end, "likely": likely, "perhaps": perhaps}
        return {"job": jobs.get(it.job_id), "gpus": it.gpus, **times}

    windows = _windows(horizon, seen)
    sections = [
        ("Running", "running", list(map(lane, shown[0])), len(running)),
        ("Planned starts", "planned", list(map(lane, shown[1])), len(planned)),
        ("Reservations and maintenance", "window", windows[:_LANES], len(windows)),
    ]
    devices = Device.objects.filter(USABLE, node__retired=False, node__lost=False)
    capacity, simulated = devices.aggregate(all=_cards(~_POD_SLICE), simulated=_cards(_SIMULATED)).values()
    slices = devices.filter(_POD_SLICE).order_by().values_list("mig_profile").annotate(Count("id"))
    capacity += math.ceil(round(sum(gpu_fraction(profile) * count for profile, count in slices), 3))
    return {
        "horizon": horizon,
        "sections": [section for section in sections if section[2]],
        "capacity": capacity,
        "simulated": simulated,
        **_skyline(horizon, running, planned, capacity),
    }


def _cards(condition: Q) -> Expression:
    """Counts GPUs, and all the slices of one card as one."""
    whole, card = Q(mig_profile=""), Concat("node", Value("/"), "index", output_field=TextField())
    return Count("id", filter=condition & whole) + Count(card, filter=condition & ~whole, distinct=True)


def _running(now: datetime) -> list[_Stretch]:
    """One for each job, so an array's tasks are together."""
    rows = Attempt.objects.filter(ended_at=None).order_by()
    found: dict[int, _Stretch] = {}
    soonest = now + timedelta(seconds=1)  # One that has outlasted its forecast still runs.
    for job_id, project_id, owner_id, needs, deadline, made_at, finish in rows.values_list(
        *("job", "job__project", "job__owner", "job__needs", "deadline"),
        *("job__forecast__made_at", "job__forecast__finish_likely"),
    ):
        end = min(finish, deadline) if finish and made_at > now - SHOWN_FOR else deadline
        stretch = found.setdefault(job_id, _Stretch(job_id, project_id, owner_id, 0, now, soonest, soonest))
        stretch.gpus += gpus_in(needs)
        stretch.end, stretch.latest = max(stretch.end, end), max(stretch.latest, deadline)
    return list(found.values())


def _planned(waiting: Sequence[Waiting], horizon: Horizon) -> list[_Stretch]:
    planned = []
    for job in waiting:
        if (start := job.likely_start(horizon.now)) and start < horizon.end:
            latest = start + timedelta(seconds=job.time_limit_s)
            end = max(job.finish, start) if job.finish and job.has_forecast(horizon.now) else latest
            planned.append(_Stretch(job.id, job.project_id, job.owner_id, gpus_in(job.needs), start, end, latest))
    return planned


def _windows(horizon: Horizon, seen: set[int]) -> list[dict[str, Any]]:
    in_sight = {"starts_at__lt": horizon.end}
    lanes: list[dict[str, Any]] = []
    for booking in Reservation.objects.filter(not_over(horizon.now), **in_sight).select_related("project"):
        title = f"Reserved for {booking.project if booking.project_id in seen else 'another project'}"
        gpus = sum(len(placement["gpus"]) for placement in booking.placements)
        lanes.append({"title": title, "gpus": gpus, "start": booking.starts_at, "end": booking.ends_at})
    for outage in Maintenance.objects.filter(not_over(horizon.now), **in_sight).annotate(node_count=Count("nodes")):
        lanes.append(
            {"title": "Maintenance", "nodes": outage.node_count, "start": outage.starts_at, "end": outage.ends_at}
        )
    lanes.sort(key=lambda lane: lane["start"])
    return [lane | {"likely": horizon.place(lane["start"], lane["end"])} for lane in lanes]


def _skyline(horizon: Horizon, running: list[_Stretch], planned: list[_Stretch], capacity: int) -> dict[str, Any]:
    """Two filled outlines in a box of `_COLUMNS` by 100: the running jobs' GPUs, and the planned ones on top."""

    now, width = horizon.now, (horizon.end - horizon.now) / _COLUMNS

    def heights(stretches: list[_Stretch]) -> list[float]:
        steps = [0.0] * (_COLUMNS + 1)
        for it in stretches:
            # A column shows its first moment, so a job and the one that follows it never count together.
            steps[min(math.ceil((it.start - now) / width), _COLUMNS)] += it.gpus
            steps[min(math.ceil((it.end - now) / width), _COLUMNS)] -= it.gpus
        return list(accumulate(steps))[:_COLUMNS]

    lower = heights(running)
    # Forecasts are medians, job by job, so their sum can pass what the pool holds.
    upper = [max(min(below + above, capacity), below) for below, above in zip(lower, heights(planned), strict=True)]
    top = max(capacity, *upper) or 1

    def outline(values: list[float]) -> str:
        return "M0 100" + "".join(f"V{100 - 100 * value / top:.1f}h1" for value in values) + "V100Z"

    return {
        "columns": _COLUMNS,
        "running_path": outline(lower),
        "planned_path": outline(upper),
        "held": round(lower[0], 2),
    }
