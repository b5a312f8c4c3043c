"""For jobs that still wait when a play has used up its steps: how long the work ahead of them would take."""

import numpy as np

from scheduler.core.claims import Floats
from scheduler.core.pool import CPU, FIRST_GPU
from scheduler.core.types import Request
from scheduler.forecast.merit import Merits
from scheduler.forecast.play import Play
from scheduler.forecast.run_times import is_endless


class Backlog:
    """Each job takes its share of the hardware that suits it, for its run time, in the core's order."""

    def __init__(self, play: Play, merits: Merits) -> None:
        state = self._state = play.state
        waiting = (request for request, _ in state.queue.jobs.values())
        turns = sorted((-it.priority, merits.of(it), it.id, it) for it in waiting)
        self.starts: dict[int, float] = {}
        self._totals: dict[object, float] = {}
        rows = []
        groups: dict[str, float] = {}
        ahead_s = 0.0
        for lower, merit, _, request in turns:
            rows.append((-lower, merit, play.now_s + ahead_s))
            run_s = 0 if is_endless(request) else play.run_s(request)
            self.starts[request.id] = play.now_s + max(ahead_s, groups.get(request.group, 0))
            ahead_s += self._work_s(request, run_s)
            if request.group_limit:
                groups[request.group] = groups.get(request.group, 0) + run_s / request.group_limit
        # Priority, merit and start, in order. The last row is for a job behind them all.
        self.table: Floats = np.array([*rows, (-np.inf, np.inf, play.now_s + ahead_s)])

    def _work_s(self, request: Request, run_s: float) -> float:
        need, capacity = self._state.needs.of(request.shape), self._state.pool.capacity
        hardware = need.hardware
        if (key := (hardware, bool(need.count))) not in self._totals:
            suited = capacity[FIRST_GPU:][hardware.gpus] if need.count else capacity[CPU][hardware.nodes]
            self._totals[key] = float(suited.sum())
        asked = request.shape.nodes * (request.shape.gpu_milli or need.cpu.smallest)
        return run_s * asked / self._totals[key] if asked <= self._totals[key] > 0 else 0
