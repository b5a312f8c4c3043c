"""Shapes worked out against the pool, and where they fit in a given amount of room."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from scheduler.core import fit
from scheduler.core.claims import Floats, Ints, Mask
from scheduler.core.pool import CPU, FIRST_GPU, MEMORY, Pool
from scheduler.core.types import DEFAULT_CPU_MILLI, DEFAULT_MEMORY_MIB, WHOLE, Placement, Shape


class Leeway(NamedTuple):
    """What quotas leave a job: the GPU models that it may not use, and the most that it may take on each node."""

    barred: frozenset[str] = frozenset()
    cpu_milli: float = inf
    memory_mib: float = inf

    def within(self, other: "Leeway") -> "Leeway":
        barred = self.barred | other.barred
        return Leeway(barred, min(self.cpu_milli, other.cpu_milli), min(self.memory_mib, other.memory_mib))


UNBOUNDED = Leeway()


@dataclass(slots=True, eq=False)
class Hardware:
    """The GPUs and nodes that suit a shape. Shapes that differ only in amounts share one."""

    gpus: Mask
    nodes: Mask
    models: frozenset[str]


class Amount(NamedTuple):
    """CPUs or memory. The arrays have a value for each node, since a default is the node's own share."""

    wanted: Floats | float
    least: Floats | float
    smallest: float  # the least on any suitable node


@dataclass(slots=True, eq=False)
class Need:
    shape: Shape
    hardware: Hardware
    count: int  # GPUs on each node
    milli: int  # of each of them
    shares: bool  # whether that is less than a whole one
    cpu: Amount
    memory: Amount
    size: int  # Needs with the same number are alike to any quota of GPUs or jobs.


class Needs:
    """Works each shape out once."""

    def __init__(self, pool: Pool, least_share: float) -> None:
        self._pool = pool
        self._least_share = least_share
        self._needs: dict[Shape, Need] = {}
        self._hardware: dict[Hashable, Hardware] = {}
        self._shares: dict[Hashable, Amount] = {}
        self._sizes: dict[Hashable, int] = {}

    def of(self, shape: Shape) -> Need:
        if (need := self._needs.get(shape)) is None:
            hardware = self._hardware_for(shape)
            cpu = self._amount(shape.cpu_milli, DEFAULT_CPU_MILLI, CPU, shape.gpu_milli, hardware)
            memory = self._amount(shape.memory_mib, DEFAULT_MEMORY_MIB, MEMORY, shape.gpu_milli, hardware)
            milli = min(shape.gpu_milli, WHOLE)
            counted = shape.nodes * shape.gpu_milli, shape.mig_profile, hardware.models
            size = self._sizes.setdefault(counted, len(self._sizes))
            need = self._needs[shape] = Need(
                shape, hardware, fit.gpu_count(shape), milli, 0 < milli < WHOLE, cpu, memory, size
            )
        return need

    def _hardware_for(self, shape: Shape) -> Hardware:
        key = shape.mig_profile, shape.gpu_models, shape.gpu_memory_mib, fit.software_for(shape)
        if key not in self._hardware:
            pool = self._pool
            nodes = pool.nodes_for(shape) & pool.open
            gpus = pool.gpus_where(lambda gpu: fit.gpu_suits(shape, gpu)) & nodes
            models = frozenset(pool.kinds[kind].model for kind in np.unique(pool.kind[gpus]))
            self._hardware[key] = Hardware(gpus, nodes, models)
        return self._hardware[key]

    def _amount(self, asked: int | None, default: int, row: int, gpu_milli: int, hardware: Hardware) -> Amount:
        if asked is not None or not gpu_milli:
            fixed = default if asked is None else asked
            return Amount(fixed, fixed, fixed)
        key = row, gpu_milli, hardware
        if key not in self._shares:
            share = self._pool.sizes[row] * gpu_milli // (WHOLE * np.maximum(self._pool.gpu_counts, 1))
            least = np.ceil(share * self._least_share)
            suitable = least[hardware.gpus.sum(axis=0) * WHOLE >= gpu_milli]
            self._shares[key] = Amount(share, least, float(suitable.min()) if suitable.size else 0)
        return self._shares[key]


class FreeGpus(NamedTuple):
    usable: Mask
    counts: Ints  # on each node
    most: int


@dataclass(slots=True, eq=False)
class Room:
    """What is free at one moment, or throughout a period. It keeps its answers, so a change needs a new one."""

    pool: Pool
    left: Floats
    _gpus: dict[Hashable, FreeGpus] = field(default_factory=dict)
    _fits: dict[Hashable, bool] = field(default_factory=dict)
    _nodes_with: list[int] | None = None  # how many have at least 0, 1, 2... idle GPUs

    def gpus(self, need: Need, project: str, barred: frozenset[str] = frozenset()) -> FreeGpus:
        key = need.hardware, need.milli, need.shares and self.pool.project_number(project), barred
        if (found := self._gpus.get(key)) is None:
            left = self.left[FIRST_GPU:]
            usable = (left >= need.milli) & need.hardware.gpus
            if need.shares:
                usable &= (left == WHOLE) | (self.pool.sharer == self.pool.project_number(project))
            if barred:
                usable &= self.pool.gpus_where(lambda gpu: gpu.model not in barred)
            counts = usable.sum(axis=0)
            found = self._gpus[key] = FreeGpus(usable, counts, int(counts.max(initial=0)))
        return found

    def hosts(self, need: Need, project: str, leeway: Leeway = UNBOUNDED) -> Mask:
        """The nodes that could each take one member."""
        hosts = (self.left[CPU] >= need.cpu.least) & (self.left[MEMORY] >= need.memory.least)
        hosts &= self.gpus(need, project, leeway.barred).counts >= need.count if need.count else need.hardware.nodes
        if leeway.cpu_milli < inf or leeway.memory_mib < inf:
            hosts &= (need.cpu.least <= leeway.cpu_milli) & (need.memory.least <= leeway.memory_mib)
        return hosts

    def most_hosts(self, need: Need, project: str, leeway: Leeway = UNBOUNDED) -> int:
        """How many of those nodes one gang could use together."""
        if need.count and self.gpus(need, project, leeway.barred).most < need.count:
            return 0
        hosts = self.hosts(need, project, leeway)
        if need.shape.nodes == 1:
            return int(np.count_nonzero(hosts))
        return int(np.bincount(self.pool.domains(need.shape.within)[hosts])[1:].max(initial=0))

    def fits(self, need: Need, project: str, leeway: Leeway = UNBOUNDED) -> bool:
        # This is the commonest call of a pass, and a plain key is much quicker.
        plain = leeway is UNBOUNDED and not need.shares
        key = need if plain else (need, need.shares and self.pool.project_number(project), leeway)
        if (found := self._fits.get(key)) is None:
            found = self._has_gpus_for(need) and self.most_hosts(need, project, leeway) >= need.shape.nodes
            self._fits[key] = found
        return found

    def _has_gpus_for(self, need: Need) -> bool:
        """A first test that ignores their models, so that one count answers for all shapes."""
        if need.milli < WHOLE:
            return True
        if self._nodes_with is None:
            counts = np.bincount(np.add.reduce(self.left[FIRST_GPU:] >= WHOLE), minlength=self.pool.slots + 1)
            self._nodes_with = counts[::-1].cumsum()[::-1].tolist()
        return need.count <= self.pool.slots and self._nodes_with[need.count] >= need.shape.nodes

    def takes(self, need: Need, project: str, leeway: Leeway, placements: tuple[Placement, ...]) -> bool:
        """Whether placements that were chosen in an earlier pass are still good."""
        hosts, usable = self.hosts(need, project, leeway), self.gpus(need, project, leeway.barred).usable
        for placement in placements:
            column = self.pool.columns.get(placement.node)
            if (
                column is None
                or not hosts[column]
                or placement.cpu_milli > min(self.left[CPU, column], leeway.cpu_milli)
                or placement.memory_mib > min(self.left[MEMORY, column], leeway.memory_mib)
            ):
                return False
            free = {gpu.uuid for slot, gpu in enumerate(self.pool.nodes[column].gpus) if usable[slot, column]}
            if len(free.intersection(placement.gpus)) != need.count:
                return False
        return len(placements) == need.shape.nodes
