"""Whether running jobs can have more time without taking room that is kept for others."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from scheduler.core.state import State
from scheduler.core.timeline import Hold, HoldKind, moments_between
from scheduler.core.types import Policy, Running, Snapshot


class Clash(NamedTuple):
    kind: HoldKind
    most_s: float  # the extension that would still fit


def clash_of_extending(snapshot: Snapshot, policy: Policy, ids: Collection[int], more_s: float) -> Clash | None:
    """The earliest. Even a protected job's start stands, whatever its priority: it counted on these limits."""

    def extended(running: Running) -> Running:
        return replace(running, request=replace(running.request, limit_s=running.request.limit_s + more_s))

    running = tuple(extended(it) if it.request.id in ids else it for it in snapshot.running)
    state = State(replace(snapshot, running=running, waiting=()), policy)
    timeline = state.timeline(snapshot.now_s)
    waiting = {request.id: request for request in snapshot.waiting}
    for promise in snapshot.promises:
        if request := waiting.get(promise.id):
            room = state.pool.room_for(request, promise.placements, max(promise.start_s, snapshot.now_s))
            timeline.keep(Hold.of("reserved", room))

    clashes = []
    for run in (state.runs[it] for it in ids):
        request, old_end_s = run.request, run.end_s - more_s
        for moment in moments_between(timeline.binding(request, borrow=request.preemptible), old_end_s, run.end_s):
            left = timeline.left_at(moment)
            short = {cell for cell in run.cells if left.flat[cell] < 0}
            if hold := next((hold for hold in moment[1] if not short.isdisjoint(hold.cells.tolist())), None):
                clashes.append(Clash(hold.kind, moment[0] - old_end_s))
                break
    return min(clashes, key=lambda clash: clash.most_s, default=None)
