"""Chooses the nodes and GPUs for a job that fits."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from scheduler.core.claims import Floats, Ints, Mask
from scheduler.core.needs import Amount, Leeway, Need, Room
from scheduler.core.packing import Packer
from scheduler.core.pool import CPU, FIRST_GPU, MEMORY, Pool
from scheduler.core.routes import Routes
from scheduler.core.timeline import Timeline
from scheduler.core.topology import best_connected
from scheduler.core.types import Placement, Request, Span

OVERLOADED = 0.9
_SPANS: tuple[Span, ...] = ("rack", "fabric", "cluster")
_OWN_BOOKING, _KEPT_FOR_LATER, _BORROWED = 2, 1, -2


class Placer:
    def __init__(self, pool: Pool, packer: Packer | None, routes: Routes | None = None) -> None:
        self._pool = pool
        self._routes = routes
        self._packer = packer
        self._last_resort = np.array([node.degraded for node in pool.nodes], bool) | (pool.loads >= OVERLOADED)
        self.members: Counter[tuple[str, str]] = Counter()  # by group and node, of jobs that spread

    def place(
        self, timeline: Timeline, request: Request, need: Need, room: Room, leeway: Leeway
    ) -> tuple[Placement, ...]:
        pool, shape = self._pool, need.shape
        hosts = room.hosts(need, request.project, leeway).nonzero()[0]
        booked = timeline.open_bookings(request.project) if self._routes else []
        # What its project has booked is paid for anyway. A hold's first cells are its nodes' columns.
        if self._routes and not any(np.isin(hosts, hold.cells).any() for hold in booked):
            hosts = self._routes.best_hosts(request, hosts, self._last_resort)
        usable = room.gpus(need, request.project, leeway.barred).usable
        favour = _favour(timeline, request) if timeline.holds and need.count else None
        slot_costs = self._costs(need, hosts, usable) if need.shares or len(hosts) > shape.nodes else None
        ranked = hosts
        if slot_costs is not None and len(hosts) > shape.nodes:
            left = pool.claims.left[:, hosts]
            idle = np.maximum(left[FIRST_GPU:], 0).sum(axis=0)
            # The last key counts most.
            keys = [left[CPU], pool.loads[hosts], idle, slot_costs.min(axis=0)]
            if shape.spread:
                keys = [-left[CPU], pool.loads[hosts], -idle, *self._crowding(request, hosts)]
            elif not need.count:
                keys.append(pool.gpu_counts[hosts] > 0)
            if favour is not None:
                offered = np.sort(np.where(usable[:, hosts], -favour[:, hosts], np.inf), axis=0)
                keys.append(offered[: need.count].sum(axis=0))
            ranked = hosts[np.lexsort((*keys, self._last_resort[hosts]))]
        placements = []
        for column in choose_nodes(
            pool, ranked, shape.nodes, shape.within, shape.within if shape.spread else shape.prefer
        ):
            slots = usable[:, column].nonzero()[0].tolist() if need.count else []
            if len(slots) > need.count:
                costs = slot_costs[:, hosts.searchsorted(column)] if need.shares and slot_costs is not None else None
                slots = list(
                    self._choose_slots(need, column, slots, None if favour is None else favour[:, column], costs)
                )
            placements.append(place_on(room, need, leeway, column, slots))
        return tuple(placements)

    def _costs(self, need: Need, hosts: Ints, usable: Mask) -> Floats:
        """What each choice takes from the jobs to come: a row for each GPU if the job shares one, else one row."""
        if self._packer:
            costs = self._packer.losses(need, hosts)
        else:
            costs = np.zeros((self._pool.slots if need.shares else 1, len(hosts)))
        return np.where(usable[:, hosts], costs, np.inf) if need.shares else costs

    def _crowding(self, request: Request, hosts: Ints) -> tuple[Floats, Floats]:
        """How many of the job's group are in each host's rack, and on the host."""
        pool = self._pool
        on_node = np.array([self.members[request.group, node.name] for node in pool.nodes], float)
        racks = pool.domains("rack")
        return np.bincount(racks, on_node).astype(float)[racks[hosts]], on_node[hosts]

    def _choose_slots(
        self, need: Need, column: int, slots: list[int], favour: Floats | None, costs: Floats | None
    ) -> Sequence[int]:
        node = self._pool.nodes[column]
        favours = [0] * self._pool.slots if favour is None else favour.tolist()
        if costs is not None:
            left = self._pool.claims.left[FIRST_GPU:, column]
            return [min(slots, key=lambda slot: (-favours[slot], costs[slot], left[slot]))]
        # Loads are compared coarsely, so that noise does not decide.
        loads = [0.5 if gpu.load is None else round(gpu.load, 1) for gpu in node.gpus]
        slots.sort(key=lambda slot: (-favours[slot], loads[slot]))
        for least in (_OWN_BOOKING, 0) if favour is not None else ():
            if len(better := [slot for slot in slots if favours[slot] >= least]) >= need.count:
                return best_connected(node, better, need.count)
        return best_connected(node, slots, need.count)


def choose_nodes(pool: Pool, ranked: Ints, count: int, within: Span, prefer: Span) -> list[int]:
    """The best `count` of the ranked nodes that share the narrowest span possible."""
    if len(ranked) == count or (count == 1 and len(ranked)):
        return list(ranked[:count].tolist())
    for span in (*_SPANS[_SPANS.index(prefer) : _SPANS.index(within)], within):
        domains = pool.domains(span)[ranked]
        # Two nodes of one rack may be on different fabrics.
        required = pool.domains(within)[ranked]
        groups = np.where((domains > 0) & (required > 0), domains * (pool.width + 1) + required, 0).tolist()
        chosen: dict[int, list[int]] = {}
        for group, column in zip(groups, ranked.tolist(), strict=True):
            if group:
                chosen.setdefault(group, []).append(column)
                if len(chosen[group]) == count:
                    return chosen[group]
    raise AssertionError("the job was thought to fit")


def place_on(room: Room, need: Need, leeway: Leeway, column: int, slots: Sequence[int]) -> Placement:
    node = room.pool.nodes[column]
    return Placement(
        node.name,
        tuple([node.gpus[slot].uuid for slot in sorted(slots)]),
        need.milli,
        _taken(need.cpu, column, min(room.left[CPU, column], leeway.cpu_milli)),
        _taken(need.memory, column, min(room.left[MEMORY, column], leeway.memory_mib)),
    )


def _taken(amount: Amount, column: int, most: float) -> int:
    return int(min(amount.wanted[column], most) if isinstance(amount.wanted, np.ndarray) else amount.wanted)


def _favour(timeline: Timeline, request: Request) -> Floats:
    """A job should take the GPUs that others could not: its project's booked ones, or those idle until a hold."""
    favour = np.zeros(timeline.pool.capacity.shape)
    cells = favour.reshape(-1)
    for hold in reversed(timeline.holds):
        if hold.start_s >= timeline.now_s + request.limit_s:
            # A window in the far future says nothing about today's packing.
            if hold.kind in ("protected", "reserved"):
                cells[hold.cells] = _KEPT_FOR_LATER
        elif hold.kind == "booking" and hold.project == request.project:
            cells[hold.cells] = _OWN_BOOKING
        else:
            cells[hold.cells] = _BORROWED
    return favour[FIRST_GPU:]
