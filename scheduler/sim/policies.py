"""The rules that a replay runs under: a policy by name, or a YAML file that may also hold teams and projects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from billing.gpu_names import matches
from scheduler.core.types import WHOLE, Choice, ClusterPolicy, Offer, Policy, Project, Quota, Request, Resource, Team
from scheduler.sim.document import Document, Section
from scheduler.sim.table import TraceError
from scheduler.sim.traces import MAX_SECONDS

_EASY = Policy(order="arrival", packing="best_fit", reserve_after_s=None)
POLICIES = {"default": Policy(), "easy": _EASY, "fifo": replace(_EASY, backfill=False)}

_DEFAULT = Policy()
_USUAL = ClusterPolicy()
_UNITS = {"gpus": WHOLE, "cpus": WHOLE, "memory_mib": 1, "jobs": 1}
_Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
_Amount = Annotated[float, Field(ge=0, le=10**12)]
_Percent = Annotated[float, Field(ge=0, le=100)]
_Weight = Annotated[float, Field(ge=0.001, le=10**6)]


@dataclass(frozen=True, slots=True)
class Rules:
    policy: Policy = _DEFAULT
    teams: Mapping[str, Team] = field(default_factory=dict)
    projects: Mapping[str, Project] = field(default_factory=dict)
    # A trace says neither of these about its jobs, so they go by project.
    priorities: Mapping[str, int] = field(default_factory=dict)
    preemptible: frozenset[str] = frozenset()
    clusters: Mapping[str, ClusterPolicy] = field(default_factory=dict)
    gpu_prices: Mapping[str, float] = field(default_factory=dict)  # of an hour, by cluster
    # Nor these, which also go by project.
    choices: Mapping[str, tuple[frozenset[str] | None, Choice]] = field(default_factory=dict)
    resumable: frozenset[str] = frozenset()

    def apply_to(self, request: Request) -> Request:
        if self.gpu_prices:
            gpus = request.shape.nodes * request.shape.gpu_milli / WHOLE
            offers = (Offer(name, price * gpus, price * gpus) for name, price in self.gpu_prices.items())
            request = replace(request, prices=tuple(offers))
        if request.project not in self.projects:
            return request
        if choice := self.choices.get(request.project):
            request = replace(request, shape=replace(request.shape, clusters=choice[0], choose=choice[1]))
        if request.project in self.resumable:
            request = replace(request, resumable=True)
        priority = self.priorities.get(request.project, 0)
        return replace(request, priority=priority, preemptible=request.project in self.preemptible)


class _Grant(Section):
    resource: Literal["gpus", "cpus", "memory_mib", "jobs"] = "gpus"
    model: str | None = None
    guarantee: _Amount = 0
    ceiling: _Amount | None = None
    from_s: _Seconds | None = None
    until_s: _Seconds | None = None

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.model and self.resource != "gpus":
            raise ValueError("only a quota of gpus can name a model")
        if self.guarantee and self.resource == "jobs":
            raise ValueError("a count of jobs can have a ceiling, but no guarantee")
        if self.ceiling is not None and self.ceiling < self.guarantee:
            raise ValueError("the ceiling is below the guarantee")
        if self.from_s is not None and self.until_s is not None and self.until_s <= self.from_s:
            raise ValueError("until_s is not after from_s")
        return self


class _Team(Section):
    weight: _Weight = 1
    quotas: list[_Grant] = []


class _Project(_Team):
    team: str | None = None
    user_weights: dict[str, _Weight] = {}
    priority: Annotated[int, Field(ge=-(10**6), le=10**6)] = 0
    preemptible: bool = False
    clusters: list[str] = []
    choose: Choice = "soonest"
    checkpoints: bool = False


class _Cluster(Section):
    gpu_price: _Amount | None = None
    overflow: bool = False
    takes_moves: bool = True
    move_waiting_at: _Percent | None = None
    move_waiting_after_s: _Seconds = _USUAL.move_waiting_after_s
    migrate_at: _Percent | None = None
    migrate_to_save: Annotated[_Percent, Field(ge=1)] | None = None
    min_run_s: _Seconds = _USUAL.min_run_s
    cool_down_s: _Seconds = _USUAL.cool_down_s

    def policy(self) -> ClusterPolicy:
        given = self.model_dump(exclude={"gpu_price"}, exclude_none=True)
        shares = {key: given[key] / 100 for key in ("move_waiting_at", "migrate_at", "migrate_to_save") if key in given}
        return ClusterPolicy(**given | shares)


class _PolicyFile(Section):
    backfill: bool = _DEFAULT.backfill
    order: Literal["fair", "arrival"] = _DEFAULT.order
    packing: Literal["job_mix", "best_fit"] = _DEFAULT.packing
    reserve_after_s: _Seconds | None = _DEFAULT.reserve_after_s
    usage_half_life_s: Annotated[float, Field(ge=1, le=MAX_SECONDS)] = _DEFAULT.usage_half_life_s
    fair_share_strength: Annotated[float, Field(ge=0, le=100)] = _DEFAULT.fair_share_strength
    preemption: bool = _DEFAULT.preemption
    min_run_s: _Seconds = _DEFAULT.min_run_s
    grace_s: _Seconds = _DEFAULT.grace_s
    least_share: Annotated[float, Field(gt=0, le=1)] = _DEFAULT.least_share
    teams: dict[str, _Team] = {}
    projects: dict[str, _Project] = {}
    clusters: dict[str, _Cluster] = {}


def load_rules(name: str, gpu_models: frozenset[str], clusters: frozenset[str] = frozenset()) -> Rules:
    """`name` is one of `POLICIES`, or a file. `gpu_models` and `clusters` are those of the node list."""
    if name in POLICIES:
        return Rules(POLICIES[name])
    if not Path(name).exists():
        raise TraceError(name, None, f"is neither a file nor one of the policies {', '.join(POLICIES)}")
    document = Document(name)
    file = document.read_as(_PolicyFile)

    def quotas(*place: str, grants: list[_Grant]) -> tuple[Quota, ...]:
        found = tuple(_quota(grant, gpu_models) for grant in grants)
        for index, quota in enumerate(found):
            if quota.resource.models == frozenset():
                known = ", ".join(sorted(gpu_models)) or "no GPUs"
                cause = f"no GPU matches {quota.resource.label}; the node list has {known}"
                raise document.error((*place, "quotas", index, "model"), cause)
        return found

    named: list[tuple[tuple[str, ...], str]] = [(("clusters", key), key) for key in file.clusters]
    named += [(("projects", key, "clusters"), each) for key, it in file.projects.items() for each in it.clusters]
    for place, cluster in named:
        if cluster not in clusters:
            known = ", ".join(sorted(clusters - {""})) or "no cluster column"
            raise document.error(place, f"no node is in the cluster {cluster}; the node list has {known}")
    teams = {key: Team(it.weight, quotas("teams", key, grants=it.quotas)) for key, it in file.teams.items()}
    projects = {}
    for key, it in file.projects.items():
        if it.team and it.team not in teams:
            raise document.error(("projects", key, "team"), f"the team {it.team} is not listed under teams")
        own = quotas("projects", key, grants=it.quotas)
        projects[key] = Project(it.team or "", it.weight, own, user_weights=it.user_weights)
    return Rules(
        Policy(**file.model_dump(exclude={"teams", "projects", "clusters"})),
        teams,
        projects,
        {key: it.priority for key, it in file.projects.items()},
        frozenset(key for key, it in file.projects.items() if it.preemptible),
        {key: it.policy() for key, it in file.clusters.items()},
        {key: it.gpu_price for key, it in file.clusters.items() if it.gpu_price is not None},
        {
            key: (frozenset(it.clusters) or None, it.choose)
            for key, it in file.projects.items()
            if it.clusters or it.choose != "soonest"
        },
        frozenset(key for key, it in file.projects.items() if it.checkpoints),
    )


def _quota(grant: _Grant, gpu_models: frozenset[str]) -> Quota:
    models = frozenset(model for model in gpu_models if matches(grant.model, model)) if grant.model else None
    kind: Literal["gpus", "cpus", "memory", "jobs"] = "memory" if grant.resource == "memory_mib" else grant.resource
    unit = _UNITS[grant.resource]
    ceiling = None if grant.ceiling is None else round(grant.ceiling * unit)
    resource = Resource(kind, models, label=grant.model or "")
    return Quota(resource, round(grant.guarantee * unit), ceiling, grant.from_s, grant.until_s)
