"""How much of the pool each team, project and user has had lately, against what its weight entitles it to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import log

import numpy as np

from scheduler.core.amounts import gpu_fraction
from scheduler.core.history import History, Owner
from scheduler.core.pool import CPU, MEMORY, Pool
from scheduler.core.types import WHOLE, Project, Running, Team
from scheduler.core.usage import Decayed, Rates, rates_of

# Less than this share of the pool counts as none, so that a trifle of usage decides nothing.
NEGLIGIBLE_SHARE = 0.001
# In ranking, this part of what is held now counts as used already. Otherwise a start would change nothing until
# hours later, and one project could take a whole idle pool in one pass.
HELD_WEIGHT = 0.05

_NO_PROJECT, _NO_TEAM, _NOTHING = Project(), Team(), Decayed()


@dataclass(slots=True)
class _Held:
    """The usage of a user's running jobs: what they hold, less a step that fades from each start."""

    jobs: int = 0
    rates: Rates = (0, 0, 0)
    starts: Decayed = field(default_factory=Decayed)


def totals_of(pool: Pool) -> Rates:
    counts = np.bincount(pool.kind[pool.kind >= 0]).tolist()
    gpus = sum(gpu_fraction(gpu.mig_profile) * count for gpu, count in zip(pool.kinds, counts, strict=True))
    return WHOLE * gpus, float(pool.capacity[CPU].sum()), float(pool.capacity[MEMORY].sum())


class FairShare:
    def __init__(
        self,
        totals: Rates,
        projects: Mapping[str, Project],
        teams: Mapping[str, Team],
        history: History,
        half_life_s: float,
    ) -> None:
        self._projects, self._teams, self._history, self._half_life_s = projects, teams, history, half_life_s
        self._per_unit = tuple(1 / total if total else 0 for total in totals)
        self._held: dict[str, dict[str, _Held]] = {}  # by project and user
        self.members: dict[str, list[str]] = {}
        for name in sorted(projects):
            if projects[name].team:
                self.members.setdefault(projects[name].team, []).append(name)

    def add(self, running: Running, sign: int) -> None:
        self.hold(running.request.project, running.request.user, rates_of(running), running.started_s, sign)

    def hold(self, project: str, user: str, rates: Rates, started_s: float, sign: int) -> None:
        users = self._held.setdefault(project, {})
        held = users.get(user) or users.setdefault(user, _Held())
        gpu, cpu, memory = held.rates
        held.jobs += sign
        held.rates = gpu + sign * rates[0], cpu + sign * rates[1], memory + sign * rates[2]
        held.starts.add(rates, sign, started_s, self._half_life_s)
        if not held.jobs:
            del users[user]

    def dominant(self, rates: Rates) -> float:
        """The largest share of any one of the pool's resources."""
        gpu, cpu, memory = self._per_unit
        return max(rates[0] * gpu, rates[1] * cpu, rates[2] * memory, 0)

    def project(self, name: str) -> Project:
        return self._projects.get(name, _NO_PROJECT)

    def team(self, name: str) -> Team:
        return self._teams.get(name, _NO_TEAM)

    def user_usage(self, owner: Owner, now_s: float, held_weight: float = 0) -> Rates:
        held = self._held.get(owner[0], {}).get(owner[1])
        return self._usage(self._history.usage.get(owner), [held] if held else [], now_s, held_weight)

    def project_usage(self, name: str, now_s: float, held_weight: float = 0) -> Rates:
        return self._usage(self._history.project_usage.get(name), self._held.get(name, {}).values(), now_s, held_weight)

    def project_share(self, name: str, now_s: float) -> float:
        return self.dominant(self.project_usage(name, now_s))

    def team_share(self, team: str, now_s: float) -> float:
        return self.dominant(_total(self.project_usage(name, now_s) for name in self.members.get(team, ())))

    def _usage(self, ended: Decayed | None, running: Iterable[_Held], now_s: float, held_weight: float) -> Rates:
        gpu, cpu, memory = (ended or _NOTHING).at(now_s, self._half_life_s)
        for held in running:
            rates, faded = held.rates, held.starts.at(now_s, self._half_life_s)
            gpu += rates[0] * (1 + held_weight) - faded[0]
            cpu += rates[1] * (1 + held_weight) - faded[1]
            memory += rates[2] * (1 + held_weight) - faded[2]
        return gpu, cpu, memory


class Pressures:
    """For one pass: the logarithm of usage over entitlement, averaged over team, project and user.

    An account's entitlement is divided among those of its members that wait, so a team gains nothing by having
    more projects, nor a project by having more users.
    """

    def __init__(self, shares: FairShare, waiting: Iterable[Owner], now_s: float) -> None:
        self._shares, self._now_s = shares, now_s
        self._user_weights: dict[str, float] = {}  # their sum, by project
        self._project_weights: dict[str, float] = {}  # by team
        for project, user in waiting:
            settings = shares.project(project)
            if project not in self._user_weights:
                self._project_weights[settings.team] = self._project_weights.get(settings.team, 0) + settings.weight
            self._user_weights[project] = self._user_weights.get(project, 0) + settings.user_weights.get(user, 1)
        self._found: dict[Owner, float] = {}
        self._project_usage: dict[str, Rates] = {}
        self._team_shares: dict[str, float] = {}

    def of(self, owner: Owner) -> float:
        if (found := self._found.get(owner)) is None:
            found = self._found[owner] = self._work_out(owner)
        return found

    def changed(self, project: str) -> None:
        """Call it when the project has started a job."""
        self._found.clear()
        self._project_usage.pop(project, None)
        self._team_shares.pop(self._shares.project(project).team, None)

    def _work_out(self, owner: Owner) -> float:
        shares, (project, user) = self._shares, owner
        settings = shares.project(project)
        team_weight = project_weight = settings.weight
        team_share = project_share = shares.dominant(self._usage_of(project))
        if team := settings.team:
            if team not in self._team_shares:
                self._team_shares[team] = shares.dominant(_total(map(self._usage_of, shares.members[team])))
            team_weight, team_share = shares.team(team).weight, self._team_shares[team]
            project_weight = team_weight * settings.weight / self._project_weights[team]
        user_weight = project_weight * settings.user_weights.get(user, 1) / self._user_weights[project]
        user_share = shares.dominant(shares.user_usage(owner, self._now_s, HELD_WEIGHT))
        used = (team_share + NEGLIGIBLE_SHARE) * (project_share + NEGLIGIBLE_SHARE) * (user_share + NEGLIGIBLE_SHARE)
        return log(used / (team_weight * project_weight * user_weight)) / 3

    def _usage_of(self, project: str) -> Rates:
        if project not in self._project_usage:
            self._project_usage[project] = self._shares.project_usage(project, self._now_s, HELD_WEIGHT)
        return self._project_usage[project]


def _total(usages: Iterable[Rates]) -> Rates:
    gpu, cpu, memory = map(sum, zip((0, 0, 0), *usages, strict=True))
    return gpu, cpu, memory
