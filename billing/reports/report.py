"""Who spent what in a period, where it is heading, and what was wasted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from billing.days import split_by_day
from billing.models import Meter
from billing.reports.outlook import Outlook, forecast
from billing.reports.ranking import Ranking, top_references
from billing.reports.selecting import NONE
from billing.reports.sums import Selection, add_up, each_sum
from projects.errors import Invalid
from projects.models import Project, Team, User

GROUPINGS = {
    "team": "team_id",
    "project": "project_id",
    "user": "user_id",
    "gpu_model": "gpu_model",
    "scenario": "scenario",
    "job": "reference",
}
MAX_DAYS = 3660
_NAMELESS = {"team": "No team", "user": "No user", "gpu_model": "No GPU", "scenario": "No scenario"}
_MOST_WASTED = Ranking(("idle_cost", "idle_gpu_seconds"), 10)
_ZERO = Decimal(0)


@dataclass(slots=True)
class Group:
    """`key` selects it as a filter. A job also has its project and its user."""

    key: str = ""
    name: str = ""
    project: str | None = None
    user: str | None = None
    simulated: bool = False  # some of it is
    simulated_cost: Decimal = _ZERO
    cost: Decimal = _ZERO
    idle_cost: Decimal = _ZERO
    gpu_seconds: Decimal = _ZERO
    busy_gpu_seconds: Decimal = _ZERO
    idle_gpu_seconds: Decimal = _ZERO
    unpriced_gpu_seconds: Decimal = _ZERO

    @property
    def unknown_gpu_seconds(self) -> Decimal:
        return max(self.gpu_seconds - self.busy_gpu_seconds - self.idle_gpu_seconds, _ZERO)

    @property
    def idle_share(self) -> float | None:
        """Of the GPU time that was measured."""
        measured = self.busy_gpu_seconds + self.idle_gpu_seconds
        return float(self.idle_gpu_seconds / measured) if measured else None

    def add(self, sums: Mapping[str, Any]) -> None:
        for name in GROUP_MEASURES:
            setattr(self, name, getattr(self, name) + (sums[name] or 0))
        if sums["simulated"]:
            self.simulated, self.simulated_cost = True, self.simulated_cost + sums["cost"]


GROUP_MEASURES = ["cost", "idle_cost", "gpu_seconds", "busy_gpu_seconds", "idle_gpu_seconds", "unpriced_gpu_seconds"]


@dataclass(frozen=True, slots=True)
class Report:
    by: str
    total: Group
    by_meter: dict[str, Decimal]  # with credits and corrections, so that it adds up to the total
    groups: list[Group]
    has_more: bool
    days: dict[date, dict[str, Decimal]]  # by group; for jobs, by project
    outlook: Outlook | None  # of a period that is under way
    waste: list[Group]


@dataclass(frozen=True, slots=True)
class Totals:
    cost: Decimal
    gpu_seconds: Decimal
    cpu_hours: Decimal
    ram_gib_hours: Decimal
    unpriced_gpu_seconds: Decimal
    busy_gpu_seconds: Decimal
    idle_gpu_seconds: Decimal
    unknown_gpu_seconds: Decimal
    credits: Decimal
    corrections: Decimal
    # None where nothing was measured.
    storage_gib_hours: Decimal | None
    egress_gib: Decimal | None
    energy_kwh: Decimal | None


@transaction.atomic
def make_report(selection: Selection, by: str, *, limit: int, skip: int = 0) -> Report:
    if (selection.end - selection.start).days > MAX_DAYS:
        raise Invalid("A report covers at most ten years.", field="to")
    with connection.cursor() as cursor:
        # A month's jobs then fit in memory, and the planner does not read all months for the sake of more cores.
        cursor.execute("SET LOCAL work_mem = '32MB'; SET LOCAL max_parallel_workers_per_gather = 0")
    parts = [*(f"{meter}_cost" for meter in Meter.values), "credits", "corrections"]
    total, by_meter = Group("", "Total"), dict.fromkeys(parts, _ZERO)
    for sums in add_up(selection, [*GROUP_MEASURES, *parts], by=["simulated"]):
        total.add(sums)
        by_meter = {part: cost + (sums[part] or 0) for part, cost in by_meter.items()}
    rankings = {"waste": _MOST_WASTED} if total.idle_gpu_seconds else {}
    if by == "job":
        rankings["cost"] = Ranking(("cost",), limit + 1, skip)
    jobs = _top_jobs(selection, rankings)
    if by == "job":
        groups = jobs["cost"]
    else:
        groups = sorted(each_group(selection, by), key=lambda it: (-it.cost, it.key))[skip : skip + limit + 1]
    return Report(
        by=by,
        total=total,
        by_meter={part.removesuffix("_cost"): cost for part, cost in by_meter.items()},
        groups=groups[:limit],
        has_more=len(groups) > limit,
        days=_days(selection, "project" if by == "job" else by),
        outlook=_outlook(selection),
        waste=[job for job in jobs.get("waste", ()) if job.idle_gpu_seconds],
    )


def each_group(selection: Selection, by: str) -> Iterator[Group]:
    """In constant memory, as there may be a million jobs."""
    column = GROUPINGS[by]
    if by == "job":
        return _jobs(each_sum(selection, GROUP_MEASURES, [column, "job_name", "project_id", "user_id", "simulated"]))
    return _merged(add_up(selection, GROUP_MEASURES, [column, "simulated"]), by)


def totals_of(selection: Selection) -> Totals:
    sums = add_up(selection)[0]
    known = {name: value or _ZERO for name, value in sums.items()}
    plain = {each.name: known[each.name] for each in fields(Totals) if each.name in known}
    storage = sums["storage_gib_seconds"]
    return Totals(
        **plain | {name: sums[name] for name in ("egress_gib", "energy_kwh")},
        unknown_gpu_seconds=max(known["gpu_seconds"] - known["busy_gpu_seconds"] - known["idle_gpu_seconds"], _ZERO),
        cpu_hours=Meter.CPU.in_units(known["cpu_seconds"]),
        ram_gib_hours=Meter.RAM.in_units(known["ram_gib_seconds"]),
        storage_gib_hours=storage and Meter.STORAGE.in_units(storage),
    )


def keys_of(by: str) -> Mapping[Any, str]:
    """The names of teams, projects or users, by id."""
    match by:
        case "team":
            return dict(Team.objects.values_list("pk", "slug"))
        case "project":
            return dict(Project.objects.values_list("pk", "slug"))
        case "user":
            return dict(User.objects.values_list("pk", "username"))
    return {}


def name_of(by: str, key: str) -> str:
    return _NAMELESS[by] if key == NONE else key


def _merged(rows: Sequence[Mapping[str, Any]], by: str) -> Iterator[Group]:
    keys, groups = keys_of(by), dict[str, Group]()
    for sums in rows:
        value = sums[GROUPINGS[by]]
        key = keys.get(value, value) or NONE
        groups.setdefault(key, Group(key, name_of(by, key))).add(sums)
    return iter(groups.values())


def _jobs(rows: Iterable[Mapping[str, Any]]) -> Iterator[Group]:
    """The rows come in the order of their references. Those of one differ only if it has had another name."""
    projects, users = keys_of("project"), keys_of("user")
    for reference, parts in groupby(rows, key=itemgetter("reference")):
        job = Group(reference, reference)
        for sums in parts:
            job.name = sums["job_name"] or job.name
            job.project, job.user = projects.get(sums["project_id"]), users.get(sums["user_id"], job.user)
            job.add(sums)
        yield job


def _top_jobs(selection: Selection, rankings: Mapping[str, Ranking]) -> dict[str, list[Group]]:
    """Ranking takes a pass over all of the period's jobs, so it adds up as little as it can."""
    tops = top_references(selection, list(rankings.values()))
    chosen = replace(selection, only={**selection.only, "reference__in": [it for top in tops for it in top]})
    jobs = {job.key: job for job in each_group(chosen, "job")}
    return {name: [jobs[it] for it in top if it in jobs] for name, top in zip(rankings, tops, strict=True)}


def _outlook(selection: Selection) -> Outlook | None:
    start, end, now = selection.start, selection.end, timezone.now()
    return forecast(selection.projects, start, end, now, **selection.only) if start <= now < end else None


def _days(selection: Selection, by: str) -> dict[date, dict[str, Decimal]]:
    keys, column = keys_of(by), GROUPINGS[by]
    days: dict[date, dict[str, Decimal]] = {day: {} for day, *_ in split_by_day(selection.start, selection.end)}
    for sums in add_up(selection, ["cost"], by=["day", column]):
        days[sums["day"]][name_of(by, keys.get(sums[column], sums[column]) or NONE)] = sums["cost"]
    return days
