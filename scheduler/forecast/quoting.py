"""The cheap step: forecasts a job that has not been submitted, from plans that were made without it."""

from dataclasses import replace
from statistics import median

from scheduler.core.claims import Floats
from scheduler.core.decide import advance, decide
from scheduler.core.needs import Room
from scheduler.core.state import State
from scheduler.core.types import Promise, Request, Start, Wait
from scheduler.forecast.admission import Admission
from scheduler.forecast.merit import Merits
from scheduler.forecast.slotting import Newcomer
from scheduler.forecast.stored import Plans
from scheduler.forecast.types import Forecast, Range


class Quoter:
    """Keep one for as long as its plans, in one thread at a time. A request's `submitted_s` is the present."""

    def __init__(self, plans: Plans) -> None:
        self._plans = plans
        snapshot = plans.snapshot
        self._state = State(snapshot, plans.policy)
        self._merits = Merits(self._state, snapshot.now_s)
        self._admission = Admission(snapshot, plans.policy)
        self._unused_id = max([0, *self._state.runs, *self._state.queue.jobs]) + 1

    def forecast(self, request: Request, not_before_s: float = 0) -> Forecast | None:
        """None if it cannot start as things stand. `not_before_s` is for a job that depends on others."""
        plans, experience = self._plans, self._plans.experience
        request = self._as_new(request)
        if (admitted := self._admission.first(request)) is None:
            return None
        lengths, now_s = experience.run_times.of(request), request.submitted_s
        from_s = max(now_s, not_before_s, admitted[0])
        if from_s == now_s and (placed := self._next_pass(request)):
            start_s = placed.start_s if isinstance(placed, Promise) else now_s
            forecast = experience.starting(Range(start_s, start_s, start_s), lengths, now=isinstance(placed, Start))
            gpus, routes = self._state.pool.gpus, self._state.routes
            models = frozenset(gpus[it][1].model for on in placed.placements for it in on.gpus)
            return replace(forecast, models=models, cluster=routes.cluster_of(placed.placements) if routes else "")
        accounts = admitted[1].quotas.accounts(request.project)
        # The core has just refused it, so it must wait for something to change.
        firsts = [from_s if from_s > now_s else _next_step_s(track.times, now_s) for track in plans.tracks]

        def starts(request: Request, not_before_s: float) -> list[float]:
            job = Newcomer(request, self._merits.of(request), self._state, accounts)
            return [
                job.start_in(it, max(first_s, not_before_s)) for it, first_s in zip(plans.tracks, firsts, strict=True)
            ]

        found, clusters = starts(request, from_s), frozenset[str]()
        if routes := self._state.routes:
            clusters = request.shape.waits_in or routes.possible(request.shape)
            if routes.moves_waiting and (way := routes.way_out(request, routes.loads())):
                moved = starts(routes.confined(request, way.targets), way.from_s)
                clusters = way.targets if median(moved) < median(found) else clusters
                found = list(map(min, found, moved))
        forecast = experience.forecast([start_s - from_s for start_s in found], lengths, from_s, quoted=True)
        return replace(forecast, cluster=min(clusters)) if len(clusters) == 1 else forecast

    def why_not(self, request: Request) -> Wait | None:
        """Why a job with no forecast would wait even when all the jobs that can end have ended."""
        request = self._as_new(request)
        at_best = replace(self._admission.at_best, now_s=request.submitted_s, waiting=(request,))
        return decide(at_best, self._plans.policy).waits.get(request.id)

    def _as_new(self, request: Request) -> Request:
        request = replace(request, id=self._unused_id, submitted_s=max(request.submitted_s, self._plans.made_s))
        return self._state.routes.routed(request) if self._state.routes else request

    def _might_evict(self, request: Request) -> bool:
        state = self._state
        return bool(state.preemptible) and (
            any(run.request.priority < request.priority for run in state.preemptible.values())
            or any(state.quotas.unused_guarantees(request.project))
            or any(window.project == request.project for window in state.windows)
        )

    def _next_pass(self, request: Request) -> Start | Promise | None:
        """The start that a real pass gives it: now, or once its victims have left. The state is then put back."""
        state, now_s = self._state, request.submitted_s
        need = state.needs.of(replace(request.shape, waits_in=None) if state.routes else request.shape)
        if not (Room(state.pool, state.pool.claims.left).fits(need, request.project) or self._might_evict(request)):
            return None
        promises, evictable = state.promises, {key: run.running for key, run in state.preemptible.items()}
        moves = dict(state.moves)
        state.submit(request)
        plan = advance(state, now_s)
        state.moves = moves
        for start in plan.starts:
            started = state.finish(start.id).request
            state.quotas.spend(started, -1)
            state.submit(started)
        for eviction in plan.evictions:
            running = state.finish(eviction.victim)
            state.start(evictable.get(eviction.victim) or replace(running, stopping=False))
        state.queue.remove(request.id)
        state.promises = promises
        placed: list[Start | Promise] = [*plan.starts, *(it for it in plan.promises if it.kind == "preempting")]
        return next((it for it in placed if it.id == request.id), None)


def _next_step_s(times: Floats, now_s: float) -> float:
    later = times[times > now_s]
    return float(later[0]) if len(later) else now_s
