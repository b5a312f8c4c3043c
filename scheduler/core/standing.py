"""Where each team and project stands: its quotas, what it holds and borrows, and its fair share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.core.amounts import Load, Tally, gpu_fraction
from scheduler.core.fairshare import FairShare
from scheduler.core.history import History
from scheduler.core.quotas import Account, Quotas
from scheduler.core.types import Policy, Project, Resource, Snapshot, Team
from scheduler.core.usage import Rates

_ALWAYS_SHOWN = Resource("gpus"), Resource("cpus"), Resource("memory"), Resource("jobs")


@dataclass(frozen=True, slots=True)
class Holding:
    """In the units of `Quota`. `amounts.quantity` puts an amount into words."""

    resource: Resource
    guarantee: int
    ceiling: int | None
    used: int  # the sum of live claims
    borrowed: int  # the part of that beyond the guarantee
    idle: int  # the part of the guarantee that is not used, and may be lent


@dataclass(frozen=True, slots=True)
class Standing:
    holdings: tuple[Holding, ...]
    entitled_share: float  # of the pool, from 0 to 1, by weights, if everyone wanted more
    recent_share: float  # of the pool's dominant resource, decayed; above `entitled_share`, its jobs rank later


@dataclass(frozen=True, slots=True)
class Standings:
    teams: dict[str, Standing]
    projects: dict[str, Standing]


class Tenant(NamedTuple):
    """A running job, as far as standings need it."""

    project: str
    started_s: float
    load: Load


def standings_of(tenants: Sequence[Tenant], totals: Rates, snapshot: Snapshot, policy: Policy) -> Standings:
    """The first two stand in for the snapshot's jobs and nodes, which are slow to load from a large pool."""
    projects = dict.fromkeys((it.project for it in tenants), Project()) | dict(snapshot.projects)
    teams = {project.team: Team() for project in projects.values() if project.team} | dict(snapshot.teams)
    now_s = snapshot.now_s
    quotas = Quotas(projects, teams, now_s)
    shares = FairShare(totals, projects, teams, snapshot.history or History(), policy.usage_half_life_s)
    by_project, by_team = {name: Tally() for name in projects}, {name: Tally() for name in teams}
    for project, started_s, load in tenants:
        gpu = sum(milli for _, milli in load.gpus) * gpu_fraction(load.mig_profile)
        shares.hold(project, "", (gpu, load.cpu_milli, load.memory_mib), started_s, 1)  # No standing is a user's.
        by_project[project].add(load, 1)
        if team := projects[project].team:
            by_team[team].add(load, 1)

    total = sum(team.weight for team in teams.values()) + sum(it.weight for it in projects.values() if not it.team)
    entitled = {name: project.weight / total for name, project in projects.items()}
    for team, members in shares.members.items():
        weights = sum(projects[name].weight for name in members)
        entitled |= {name: teams[team].weight / total * projects[name].weight / weights for name in members}
    return Standings(
        {
            name: Standing(
                _holdings(account, by_team[name]), teams[name].weight / total, shares.team_share(name, now_s)
            )
            for name, account in quotas.teams.items()
        },
        {
            name: Standing(_holdings(account, by_project[name]), entitled[name], shares.project_share(name, now_s))
            for name, account in quotas.projects.items()
        },
    )


def _holdings(account: Account, tally: Tally) -> tuple[Holding, ...]:
    holdings = []
    for resource in dict.fromkeys((*_ALWAYS_SHOWN, *(quota.resource for quota in account.quotas))):
        guarantee, used = account.guarantees.get(resource, 0), tally.of(resource)
        borrowed, idle = max(used - guarantee, 0), max(guarantee - used, 0)
        holdings.append(Holding(resource, guarantee, account.ceilings.get(resource), used, borrowed, idle))
    return tuple(holdings)
