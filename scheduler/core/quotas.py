"""What teams and projects hold, against their ceilings, guarantees and budgets, and arrays against their throttles."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from math import inf
from typing import Literal, NamedTuple

from scheduler.core.amounts import Load, Tally, counts_as, number, quantity
from scheduler.core.needs import UNBOUNDED, Leeway, Need
from scheduler.core.types import Project, Quota, Request, Resource, Team, Wait

_ZERO, _ENDLESS = Decimal(0), Decimal("Infinity")


@dataclass(slots=True, eq=False)
class Account:
    """A team or a project."""

    level: Literal["team", "project"]
    name: str
    quotas: tuple[Quota, ...]
    headroom: Decimal | None
    ceilings: dict[Resource, int] = field(default_factory=dict)  # those in force
    guarantees: dict[Resource, int] = field(default_factory=dict)
    ended: set[Resource] = field(default_factory=set)  # capped, and every grant is over
    held: Tally = field(default_factory=Tally)  # live claims, and the room kept for waiting jobs
    staying: Tally = field(default_factory=Tally)  # without stopping jobs, and those that are merely protected

    def set_time(self, now_s: float) -> None:
        capped = [quota.resource for quota in self.quotas if quota.ceiling is not None]
        self.ceilings, self.guarantees, self.ended = dict.fromkeys(capped, 0), {}, set(capped)
        for quota in self.quotas:
            if quota.until_s is not None and quota.until_s <= now_s:
                continue
            resource = quota.resource
            self.ended.discard(resource)
            if quota.from_s is not None and now_s < quota.from_s:
                continue
            if resource in self.ceilings:
                self.ceilings[resource] += quota.guarantee if quota.ceiling is None else quota.ceiling
            if quota.guarantee and resource.kind != "jobs":
                self.guarantees[resource] = self.guarantees.get(resource, 0) + quota.guarantee

    def shelters(self, load: Load, gone: Tally | None = None) -> bool:
        """Whether a running job is inside the guarantee, once the other jobs that are `gone` have left."""
        touched = [resource for resource in self.guarantees if load.of(resource)]
        return (
            bool(touched)
            and all(self.staying.of(it) - (gone.of(it) if gone else 0) <= self.guarantees[it] for it in touched)
            and all(
                any(resource.kind == "gpus" and counts_as(resource, model, load.mig_profile) for resource in touched)
                for model, _ in load.gpus
            )
        )


class Limit(NamedTuple):
    resource: Resource
    left: float
    account: Account | None = None


class Entitlement(NamedTuple):
    """The guarantee that a waiting job fits inside, and how it must be placed to stay there."""

    account: Account
    leeway: Leeway


@dataclass(slots=True)
class _Answers:
    """What a project's jobs have been told since anything changed. Thousands of them ask the same."""

    affordable: Decimal
    counts_hosts: bool  # some quota is of CPUs or memory
    admitted: dict[Hashable, Leeway | Wait] = field(default_factory=dict)
    entitled: dict[Hashable, Entitlement | None] = field(default_factory=dict)


def asked(need: Need, resource: Resource) -> float:
    """The least of the resource that the job takes, if its GPUs are of the resource's models."""
    shape = need.shape
    if resource.kind == "gpus":
        return shape.nodes * shape.gpu_milli if shape.mig_profile == resource.mig_profile else 0
    if resource.kind == "jobs":
        return 1
    return shape.nodes * (need.cpu if resource.kind == "cpus" else need.memory).smallest


def narrow(need: Need, limits: Iterable[Limit], leeway: Leeway = UNBOUNDED) -> Leeway | Limit:
    """The leeway that keeps the job inside all the limits, or a limit that it cannot keep to."""
    barred, cpu_milli, memory_mib = leeway
    for limit in limits:
        resource, left, _ = limit
        if asked(need, resource) > max(left, 0):
            if resource.models is None:
                return limit
            if resource.models & need.hardware.models:
                barred |= resource.models
                if need.hardware.models <= barred:
                    return limit
        elif resource.kind == "cpus" and need.cpu.wanted is not need.cpu.least:
            cpu_milli = min(cpu_milli, max(left, 0) // need.shape.nodes)
        elif resource.kind == "memory" and need.memory.wanted is not need.memory.least:
            memory_mib = min(memory_mib, max(left, 0) // need.shape.nodes)
    narrowed = Leeway(barred, cpu_milli, memory_mib)
    return leeway if narrowed == leeway else narrowed


class Quotas:
    def __init__(self, projects: Mapping[str, Project], teams: Mapping[str, Team], now_s: float) -> None:
        self.teams = {name: Account("team", name, team.quotas, team.headroom) for name, team in teams.items()}
        self.projects = {name: Account("project", name, it.quotas, it.headroom) for name, it in projects.items()}
        self.team_of = {name: project.team for name, project in projects.items() if project.team}
        # Only accounts with something to enforce are counted.
        self._accounts = {
            name: tuple(
                account
                for account in (self.projects[name], self.teams.get(project.team))
                if account and (account.quotas or account.headroom is not None)
            )
            for name, project in projects.items()
        }
        self.enforced = any(self._accounts.values())
        self._group_sizes: Counter[str] = Counter()
        self._sharing_a_cost: Counter[tuple[str, str, Decimal]] = Counter()
        self._limits: dict[tuple[Account, bool], list[Limit]] = {}
        self._answers: dict[str, _Answers] = {}
        self.next_change_s = -inf
        self.set_time(now_s)

    def set_time(self, now_s: float) -> bool:
        """Puts in force the grants of that moment, and tells whether any may have changed."""
        if now_s < self.next_change_s:
            return False
        accounts = [*self.teams.values(), *self.projects.values()]
        for account in accounts:
            account.set_time(now_s)
        dates = [date for account in accounts for quota in account.quotas for date in (quota.from_s, quota.until_s)]
        self.next_change_s = min((date for date in dates if date is not None and date > now_s), default=inf)
        self.guaranteed = {name for name, own in self._accounts.items() if any(it.guarantees for it in own)}
        self._limits.clear()
        self._answers.clear()
        return True

    def set_headrooms(self, projects: Mapping[str, Project], teams: Mapping[str, Team]) -> None:
        """Forgets what has been spent. The same accounts must have budgets as before."""
        for name, project in projects.items():
            self.projects[name].headroom = project.headroom
        for name, team in teams.items():
            self.teams[name].headroom = team.headroom
        self._sharing_a_cost.clear()
        self._answers.clear()

    def accounts(self, project: str) -> tuple[Account, ...]:
        return self._accounts.get(project, ())

    def add(self, request: Request, load: Load, sign: int, *, staying: bool) -> None:
        self._answers.clear()
        if request.group:
            self._group_sizes[request.group] += sign
        for account in self._accounts.get(request.project, ()):
            account.held.add(load, sign)
            if staying:
                account.staying.add(load, sign)
            if self._limits:
                self._limits.pop((account, False), None)
                self._limits.pop((account, True), None)

    def spend(self, request: Request, sign: int) -> None:
        self._answers.clear()
        if request.cost and request.group:
            key = request.project, request.group, request.cost
            self._sharing_a_cost[key] += sign
            if self._sharing_a_cost[key] != (sign > 0):
                return
        for account in self.accounts(request.project):
            if account.headroom is not None:
                account.headroom -= sign * request.cost

    def admit(self, request: Request, need: Need) -> Leeway | Wait:
        if request.group_limit is not None and self._group_sizes[request.group] >= request.group_limit:
            return Wait("throttle", f"its array runs at most {request.group_limit:,} at a time")
        if not self.enforced:
            return UNBOUNDED
        answers = self._answers.get(request.project) or self._begin_answers(request.project)
        if request.cost > answers.affordable:
            return self._admit(request, need)
        key = need if answers.counts_hosts else need.size
        return answers.admitted.get(key) or answers.admitted.setdefault(key, self._admit(request, need))

    def _begin_answers(self, project: str) -> _Answers:
        accounts = self.accounts(project)
        affordable = min((max(it.headroom, _ZERO) for it in accounts if it.headroom is not None), default=_ENDLESS)
        counts_hosts = any(quota.resource.kind in ("cpus", "memory") for it in accounts for quota in it.quotas)
        return self._answers.setdefault(project, _Answers(affordable, counts_hosts))

    def _admit(self, request: Request, need: Need) -> Leeway | Wait:
        leeway = UNBOUNDED
        for account in self._accounts.get(request.project, ()):
            if (
                account.headroom is not None
                and request.cost > max(account.headroom, _ZERO)
                and not self._sharing_a_cost[request.project, request.group, request.cost]
            ):
                # The headroom is left out, since it moves with every metering.
                return Wait(
                    "budget",
                    f"it may cost {request.cost:,.2f}, more than the budget of {account.level} {account.name} "
                    "has left beside what other jobs may still cost",
                )
            found = narrow(need, self._left(account, guarantee=False), leeway)
            if isinstance(found, Limit):
                return ceiling_wait(need, found)
            leeway = found
        return leeway

    def ceilings(self, project: str) -> Iterator[Limit]:
        for account in self.accounts(project):
            yield from self._left(account, guarantee=False)

    def entitlement(self, project: str, need: Need, leeway: Leeway) -> Entitlement | None:
        if project not in self.guaranteed:
            return None
        answers = self._answers.get(project) or self._begin_answers(project)
        if (key := (need if answers.counts_hosts else need.size, leeway)) not in answers.entitled:
            answers.entitled[key] = self._entitlement(project, need, leeway)
        return answers.entitled[key]

    def unused_guarantees(self, project: str) -> Iterator[Account]:
        """The accounts that some job of the project might be entitled by."""
        for account in self.accounts(project):
            if any(limit.left > 0 or limit.resource.kind != "gpus" for limit in self._left(account, guarantee=True)):
                yield account

    def _entitlement(self, project: str, need: Need, leeway: Leeway) -> Entitlement | None:
        for account in self.accounts(project):
            if not account.guarantees:
                continue
            found = narrow(need, self._left(account, guarantee=True), leeway)
            if isinstance(found, Limit):
                continue
            if not need.count:
                if any(resource.kind != "gpus" for resource in account.guarantees):
                    return Entitlement(account, found)
                continue
            # A guarantee of CPUs, or of other models, gives no right to these GPUs.
            outside = need.hardware.models
            for resource in account.guarantees:
                if resource.kind == "gpus" and resource.mig_profile == need.shape.mig_profile:
                    outside = frozenset() if resource.models is None else outside - resource.models
            if not need.hardware.models <= (barred := found.barred | outside):
                return Entitlement(account, found._replace(barred=barred))
        return None

    def _left(self, account: Account, *, guarantee: bool) -> list[Limit]:
        if (limits := self._limits.get((account, guarantee))) is None:
            bounds, use = (account.guarantees, account.staying) if guarantee else (account.ceilings, account.held)
            limits = [Limit(resource, bound - use.of(resource), account) for resource, bound in bounds.items()]
            self._limits[account, guarantee] = limits
        return limits


def ceiling_wait(need: Need, limit: Limit) -> Wait:
    resource, left, account = limit
    assert account is not None
    owner, wanted = f"{account.level} {account.name}", quantity(resource, asked(need, resource))
    if resource in account.ended:
        return Wait("quota_ended", f"needs {wanted}, and the quota of {owner} for that has ended")
    ceiling = account.ceilings[resource]
    if asked(need, resource) > ceiling:
        return Wait("quota", f"needs {wanted}, more than the whole quota of {owner}, {number(resource, ceiling)}")
    taken = f"{number(resource, ceiling - left)} of its quota of {quantity(resource, ceiling)}"
    if passing := account.held.of(resource) - account.staying.of(resource):
        taken += f", counting {number(resource, passing)} for jobs that are stopping or next in line"
    return Wait("quota", f"{owner} has taken {taken}, and this job needs {number(resource, asked(need, resource))}")
