"""Asks the scheduling core what would start if there were more nodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from scheduler.core.decide import advance, decide
from scheduler.core.state import State
from scheduler.core.types import Node, Placement, Plan, Policy, Running, Snapshot

Starts = Mapping[int, tuple[Placement, ...]]


def copies(template: Node, label: str, count: int) -> list[Node]:
    """No real node has a slash in its name. These count as degraded, so that the core turns to them last."""

    def copy(name: str) -> Node:
        gpus = tuple(replace(gpu, uuid=f"{name}/{index}") for index, gpu in enumerate(template.gpus))
        return replace(template, name=name, gpus=gpus, degraded=True)

    return [copy(f"{label}/{number:04}") for number in range(count)]


def nodes_of(starts: Starts) -> set[str]:
    return {placement.node for placements in starts.values() for placement in placements}


@dataclass(frozen=True, slots=True)
class World:
    snapshot: Snapshot
    policy: Policy

    def having(self, nodes: Iterable[Node]) -> "World":
        """One with the name of a node that is there takes its place."""
        every = {node.name: node for node in (*self.snapshot.nodes, *nodes)}
        return replace(self, snapshot=replace(self.snapshot, nodes=tuple(every.values())))

    def without(self, nodes: Iterable[Node]) -> "World":
        names = {node.name for node in nodes}
        rest = tuple(node for node in self.snapshot.nodes if node.name not in names)
        return replace(self, snapshot=replace(self.snapshot, nodes=rest))

    def plan(self) -> Plan:
        return decide(self.snapshot, self.policy) if self.snapshot.waiting else Plan((), {})

    def starts(self) -> Starts:
        """Quicker than `plan`, as it gives no reasons."""
        if not self.snapshot.waiting:
            return {}
        return starts_in(advance(State(self.snapshot, self.policy), self.snapshot.now_s))

    def after(self, starts: Starts) -> "World":
        """With those tasks running, and what they may cost taken from their budgets."""
        snapshot = self.snapshot
        started = [request for request in snapshot.waiting if request.id in starts]
        projects, teams = dict(snapshot.projects), dict(snapshot.teams)
        costs = {(request.project, request.group or request.id): request.cost for request in started if request.cost}
        for (slug, _), cost in costs.items():
            if (project := projects.get(slug)) and project.headroom is not None:
                projects[slug] = replace(project, headroom=project.headroom - cost)
            if project and (team := teams.get(project.team)) and team.headroom is not None:
                teams[project.team] = replace(team, headroom=team.headroom - cost)
        waiting = tuple(
            replace(request, cost=Decimal(0)) if (request.project, request.group) in costs else request
            for request in snapshot.waiting
            if request.id not in starts
        )
        running = (*snapshot.running, *(Running(it, starts[it.id], snapshot.now_s) for it in started))
        later = replace(snapshot, waiting=waiting, running=running, projects=projects, teams=teams)
        return replace(self, snapshot=later)


def starts_in(plan: Plan) -> Starts:
    """A task whose victims are leaving is as good as started."""
    evicting = {it.id: it.placements for it in plan.promises if it.kind == "preempting"}
    return evicting | {start.id: start.placements for start in plan.starts}


def fewest(world: World, offers: Sequence[Sequence[Node]]) -> tuple[list[int], Starts]:
    """How many of each offer's nodes it takes to start all that would start with every one. Later offers go first."""
    tried: dict[tuple[int, ...], Starts] = {}

    def starts_with(counts: Sequence[int]) -> Starts:
        if (key := tuple(counts)) not in tried:
            nodes = (node for offer, count in zip(offers, counts, strict=True) for node in offer[:count])
            tried[key] = world.having(nodes).starts()
        return tried[key]

    counts = [len(offer) for offer in offers]
    wanted = starts_with(counts).keys()
    settled = False
    while not settled:
        before = list(counts)
        for place in reversed(range(len(offers))):

            def enough(count: int, place: int = place) -> bool:
                return starts_with([*counts[:place], count, *counts[place + 1 :]]).keys() >= wanted

            used = nodes_of(starts_with(counts))
            counts[place] = _least(enough, counts[place], guess=sum(node.name in used for node in offers[place]))
        settled = counts == before
    return counts, starts_with(counts)


def _least(enough: Callable[[int], bool], most: int, *, guess: int) -> int:
    """A count that is enough, where one less is not. The guess is usually right, and then it takes two trials."""
    short, first = -1, [guess, guess - 1, 0]
    while most - short > 1:
        count = next((each for each in first if short < each < most), (short + most) // 2)
        short, most = (short, count) if enough(count) else (count, most)
    return most
