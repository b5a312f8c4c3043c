"""The nodes as arrays, and the claims on them.

Every array has a column for each node. A room has a row for CPUs, one for memory, and one for each GPU slot.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import TypeVar

import numpy as np

from scheduler.core import fit
from scheduler.core.amounts import Load, counts_as
from scheduler.core.claims import Claims, Floats, Ints, Mask
from scheduler.core.types import WHOLE, Gpu, Node, Placement, Request, Resource, Running, Shape, Span

CPU, MEMORY, FIRST_GPU = 0, 1, 2

_T = TypeVar("_T")


@dataclass(slots=True, eq=False)
class Run:
    """A running job, or the room kept for a waiting one, as cells of the pool."""

    running: Running
    request: Request
    cells: list[int]
    amounts: list[int]
    load: Load
    end_s: float


class Pool:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.name)
        self.width = len(self.nodes)
        self.columns = {node.name: column for column, node in enumerate(self.nodes)}
        self.slots = max([1, *(len(node.gpus) for node in self.nodes)])
        self.open = np.array([node.open for node in self.nodes], bool)
        self.gpu_counts = np.array([len(node.gpus) for node in self.nodes], float)
        self.gpus: dict[str, tuple[int, Gpu]] = {}  # by UUID, with its cell
        capacity = np.zeros((FIRST_GPU + self.slots, self.width))
        # A job's default share goes by the whole node, whatever others have taken of it.
        self.sizes = np.array(
            [[node.cpu_milli for node in self.nodes], [node.memory_mib for node in self.nodes]], float
        )
        taken = [[node.taken_cpu_milli for node in self.nodes], [node.taken_memory_mib for node in self.nodes]]
        capacity[:FIRST_GPU] = np.maximum(self.sizes - taken, 0)
        for column, node in enumerate(self.nodes):
            for row, gpu in enumerate(node.gpus, FIRST_GPU):
                # A card that was moved may be listed by two nodes. It counts once, where it can be used.
                if node.open or gpu.uuid not in self.gpus:
                    self.gpus[gpu.uuid] = row * self.width + column, gpu
        listed = [cell for cell, _ in self.gpus.values()]
        capacity.flat[listed] = [WHOLE * gpu.usable for _, gpu in self.gpus.values()]
        self.capacity = capacity
        self.claims = Claims(capacity)

        self.kinds, kinds = _classify([gpu for _, gpu in self.gpus.values()], _gpu_kind)
        kind = np.full(capacity.shape, -1)
        kind.flat[listed] = kinds
        self.kind: Ints = kind[FIRST_GPU:]  # an index into `kinds`, or -1 for an empty slot
        self._software, self._software_of = _classify(self.nodes, fit.software_of)

        self._sharer = np.zeros(capacity.shape, np.intp)
        self.sharer = self._sharer[FIRST_GPU:]  # the number of the project on a partly used GPU
        self._project_numbers: dict[str, int] = {}
        self._domains: dict[Span, Ints] = {}

    def run_of(self, running: Running) -> Run:
        """A GPU or node that has left the inventory has no cell, but still counts in the load."""
        cells: list[int] = []
        amounts: list[int] = []
        by_model: dict[str | None, int] = {}
        cpu_milli = memory_mib = 0
        for placement in running.placements:
            cpu_milli += placement.cpu_milli
            memory_mib += placement.memory_mib
            if (column := self.columns.get(placement.node)) is not None:
                cells += column, self.width + column
                amounts += placement.cpu_milli, placement.memory_mib
            for uuid in placement.gpus:
                model = None
                if found := self.gpus.get(uuid):
                    cells.append(found[0])
                    amounts.append(placement.milli_per_gpu)
                    model = found[1].model
                by_model[model] = by_model.get(model, 0) + placement.milli_per_gpu
        request = running.request
        load = Load(tuple(by_model.items()), request.shape.mig_profile, cpu_milli, memory_mib)
        end_s = -inf if running.stopping else running.started_s + request.limit_s
        return Run(running, request, cells, amounts, load, end_s)

    def room_for(self, request: Request, placements: tuple[Placement, ...], start_s: float) -> Run:
        """The room to keep for a job. It takes shared GPUs whole, so that no other project settles on them."""
        run = self.run_of(Running(request, placements, start_s))
        first = FIRST_GPU * self.width
        run.amounts = [WHOLE if cell >= first else amount for cell, amount in zip(run.cells, run.amounts, strict=True)]
        # Quotas judge a gang as if its members were all alike. As much is kept, or the next pass would find too little.
        gpus = run.load.gpus if len(run.load.gpus) < 2 else ((None, sum(milli for _, milli in run.load.gpus)),)
        cpu_milli = len(placements) * max(placement.cpu_milli for placement in placements)
        memory_mib = len(placements) * max(placement.memory_mib for placement in placements)
        run.load = Load(gpus, run.load.mig_profile, cpu_milli, memory_mib)
        return run

    def add(self, run: Run) -> None:
        self.claims.add(run, run.cells, run.amounts, run.end_s)
        if 0 < run.request.shape.gpu_milli < WHOLE:
            number = self._project_numbers.setdefault(run.request.project, len(self._project_numbers) + 1)
            for cell, amount in zip(run.cells, run.amounts, strict=True):
                if amount < WHOLE:
                    self._sharer.flat[cell] = number

    def remove(self, run: Run) -> None:
        self.claims.remove(run)

    def gpu_cells(self, run: Run) -> set[int]:
        return {cell for cell in run.cells if cell >= FIRST_GPU * self.width}

    def project_number(self, project: str) -> int:
        """As in `sharer`. Projects that have never shared a GPU all get one number, and so the same answers."""
        return self._project_numbers.get(project, -1)

    def gpus_where(self, test: Callable[[Gpu], bool]) -> Mask:
        """`test` may look only at a GPU's model, memory and MIG profile."""
        return np.array([*map(test, self.kinds), False])[self.kind]

    def nodes_for(self, shape: Shape) -> Mask:
        return np.array([fit.software_suits(shape, node) for node in self._software], bool)[self._software_of]

    def domains(self, span: Span) -> Ints:
        """A number for each node's rack, fabric or cluster; 0 where it is unknown."""
        if span not in self._domains:
            numbers: dict[Hashable, int] = {None: 0}
            found = [numbers.setdefault(fit.domain(node, span), len(numbers)) for node in self.nodes]
            self._domains[span] = np.array(found, np.intp)
        return self._domains[span]

    def cells_of(self, resource: Resource) -> Mask:
        """Where the open nodes have it."""
        cells = np.zeros(self.capacity.shape, bool)
        if resource.kind == "gpus":
            cells[FIRST_GPU:] = self.gpus_where(lambda gpu: counts_as(resource, gpu.model, gpu.mig_profile))
        else:
            cells[CPU if resource.kind == "cpus" else MEMORY] = True
        return cells & self.open

    def total(self, resource: Resource) -> float:
        return float(self.capacity[self.cells_of(resource)].sum())

    def load_in_service(self, run: Run) -> Load:
        """The part of a run that `total` counts: not what is on closed nodes, or on failed or vanished GPUs."""
        placements = run.running.placements
        if len(placements) == 1 and placements[0].node in self._open and self._usable.issuperset(placements[0].gpus):
            return run.load
        kept = tuple(
            it if self._usable.issuperset(it.gpus) else replace(it, gpus=tuple(self._usable.intersection(it.gpus)))
            for it in placements
            if it.node in self._open
        )
        return run.load if kept == placements else self.run_of(replace(run.running, placements=kept)).load

    @cached_property
    def _open(self) -> frozenset[str]:
        return frozenset(node.name for node in self.nodes if node.open)

    @cached_property
    def _usable(self) -> frozenset[str]:
        return frozenset(uuid for uuid, (_, gpu) in self.gpus.items() if gpu.usable)

    @cached_property
    def without_others(self) -> Floats:
        """The capacity once other people's pods have left."""
        capacity = self.capacity.copy()
        capacity[:FIRST_GPU] = self.sizes
        for column, node in enumerate(self.nodes):
            if node.taken_gpus:
                unusable = [row for row, gpu in enumerate(node.gpus, FIRST_GPU) if not gpu.usable]
                capacity[unusable[: node.taken_gpus], column] = WHOLE
        return capacity

    @cached_property
    def models(self) -> frozenset[str]:
        return frozenset(gpu.model for gpu in self.kinds)

    @cached_property
    def makes(self) -> Ints:
        """Nodes with the same number are interchangeable when empty."""
        hardware = np.vstack([self.sizes, self.kind, self._software_of])
        return _classify(list(hardware.T), lambda column: column.tobytes())[1]

    @cached_property
    def loads(self) -> Floats:
        # An unknown load is not an idle one.
        return np.array([0.5 if node.load is None else node.load for node in self.nodes])


def _gpu_kind(gpu: Gpu) -> Hashable:
    return gpu.model, gpu.memory_mib, gpu.mig_profile


def _classify(items: Sequence[_T], key: Callable[[_T], Hashable]) -> tuple[list[_T], Ints]:
    """One example of each class, and each item's class."""
    keys = list(map(key, items))
    examples = dict(zip(keys, items, strict=True))
    numbers = {found: number for number, found in enumerate(examples)}
    return list(examples.values()), np.array([numbers[found] for found in keys], np.intp)
