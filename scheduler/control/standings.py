"""Where the teams and projects that an actor can see stand: fair share, and quota against use."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from django.db.models import Count, Sum
from django.utils import timezone

from projects.access import allowed_projects, visible_teams
from projects.actor import Actor
from scheduler.control.memory import load_history
from scheduler.core import standing as core
from scheduler.core.amounts import Load, gpu_fraction
from scheduler.core.types import WHOLE, Snapshot
from scheduler.inventory.models import Device, Node
from scheduler.jobs.models import Claim, Member
from scheduler.sharing.loading import CORE_UNITS, load_accounts, load_policy


@dataclass(frozen=True, slots=True)
class Holding:
    """In a quota's units: GPUs, CPUs, GiB or jobs."""

    resource: str
    gpu_model: str
    mig_profile: str
    guarantee: float
    ceiling: float | None
    used: float
    borrowed: float
    idle: float


@dataclass(frozen=True, slots=True)
class Standing:
    team: str | None
    project: str | None  # None in a team's own row
    weight: float
    entitled_share: float
    recent_share: float
    holdings: list[Holding]
    user_weights: Mapping[str, float] = field(default_factory=dict)


def visible_standings(actor: Actor) -> list[Standing]:
    """Each team before its projects, and then the projects with no team."""
    devices = Device.objects.filter(present=True, node__retired=False).order_by()
    kinds = list(devices.values_list("model", "mig_profile").annotate(Count("id")))
    accounts = load_accounts(frozenset(model for model, _, _ in kinds))
    snapshot = Snapshot(timezone.now().timestamp(), (), (), (), *accounts, history=load_history())
    hosts = Node.objects.filter(retired=False).aggregate(Sum("cpu_milli"), Sum("memory_mib"))
    gpus = WHOLE * sum(gpu_fraction(profile) * count for _, profile, count in kinds)
    totals = gpus, hosts["cpu_milli__sum"] or 0, hosts["memory_mib__sum"] or 0
    found = core.standings_of(_tenants(), totals, snapshot, load_policy())
    teams = set(visible_teams(actor).values_list("slug", flat=True))
    projects = set(allowed_projects(actor).values_list("slug", flat=True))
    rows = [
        Standing(slug, None, team.weight, *_figures(found.teams[slug]))
        for slug, team in snapshot.teams.items()
        if slug in teams
    ]
    rows += [
        Standing(project.team or None, slug, project.weight, *_figures(found.projects[slug]), project.user_weights)
        for slug, project in snapshot.projects.items()
        if slug in projects
    ]
    return sorted(rows, key=lambda row: (row.team is None, row.team or "", row.project or ""))


def _tenants() -> list[core.Tenant]:
    members = Member.objects.filter(released=False).order_by()
    started: dict[int, tuple[str, float]] = {}
    attempt_of: dict[int, int] = {}
    cpus: Counter[int] = Counter()
    memory: Counter[int] = Counter()
    for pk, attempt, project, started_at, cpu_milli, memory_mib in members.values_list(
        "id", "attempt", "attempt__job__project__slug", "attempt__started_at", "cpu_milli", "memory_mib"
    ):
        attempt_of[pk], started[attempt] = attempt, (project, started_at.timestamp())
        cpus[attempt] += cpu_milli
        memory[attempt] += memory_mib
    gpus: dict[int | None, list[tuple[str | None, int]]] = defaultdict(list)
    profiles: dict[int | None, str] = {}
    claims = Claim.objects.filter(released_at=None).order_by()
    by_kind = claims.values_list("member", "device__model", "device__mig_profile", "device__present")
    for pk, model, profile, present, milli in by_kind.annotate(Sum("milli")):
        gpus[attempt_of.get(pk)].append((model if present else None, milli))
        profiles[attempt_of.get(pk)] = profile
    return [
        core.Tenant(*who, Load(tuple(gpus[attempt]), profiles.get(attempt, ""), cpus[attempt], memory[attempt]))
        for attempt, who in started.items()
    ]


def _figures(standing: core.Standing) -> tuple[float, float, list[Holding]]:
    return round(standing.entitled_share, 4), round(standing.recent_share, 4), list(map(_holding, standing.holdings))


def _holding(holding: core.Holding) -> Holding:
    resource = holding.resource

    def amount(value: int) -> float:
        return round(value / CORE_UNITS[resource.kind], 3)

    return Holding(
        resource=resource.kind,
        gpu_model=resource.label,
        mig_profile=resource.mig_profile,
        guarantee=amount(holding.guarantee),
        ceiling=None if holding.ceiling is None else amount(holding.ceiling),
        used=amount(holding.used),
        borrowed=amount(holding.borrowed),
        idle=amount(holding.idle),
    )
