"""Which clusters a waiting job waits for.

Its home is the clusters that it goes to by itself: of those that could run it, not the ones for overflow, and only the
cheapest if it asks for that. A threshold of its home, or a move, lets it start in others.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scheduler.core.claims import Floats, Ints, Mask
from scheduler.core.needs import Needs, Room
from scheduler.core.pool import CPU, FIRST_GPU, MEMORY, Pool
from scheduler.core.types import ClusterPolicy, Move, Offer, Placement, Request, Shape

Loads = Mapping[str, float]
_SAME_PRICE = 1 + 1e-9
_LONG_AGO_S = -1e18  # Only the claims of jobs that are stopping have ended by then.


class Way(NamedTuple):
    """What a threshold opens to a waiting job."""

    source: str
    targets: frozenset[str]
    from_s: float


class Routes:
    """A pool of one cluster has none."""

    def __init__(self, pool: Pool, needs: Needs, empty: Room, policies: Mapping[str, ClusterPolicy]) -> None:
        self._pool, self._needs, self._empty = pool, needs, empty
        self.names = sorted({node.cluster for node in pool.nodes})
        self.policies = {name: policies.get(name) or ClusterPolicy() for name in self.names}
        numbers = {name: number for number, name in enumerate(self.names)}
        self._numbers = np.array([numbers[node.cluster] for node in pool.nodes], np.intp)
        self._overflow = frozenset(name for name, it in self.policies.items() if it.overflow)
        self.moves_waiting = any(it.move_waiting_at is not None for it in self.policies.values())
        self.migrates = any(it.migrates for it in self.policies.values())
        self._possible: dict[Shape, frozenset[str]] = {}
        self._homes: dict[tuple[Shape, tuple[Offer, ...]], frozenset[str] | None] = {}
        self._shapes: dict[tuple[Shape, frozenset[str] | None], Shape] = {}

    def cluster_of(self, placements: tuple[Placement, ...]) -> str:
        column = self._pool.columns.get(placements[0].node) if placements else None
        return "" if column is None else self._pool.nodes[column].cluster

    def clusters_of(self, nodes: Mask | Ints) -> list[str]:
        return [self.names[number] for number in np.unique(self._numbers[nodes])]

    def possible(self, shape: Shape) -> frozenset[str]:
        """Those whose nodes in service could run it, if they were idle."""
        shape = self._in(shape, None)
        if (found := self._possible.get(shape)) is None:
            hosts = self._empty.hosts(self._needs.of(shape), "").nonzero()[0]
            found = self._possible[shape] = frozenset(self.clusters_of(self._enough(shape, hosts)))
        return found

    def home(self, request: Request) -> frozenset[str] | None:
        """None where that is all that could run it."""
        shape = request.shape
        if not (self._overflow or shape.choose == "cheapest"):
            return None
        if (key := (shape, request.prices)) not in self._homes:
            home = possible = self.possible(shape)
            if shape.clusters is None:
                home = (possible - self._overflow) or possible
            if shape.choose == "cheapest":
                home = next(_by_price(home, request.prices), home)
            self._homes[key] = None if home == possible else home
        return self._homes[key]

    def way_out(self, request: Request, loads: Loads) -> Way | None:
        """Of the thresholds that are passed at home, the one that lets it go first."""
        ways = []
        for source in sorted(home := self.home(request) or frozenset()):
            policy = self.policies[source]
            if policy.move_waiting_at is not None and loads[source] >= policy.move_waiting_at:
                targets = frozenset(
                    name
                    for name in self.possible(request.shape) - home
                    if self.policies[name].takes_moves
                    and loads[name] < loads[source]
                    and affordable(request, name, likely_price(request, source), request.limit_s - request.ran_s)
                )
                if targets:
                    ways.append(Way(source, targets, request.submitted_s + policy.move_waiting_after_s))
        return min(ways, key=lambda way: way.from_s, default=None)

    def routed(self, request: Request, move: Move | None = None, also: Iterable[str] = ()) -> Request:
        """The request, with the clusters that it waits for in its shape."""
        clusters = self.home(request)
        if move and not move.placements and move.target in self.possible(request.shape):
            clusters = frozenset([move.target])
        elif clusters:
            clusters = clusters.union(also, [move.target] if move else ())
        return self.confined(request, clusters)

    def confined(self, request: Request, clusters: frozenset[str] | None) -> Request:
        if clusters == request.shape.waits_in:
            return request
        return replace(request, shape=self._in(request.shape, clusters))

    def best_hosts(self, request: Request, hosts: Ints, last_resort: Mask) -> Ints:
        """Of nodes that have room for it, those at home before others, and the cheapest cluster first."""
        if not (request.prices or request.shape.waits_in) or len(found := set(self.clusters_of(hosts))) < 2:
            return hosts
        home = self.home(request) or found
        tiers = [*_by_price(found & home, request.prices), *_by_price(found - home, request.prices)]
        for offered in (hosts[~last_resort[hosts]], hosts):
            for tier in tiers:
                inside = offered[np.array([name in tier for name in self.names])[self._numbers[offered]]]
                if len(self._enough(request.shape, inside)):
                    return inside
        return hosts

    def loads(self) -> dict[str, float]:
        """The largest of the shares of GPUs, CPUs and memory that are held by jobs that stay, or kept for them."""
        pool = self._pool
        held = np.clip(pool.capacity - pool.claims.left_at(_LONG_AGO_S), 0, pool.capacity)
        shares = self._sums(held) / np.maximum(self._sums(pool.capacity), 1)
        return dict(zip(self.names, shares.max(axis=0).tolist(), strict=True))

    def _sums(self, cells: Floats) -> Floats:
        rows = cells[CPU], cells[MEMORY], cells[FIRST_GPU:].sum(axis=0)
        return np.array([np.bincount(self._numbers, row * self._pool.open, len(self.names)) for row in rows])

    def _enough(self, shape: Shape, hosts: Ints) -> Ints:
        """Those of the hosts that are part of enough for the whole gang."""
        if shape.nodes == 1:
            return hosts
        domains = self._pool.domains(shape.within)[hosts]
        return hosts[(domains > 0) & (np.bincount(domains)[domains] >= shape.nodes)]

    def _in(self, shape: Shape, clusters: frozenset[str] | None) -> Shape:
        if clusters == shape.waits_in:
            return shape
        if (found := self._shapes.get((shape, clusters))) is None:
            found = self._shapes[shape, clusters] = replace(shape, waits_in=clusters)
        return found


def offer_in(request: Request, cluster: str) -> Offer | None:
    return next((offer for offer in request.prices if offer.cluster == cluster), None)


def likely_price(request: Request, cluster: str) -> float:
    return offer.likely if (offer := offer_in(request, cluster)) else 0


def affordable(request: Request, target: str, per_hour: float, left_s: float) -> bool:
    """Whether the rest of its time limit there stays under its ceiling, or costs no more than `per_hour` does.

    Each move renews a time limit, so a task may have outrun its first, for which its ceiling was made.
    """
    if request.allowance is None or (offer := offer_in(request, target)) is None:
        return True
    return offer.most <= per_hour * _SAME_PRICE or 0 < offer.most * left_s / 3600 <= request.allowance * _SAME_PRICE


def _by_price(clusters: Iterable[str], prices: tuple[Offer, ...]) -> Iterator[frozenset[str]]:
    """Sets of equal price, the cheapest first. A price that is unknown is not a low one."""
    likely = {offer.cluster: offer.likely for offer in prices if not offer.unpriced}
    left = {name: likely.get(name, np.inf) for name in clusters}
    while left:
        least = min(left.values())
        tier = frozenset(name for name, price in left.items() if price <= least * _SAME_PRICE)
        yield tier
        left = {name: price for name, price in left.items() if name not in tier}
