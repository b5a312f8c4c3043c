"""One possible future: the real core, run forward from a snapshot with drawn run times and expected arrivals."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from decimal import Decimal
from heapq import heapify, heappop, heappush
from math import inf

from scheduler.core.decide import advance
from scheduler.core.history import History
from scheduler.core.state import State
from scheduler.core.types import Policy, Request, Snapshot
from scheduler.forecast.draws import Draws, chance
from scheduler.forecast.run_times import is_endless
from scheduler.forecast.track import Recorder

MAX_STEPS = 300
# After this many steps, events that are close beside the time played so far are taken in one pass.
_EXACT_STEPS = 80
_GAP_OF_ELAPSED = 0.03
_GAP_OF_RUN = 0.25  # of the mean run lately, since a GPU can change hands only once a step


class Play:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, draws: Draws, number: int = 0, arrivals: Iterable[Request] = ()
    ) -> None:
        history = snapshot.history.copy() if snapshot.history else History()
        self.state = State(replace(snapshot, history=history), policy)
        self.now_s = self._from_s = snapshot.now_s
        self.starts: dict[int, float] = {}  # the first of each job
        self.over = False  # nothing more can happen
        self._draws, self._number = draws, number
        self._arrivals = iter(arrivals)
        self._next_arrival = next(self._arrivals, None)
        self._steps = 0
        self._gap_s = self._mean_run_s = 0.0
        self._evicted = {move.id for move in snapshot.moves} & self.state.runs.keys()
        self._ends: list[tuple[float, int]] = []
        for running in snapshot.running:
            request = running.request
            end_s = running.started_s + draws.lengths_of_attempt(running).at(draws.share(request, number))
            if running.stopping or end_s <= self.now_s:
                end_s = self.now_s + max(policy.grace_s, 1)
            if running.stopping or not is_endless(request):
                heappush(self._ends, (end_s, request.id))

    def run(
        self, until_started: Collection[int] = (), recorder: Recorder | None = None, steps: float = MAX_STEPS
    ) -> None:
        """With no jobs to wait for, it goes as far as it may. With endless steps, it takes every event alone."""
        pending = list(until_started)
        while True:
            self._step(recorder)
            while pending and pending[-1] in self.starts:
                pending.pop()
            next_s = min(
                self._ends[0][0] if self._ends else inf,
                self._next_arrival.submitted_s if self._next_arrival else inf,
                self.state.next_change_s(self.now_s),
            )
            self.over = next_s == inf
            if self.over or (until_started and not pending) or self._steps >= steps:
                return
            if self._steps >= _EXACT_STEPS and steps < inf:
                self._gap_s = min(_GAP_OF_ELAPSED * (self.now_s - self._from_s), _GAP_OF_RUN * self._mean_run_s)
            self.now_s = max(next_s, self.now_s + self._gap_s)

    def run_s(self, request: Request) -> float:
        return max(self._draws.lengths(request).at(self._draws.share(request, self._number)), 1)

    def _step(self, recorder: Recorder | None) -> None:
        state = self.state
        self._steps += 1
        self._finish_jobs()
        self._submit_jobs()
        if recorder:
            recorder.before_pass(self.now_s)
        if state.queue.jobs:
            plan = advance(state, self.now_s)
            for start in plan.starts:
                self._note_start(state.runs[start.id].request)
            if victims := {eviction.victim for eviction in plan.evictions}:
                self._evicted |= victims
                gone_s = self.now_s + state.policy.grace_s
                self._ends = [end for end in self._ends if end[1] not in victims] + [(gone_s, job) for job in victims]
                heapify(self._ends)
        if recorder:
            recorder.after_pass()

    def _note_start(self, request: Request) -> None:
        self.starts.setdefault(request.id, self.now_s)
        if not is_endless(request):
            run_s = self.run_s(request)
            self._mean_run_s += (run_s - self._mean_run_s) / min(len(self.starts), 100)
            heappush(self._ends, (self.now_s + run_s, request.id))

    def _finish_jobs(self) -> None:
        state = self.state
        while self._ends and self._ends[0][0] <= self.now_s + self._gap_s / 2:
            end_s, request_id = heappop(self._ends)
            running = state.finish(request_id)
            request = running.request
            state.history.note_ended(running, end_s, state.policy, interrupted=running.stopping)
            if request.cost and not request.group:
                unused = max(1 - (end_s - running.started_s) / max(request.limit_s, 1), 0)
                state.quotas.spend(replace(request, cost=request.cost * Decimal(unused)), -1)
            if request_id in self._evicted:
                self._evicted.remove(request_id)
                state.submit(request)

    def _submit_jobs(self) -> None:
        while (request := self._next_arrival) and request.submitted_s <= self.now_s:
            # A job shorter than a step would hold its GPUs for all of it, so only some of them are let in.
            if not self._gap_s or chance("short", request.id) * self._gap_s < self.run_s(request):
                self.state.submit(request)
            self._next_arrival = next(self._arrivals, None)
