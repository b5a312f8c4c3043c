"""What the room left on a node is worth to the jobs that are likely to come."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from scheduler.core import fit
from scheduler.core.claims import Floats, Ints
from scheduler.core.pool import CPU, FIRST_GPU, MEMORY, Pool
from scheduler.core.types import WHOLE, Shape

# A shape that suits a tenth of the GPUs weighs 10 ** this as much, which keeps scarce models for those who need them.
_SCARCITY_POWER = 1.5
_LEAST_SUPPLY = 0.01
# Jobs with no GPU count too: where one would still fit, the idle GPUs have CPUs to spare.
_CPU_JOB_WEIGHT = 0.5
# Until history says otherwise, expect default jobs: one GPU, or a whole node.
_DEFAULT_JOBS_SEEN = 1.0


class Worth:
    """Its arrays have a row for each shape or GPU request, and a column for each make of node."""

    def __init__(self, pool: Pool, mix: Mapping[Shape, float]) -> None:
        self._pool = pool
        weights = Counter(mix)
        for count in sorted({1, *(len(node.gpus) for node in pool.nodes)} - {0}):
            weights[Shape(gpu_milli=count * WHOLE)] += _DEFAULT_JOBS_SEEN  # type: ignore[assignment]
        shapes = list(weights)
        _, examples, nodes_of_make = np.unique(pool.makes, return_index=True, return_counts=True)

        # Shapes that differ only in CPUs and memory make the same request of GPUs.
        keys = [(shape.gpu_milli, shape.mig_profile, shape.gpu_models, shape.gpu_memory_mib) for shape in shapes]
        requests = dict(zip(keys, shapes, strict=True))
        numbers = {key: number for number, key in enumerate(requests)}
        self._request_of = np.array([numbers[key] for key in keys])
        asked = np.array([shape.gpu_milli for shape in requests.values()], float)
        self._milli = np.clip(asked, 1, WHOLE)[:, None, None]
        self._count = np.maximum(asked / WHOLE, 1)[:, None]
        self._suits = np.array(
            [[*(fit.gpu_suits(shape, gpu) for gpu in pool.kinds), False] for shape in requests.values()]
        )

        self._asked = asked[self._request_of][:, None]
        capacity = pool.capacity[:, examples]
        capacity[:FIRST_GPU] = pool.sizes[:, examples]
        share = self._asked / (WHOLE * np.maximum(pool.gpu_counts[examples], 1))
        defaults = [fit.host_needs(shape, pool.nodes[0]) for shape in shapes]
        self._needs = []
        for row, given in ((CPU, [it.cpu_milli for it in shapes]), (MEMORY, [it.memory_mib for it in shapes])):
            fixed = np.array([amounts[row] for amounts in defaults], float)[:, None]
            by_share = np.array([amount is None for amount in given])[:, None] & (self._asked > 0)
            self._needs.append(np.maximum(np.where(by_share, np.floor(capacity[row] * share), fixed), 1e-6))

        capacity[FIRST_GPU:] = WHOLE * (pool.kind[:, examples] >= 0)
        reach, _ = self._usable(capacity, examples)
        supply = reach @ nodes_of_make / max(WHOLE * pool.gpu_counts.sum(), 1)
        seen = np.array(list(weights.values()), float)
        self._weights = seen / seen.sum() / (supply + _LEAST_SUPPLY) ** _SCARCITY_POWER
        self._weights[self._asked[:, 0] == 0] *= _CPU_JOB_WEIGHT

    def of(self, left: Floats, columns: Ints) -> Floats:
        """`left` has a column for each case to value, and `columns` says which node each case is of."""
        reach, filled = self._usable(left, columns)
        return self._weights @ np.where(self._asked > 0, (reach + filled) / 2, reach)

    def _usable(self, left: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """The GPU capacity that one more job of each shape could choose from, and that a run of them would fill."""
        gpus = np.maximum(left[FIRST_GPU:], 0) * self._suits[:, self._pool.kind[:, columns]]
        places = np.floor(gpus / self._milli)
        reach = np.where(places > 0, gpus, 0).sum(axis=1)[self._request_of]
        copies = np.floor(places.sum(axis=1) / self._count)[self._request_of]
        makes = self._pool.makes[columns]
        for row in (CPU, MEMORY):
            copies = np.minimum(copies, left[row] / self._needs[row][:, makes])
        fits = copies >= 1
        return reach * fits, copies * self._asked * fits
