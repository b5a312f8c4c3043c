"""Whether more GPUs are guaranteed than the pool has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from billing.gpu_names import matches
from portal.web.summaries import Stock
from scheduler.control.standings import Holding, Standing

Kinds = frozenset[Stock]


@dataclass(frozen=True, slots=True)
class Excess:
    what: str
    guaranteed: float
    total: int


def holding_name(holding: Holding) -> str:
    unit = {"cpus": "CPUs", "memory": "GiB of memory", "jobs": "running jobs"}.get(holding.resource)
    return unit or " ".join(
        filter(None, (holding.gpu_model, holding.mig_profile, "slices" if holding.mig_profile else "GPUs"))
    )


def kinds_in(holding: Holding, stock: Sequence[Stock]) -> Kinds:
    """The pool's GPUs that count towards a holding."""
    return frozenset(
        kind
        for kind in stock
        if holding.resource == "gpus"
        and kind.mig_profile == holding.mig_profile
        and (not holding.gpu_model or matches(holding.gpu_model, kind.model))
    )


def excesses(standings: Sequence[Standing], stock: Sequence[Stock]) -> Iterator[Excess]:
    names: dict[Kinds, str] = {}
    owners: list[tuple[Standing, dict[Kinds, float]]] = []
    for standing in standings:
        amounts: dict[Kinds, float] = defaultdict(float)
        for holding in standing.holdings:
            if holding.resource != "gpus":
                continue
            if kinds := kinds_in(holding, stock):
                names.setdefault(kinds, holding_name(holding))
                amounts[kinds] = max(amounts[kinds], holding.guarantee)
            elif holding.guarantee:
                yield Excess(f"{holding_name(holding)} of {standing.project or standing.team}", holding.guarantee, 0)
        owners.append((standing, amounts))

    for kinds, name in names.items():
        of_teams: dict[str | None, float] = defaultdict(float)
        of_projects: dict[str | None, float] = defaultdict(float)
        for standing, amounts in owners:
            (of_projects if standing.project else of_teams)[standing.team] += _guaranteed(amounts, kinds)
        # A project's guarantee is part of its team's.
        guaranteed = round(sum(max(of_teams[team], of_projects[team]) for team in {*of_teams, *of_projects}), 3)
        if guaranteed > (total := sum(kind.total for kind in kinds)):
            yield Excess(name, guaranteed, total)


def guaranteed_gpus(standing: Standing, stock: Sequence[Stock]) -> tuple[float, float]:
    """The whole GPUs that it is guaranteed, of all models together, and how many of those it uses."""
    promised: dict[Kinds, float] = defaultdict(float)
    used: dict[Kinds, float] = defaultdict(float)
    for holding in standing.holdings:
        if holding.guarantee and not holding.mig_profile and (kinds := kinds_in(holding, stock)):
            promised[kinds] = max(promised[kinds], holding.guarantee)
            used[kinds] = max(used[kinds], holding.used - holding.borrowed)
    whole = frozenset(kind for kind in stock if not kind.mig_profile)
    return _guaranteed(promised, whole), _guaranteed(used, whole)


def _guaranteed(amounts: dict[Kinds, float], kinds: Kinds) -> float:
    """An owner's guarantee of one model is part of its guarantee of any."""
    narrower = [part for part in amounts if part < kinds]
    widest = [part for part in narrower if not any(part < other for other in narrower)]
    return max(amounts.get(kinds, 0), sum(_guaranteed(amounts, part) for part in widest))
