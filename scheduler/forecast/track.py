"""What happened in one play, as tables from which a quote can work out where one more job would have gone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.core.claims import Floats
from scheduler.core.pool import FIRST_GPU, Run
from scheduler.core.state import State
from scheduler.core.types import WHOLE, Request
from scheduler.forecast.merit import Merits

Table = NDArray[Any]

_TURN = [("priority", "i8"), ("merit", "f4"), ("submitted_s", "f8")]
# A run holds its room from the step `first` until before `last`. `first` is -1 if it was running already.
RUN = np.dtype(
    [
        *_TURN,
        *[("first", "i4"), ("last", "i4"), ("started_s", "f8"), ("limit_s", "f4")],
        *[("project", "i4"), ("preemptible", "?"), ("guaranteed", "?")],
    ]
)
# A run's part on one node, and on one kind of GPU there.
PART = np.dtype([("run", "i4"), ("node", "i4"), ("kind", "i4"), ("gpu", "f4"), ("cpu", "f4"), ("memory", "f4")])
HOLD = np.dtype([*_TURN, ("step", "i4"), ("start_s", "f8"), ("reserved", "?")])
PIN = np.dtype([("hold", "i4"), ("node", "i4"), ("gpu", "f4")])  # idle GPUs that a hold keeps


@dataclass(frozen=True, slots=True)
class Track:
    times: Floats  # of the steps
    runs: Table
    parts: Table
    holds: Table
    pins: Table
    # After each step, by project and resource as in `Lending`: what its jobs that are not preemptible may still take.
    spare: Table
    backlog: Floats  # `Backlog.table`


class Recorder:
    def __init__(self, state: State, merits: Merits) -> None:
        self._state, self._merits = state, merits
        self._projects = project_numbers(state)
        self._resources = state.lending.resources
        self._times: list[float] = []
        self._runs: list[list[float]] = []
        self._parts: list[tuple[float, ...]] = []
        self._holds: list[tuple[float, ...]] = []
        self._pins: list[tuple[float, ...]] = []
        self._spare: list[Floats] = []
        self._open: dict[Run, int] = {}
        self._idle = state.pool.claims.left >= WHOLE
        self._kinds = [-1] * (FIRST_GPU * state.pool.width) + state.pool.kind.ravel().tolist()
        self._usable = (state.pool.capacity > 0).ravel().tolist()
        self._enter_runs()

    def before_pass(self, now_s: float) -> None:
        for run in self._open.keys() - self._state.runs.values():
            self._runs[self._open.pop(run)][len(_TURN) + 1] = len(self._times)
        self._times.append(now_s)
        self._idle = self._state.pool.claims.left >= WHOLE

    def after_pass(self) -> None:
        state, pool = self._state, self._state.pool
        self._enter_runs()
        for promise in state.promises:
            if not (waiting := state.queue.jobs.get(promise.id)):
                continue
            for placement in promise.placements:
                cells = [pool.gpus[uuid][0] for uuid in placement.gpus if uuid in pool.gpus]
                if idle := sum(self._idle.flat[cell] for cell in cells):
                    self._pins.append((len(self._holds), pool.columns[placement.node], int(idle) * WHOLE))
            step = len(self._times) - 1
            self._holds.append((*self._turn(waiting[0]), step, promise.start_s, promise.kind != "protected"))
        spare = np.full((len(self._projects) + 1, len(self._resources)), np.inf)
        if self._resources and state.lending.resources == self._resources:
            spare = state.lending.spare_at(self._times[-1])
        self._spare.append(spare)

    def track(self, backlog: Floats) -> Track:
        for index in self._open.values():
            self._runs[index][len(_TURN) + 1] = len(self._times)
        return Track(
            np.array(self._times, float),
            np.array(list(map(tuple, self._runs)), RUN),
            np.array(self._parts, PART),
            np.array(self._holds, HOLD),
            np.array(self._pins, PIN),
            np.array(self._spare, np.float32),
            backlog,
        )

    def _enter_runs(self) -> None:
        for run in self._state.runs.values():
            if run not in self._open:
                self._enter(run)

    def _enter(self, run: Run) -> None:
        request, width = run.request, self._state.pool.width
        index = self._open[run] = len(self._runs)
        guaranteed = any(account.shelters(run.load) for account in self._state.quotas.accounts(request.project))
        span = len(self._times) - 1, 0, run.running.started_s, request.limit_s
        self._runs.append(
            [*self._turn(request), *span, self._projects.get(request.project, 0), request.preemptible, guaranteed]
        )
        gpus: dict[int, dict[int, int]] = {}  # by node and kind
        for cell, amount in zip(run.cells, run.amounts, strict=True):
            if self._kinds[cell] >= 0 and self._usable[cell]:
                kinds = gpus.setdefault(cell % width, {})
                kinds[self._kinds[cell]] = kinds.get(self._kinds[cell], 0) + amount
        for placement in run.running.placements:
            if (node := self._state.pool.columns.get(placement.node)) is not None:
                host = placement.cpu_milli, placement.memory_mib
                for kind, milli in gpus.get(node, {-1: 0}).items():
                    self._parts.append((index, node, kind, milli, *host))
                    host = 0, 0

    def _turn(self, request: Request) -> tuple[float, ...]:
        return request.priority, self._merits.of(request), request.submitted_s


def project_numbers(state: State) -> dict[str, int]:
    """As in `Lending`, where 0 stands for all that are not listed."""
    return {name: number for number, name in enumerate(state.quotas.projects, 1)}
