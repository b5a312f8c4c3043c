"""Moves running jobs to other clusters, into room that the queue has left free.

A move for load leaves its target less loaded than its source was, and no move takes a target to its own threshold. So
while nothing else changes, no move is ever undone.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from decimal import Decimal

from scheduler.core.explain import Explainer
from scheduler.core.fit import why_never
from scheduler.core.needs import Leeway
from scheduler.core.pool import Run
from scheduler.core.routes import Loads, affordable, likely_price, offer_in
from scheduler.core.state import State
from scheduler.core.sweep import Sweep
from scheduler.core.types import Move, MoveCause, Placement, Policy, Request, Snapshot, Wait

# In one pass. The rest have their turn in the next.
MAX_MIGRATIONS = 20
MAX_FAILED_TRIES = 100


class Migration:
    """For a sweep that has run."""

    def __init__(self, sweep: Sweep) -> None:
        assert sweep.state.routes is not None
        self._sweep, self._state, self._timeline, self._routes = sweep, sweep.state, sweep.timeline, sweep.state.routes
        self._failed: set[Hashable] = set()

    def run(self) -> None:
        """Those that saved their work last go first, as they lose the least."""
        ripe = sorted(filter(self._is_ripe, self._state.runs.values()), key=_least_unsaved)
        loads, made = self._routes.loads() if ripe else {}, 0
        for run in ripe:
            if made >= MAX_MIGRATIONS or len(self._failed) >= MAX_FAILED_TRIES:
                return
            if move := next(self._moves_for(run, loads), None):
                self._sweep.migrate(run, move)
                loads, made = self._routes.loads(), made + 1

    def room_in(self, run: Run, target: str) -> tuple[Placement, ...] | Wait:
        """Where it could start once it has stopped, without taking anything that is kept for others."""
        state, timeline = self._state, self._timeline
        request = self._as_waiting(run, target)
        need = state.needs.of(request.shape)
        state.release(run)
        timeline.changed(run, -1)
        try:
            if isinstance(admitted := state.quotas.admit(request, need), Wait):
                return admitted
            moments = timeline.moments_from_now(request, state.policy.grace_s + request.limit_s)
            leeway = admitted if request.preemptible else timeline.unlent(request, need, admitted, moments)
            if isinstance(leeway, Leeway) and (room := timeline.room_now(moments)).fits(need, request.project, leeway):
                return state.placer.place(timeline, request, need, room, leeway)
            if not timeline.free.fits(need, request.project, admitted):
                return Explainer(self._sweep).shortage(need, request.project, admitted)
            return Wait("held", f"the room that is free in {target} is kept for other work")
        finally:
            state.claim(run)
            timeline.changed(run, 1)

    def per_hour(self, run: Run) -> float:
        known = run.running.per_hour
        return likely_price(run.request, self._routes.cluster_of(run.running.placements)) if known is None else known

    def can_afford(self, run: Run, target: str) -> bool:
        return affordable(run.request, target, self.per_hour(run), self._left_s(run))

    def _left_s(self, run: Run) -> float:
        """Runs before earlier moves count, or moves could renew a time limit for ever."""
        return run.end_s - self._sweep.now_s - run.request.ran_s

    def _is_ripe(self, run: Run) -> bool:
        request, now_s = run.request, self._sweep.now_s
        if not request.resumable or run.running.stopping:
            return False
        policy = self._routes.policies.get(self._routes.cluster_of(run.running.placements))
        return (
            policy is not None
            and policy.migrates
            and policy.ripe_s(run.running) <= now_s
            # One that is about to end gains nothing, and a booking is paid for even if its job leaves.
            and self._left_s(run) > max(policy.min_run_s, 2 * self._state.policy.grace_s)
            and not self._timeline.open_bookings(request.project)
        )

    def _moves_for(self, run: Run, loads: Loads) -> Iterator[Move]:
        routes, request = self._routes, run.request
        source = routes.cluster_of(run.running.placements)
        for target, cause in self._ways(run, source, loads):
            need = self._state.needs.of(self._as_waiting(run, target).shape)
            case = need, request.project, request.priority, request.preemptible, request.limit_s, source, cause
            if case in self._failed or not self._timeline.free.fits(need, request.project):
                continue
            if not isinstance(placements := self.room_in(run, target), Wait):
                after = self._load_with(request, placements, target)
                threshold = routes.policies[target].migrate_at
                if (threshold is None or after < threshold) and (cause == "cost" or after < loads[source]):
                    reason = self._reason(run, source, target, cause, loads)
                    yield Move(request.id, source, target, cause, reason, placements)
            self._failed.add(case)

    def _ways(self, run: Run, source: str, loads: Loads) -> Iterator[tuple[str, MoveCause]]:
        routes, request, policy = self._routes, run.request, self._routes.policies[source]
        others = sorted(routes.possible(request.shape) - {source})
        targets = [name for name in others if routes.policies[name].takes_moves and self.can_afford(run, name)]
        per_hour = self.per_hour(run)
        offers = (offer for name in targets if (offer := offer_in(request, name)) and not offer.unpriced)
        prices = {offer.cluster: offer.most for offer in offers}
        if policy.migrate_to_save is not None and per_hour:
            cheaper = [name for name, most in prices.items() if 1 - most / per_hour >= policy.migrate_to_save - 1e-9]
            yield from ((name, "cost") for name in sorted(cheaper, key=prices.__getitem__))
        if policy.migrate_at is not None and loads[source] >= policy.migrate_at:
            for name in sorted(targets, key=loads.__getitem__):
                is_dearer = likely_price(request, name) > likely_price(request, source)
                if loads[name] < loads[source] and not (request.shape.choose == "cheapest" and is_dearer):
                    yield name, "load"

    def _load_with(self, request: Request, placements: tuple[Placement, ...], target: str) -> float:
        pool = self._state.pool
        pool.add(room := pool.room_for(request, placements, self._sweep.now_s))
        load = self._routes.loads()[target]
        pool.remove(room)
        return load

    def _reason(self, run: Run, source: str, target: str, cause: MoveCause, loads: Loads) -> str:
        if cause == "load":
            return f"The load of {source} was {loads[source]:.0%}, and that of {target} {loads[target]:.0%}."
        offer = offer_in(run.request, target)
        assert offer is not None
        return f"It costs {1 - offer.most / self.per_hour(run):.0%} less in {target} than in {source}."

    def _as_waiting(self, run: Run, target: str) -> Request:
        return replace(self._routes.confined(run.request, frozenset([target])), cost=Decimal(0))


def move_by_hand(snapshot: Snapshot, policy: Policy, request_id: int, target: str) -> Move | Wait:
    """An operator's move, or why there can be none. No threshold, minimum run or cool-down applies to it."""
    state = State(snapshot, policy)
    run = state.runs.get(request_id)
    request = run.request if run else state.queue.jobs[request_id][0]
    shape, routes = replace(request.shape, waits_in=None), state.routes
    if shape.clusters is not None and target not in shape.clusters:
        return Wait("never", f"its job file allows only {', '.join(sorted(shape.clusters))}")
    if not (nodes := [node for node in snapshot.nodes if node.cluster == target]):
        return Wait("never", f"{target} has no nodes")
    if routes is None or (run and routes.cluster_of(run.running.placements) == target):
        return Wait("never", f"it is in {target} already")
    if unreached := min((shape.storages - node.storages for node in nodes), key=len):
        names = " and ".join(sorted(unreached))
        return Wait("never", f"its volumes or checkpoints are on the storage {names}, which {target} does not reach")
    if reason := why_never(replace(shape, clusters=None), nodes):
        return Wait("never", f"counting only {target}, {reason}")
    if target not in routes.possible(shape):
        return Wait("unavailable", f"the nodes or GPUs for it in {target} are out of service")
    too_dear = Wait("ceiling", f"the rest of its time limit in {target} could cost more than its ceiling leaves")
    if run is None:
        home = routes.home(request) or routes.possible(shape)
        per_hour = max(likely_price(request, name) for name in home)
        if target not in home and not affordable(request, target, per_hour, request.limit_s - request.ran_s):
            return too_dear
        return Move(request_id, min(home) if len(home) == 1 and target not in home else "", target, "operator", "")
    sweep = Sweep(state, snapshot.now_s, thorough=True)
    sweep.run()
    if run.running.stopping:
        return Wait("stopping", "it is stopping, or about to be preempted")
    migration = Migration(sweep)
    if not migration.can_afford(run, target):
        return too_dear
    if isinstance(found := migration.room_in(run, target), Wait):
        return found
    return Move(request_id, routes.cluster_of(run.running.placements), target, "operator", "", found)


def _least_unsaved(run: Run) -> tuple[float, int]:
    return -max(run.running.started_s, run.running.checkpoint_s or run.running.started_s), run.request.id
