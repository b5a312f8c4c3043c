"""Plays a trace through the core on a virtual clock. Only the clock reads a job's true run time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from heapq import heapify, heappop, heappush
from math import inf

from scheduler.core.decide import advance, decide
from scheduler.core.fit import why_never
from scheduler.core.history import History
from scheduler.core.state import State
from scheduler.core.types import Move, Node, Request, Shape, Snapshot
from scheduler.sim.forecasts import Forecaster
from scheduler.sim.policies import Rules
from scheduler.sim.traces import Scheduled, TraceJob


@dataclass(slots=True)
class Outcome:
    scheduled: list[Scheduled] = field(default_factory=list)  # in order of start; of an evicted job, its last run
    left_out: list[tuple[TraceJob, str]] = field(default_factory=list)  # each with the reason
    dropped: list[TraceJob] = field(default_factory=list)  # with no queue, those that found no room
    evictions: int = 0
    moves: list[Move] = field(default_factory=list)
    before_moves: list[Scheduled] = field(default_factory=list)  # the runs that ended with a migration


def replay(
    nodes: Sequence[Node],
    jobs: Sequence[TraceJob],
    rules: Rules,
    *,
    queue: bool = True,
    forecaster: Forecaster | None = None,
) -> Outcome:
    """Without `queue`, a job starts when it arrives or is dropped."""
    return _Replay(tuple(nodes), jobs, rules, queue, forecaster).run()


class _Replay:
    def __init__(
        self,
        nodes: tuple[Node, ...],
        jobs: Sequence[TraceJob],
        rules: Rules,
        queue: bool,
        forecaster: Forecaster | None,
    ) -> None:
        self._nodes, self._rules, self._queue, self._forecaster = nodes, rules, queue, forecaster
        self._jobs = {job.request.id: job for job in jobs}
        self._arrivals = sorted((job.request for job in jobs), key=lambda it: (it.submitted_s, it.id), reverse=True)
        self._now_s = self._arrivals[-1].submitted_s if jobs else 0
        self._state = State(self._snapshot(), rules.policy)
        self._migrates = bool(self._state.routes and self._state.routes.migrates)
        self._ends: list[tuple[float, int]] = []
        self._runs: dict[int, Scheduled] = {}
        self._never: dict[Shape, str | None] = {}
        self._outcome = Outcome()

    def run(self) -> Outcome:
        while True:
            self._finish_jobs()
            self._submit_jobs()
            self._schedule()
            next_s = min(
                self._ends[0][0] if self._ends else inf,
                self._arrivals[-1].submitted_s if self._arrivals else inf,
                self._state.next_change_s(self._now_s) if self._state.queue.jobs or self._migrates else inf,
            )
            if next_s == inf:
                break
            self._now_s = next_s
        # What still waits in an empty pool is barred by a quota for good.
        stuck = tuple(request for request, _ in self._state.queue.jobs.values())
        waits = decide(self._snapshot(stuck), self._rules.policy).waits
        self._outcome.left_out += [(self._jobs[request.id], waits[request.id].message) for request in stuck]
        self._outcome.scheduled = list(self._runs.values())
        return self._outcome

    def _snapshot(self, waiting: tuple[Request, ...] = ()) -> Snapshot:
        rules = self._rules
        accounts = rules.projects, rules.teams
        return Snapshot(self._now_s, self._nodes, (), waiting, *accounts, history=History(), clusters=rules.clusters)

    def _present(self) -> Snapshot:
        state = self._state
        return replace(
            self._snapshot(tuple(request for request, _ in state.queue.jobs.values())),
            running=tuple(run.running for run in state.runs.values()),
            promises=state.promises,
            history=state.history,
            moves=tuple(state.moves.values()),
        )

    def _finish_jobs(self) -> None:
        state = self._state
        while self._ends and self._ends[0][0] <= self._now_s:
            running = state.finish(heappop(self._ends)[1])
            evicted = self._runs[running.request.id].end_s > self._now_s
            state.history.note_ended(running, self._now_s, state.policy, interrupted=evicted)
            if not evicted:
                state.moves.pop(running.request.id, None)
                if self._forecaster:
                    self._forecaster.ended(running.request, self._now_s - running.started_s)
            elif running.request.id in state.moves:
                self._resume(self._runs.pop(running.request.id), running.request)
            else:  # It saves nothing, so it will run again from where this run began.
                del self._runs[running.request.id]
                state.submit(running.request)

    def _resume(self, run: Scheduled, request: Request) -> None:
        """It saved its work as it stopped."""
        ran_s = self._now_s - run.start_s
        self._outcome.before_moves.append(Scheduled(replace(run.job, run_s=ran_s), run.placements, run.start_s))
        self._state.submit(replace(request, ran_s=request.ran_s + ran_s, moved_s=self._now_s))

    def _submit_jobs(self) -> None:
        while self._arrivals and self._arrivals[-1].submitted_s <= self._now_s:
            request = self._rules.apply_to(self._arrivals.pop())
            if reason := self._why_never(request.shape):
                self._outcome.left_out.append((self._jobs[request.id], reason))
                continue
            self._state.history.note_submitted(request.shape)
            if self._forecaster:
                self._forecaster.submitted(request, self._present)
            self._state.submit(request)
            if not self._queue:
                self._schedule()

    def _schedule(self) -> None:
        state, now_s = self._state, self._now_s
        if not (state.queue.jobs or self._migrates):
            return
        plan = advance(state, now_s, migrate=True)
        self._outcome.moves += plan.moves
        for start in plan.starts:
            done_s = state.runs[start.id].request.ran_s
            run = self._runs[start.id] = Scheduled(self._jobs[start.id], start.placements, now_s, done_s)
            heappush(self._ends, (run.end_s, start.id))
            if self._forecaster:
                self._forecaster.started(start.id, now_s)
        self._outcome.evictions += len(plan.evictions)
        if victims := {it.victim for it in plan.evictions} | {move.id for move in plan.moves if move.placements}:
            gone_s = now_s + state.policy.grace_s
            self._ends = [(min(end_s, gone_s) if job in victims else end_s, job) for end_s, job in self._ends]
            heapify(self._ends)
        for request_id in () if self._queue else list(state.queue.jobs):
            state.queue.remove(request_id)
            self._outcome.dropped.append(self._jobs[request_id])

    def _why_never(self, shape: Shape) -> str | None:
        if shape not in self._never:
            fits = self._state.empty.fits(self._state.needs.of(shape), "")
            self._never[shape] = None if fits else why_never(shape, self._nodes)
        return self._never[shape]
