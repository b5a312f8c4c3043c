"""Whether a job could start at all: once every job that can end has ended, under the grants of now or later."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from scheduler.core.needs import Leeway
from scheduler.core.quotas import Limit
from scheduler.core.state import State
from scheduler.core.timeline import Timeline
from scheduler.core.types import Policy, Request, Snapshot
from scheduler.forecast.run_times import is_endless

_MAX_DATES = 8


class Admission:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        staying = tuple(
            it for it in snapshot.running if is_endless(it.request) and not (it.stopping or it.request.preemptible)
        )
        self.at_best = replace(snapshot, running=staying, waiting=(), promises=(), bookings=(), maintenance=())
        self._policy = policy
        self._periods: list[tuple[State, Timeline]] = []

    def first(self, request: Request) -> tuple[float, State] | None:
        """When the first period begins whose grants admit the job, and the state of that period."""
        for state, timeline in self._each_period():
            need = state.needs.of(request.shape)
            if not timeline.free.fits(need, request.project):
                return None
            if not isinstance(admitted := state.quotas.admit(request, need), Leeway):
                continue
            borrows = request.preemptible and self._policy.preemption
            leeway = admitted if borrows else timeline.unlent(request, need, admitted, ((timeline.now_s, ()),))
            if not isinstance(leeway, Limit) and timeline.free.fits(need, request.project, leeway):
                return timeline.now_s, state
        return None

    def _each_period(self) -> Iterator[tuple[State, Timeline]]:
        yield from self._periods
        while len(self._periods) < _MAX_DATES:
            from_s = self._periods[-1][0].quotas.next_change_s if self._periods else self.at_best.now_s
            if from_s == inf:
                return
            state = State(replace(self.at_best, now_s=from_s), self._policy)
            self._periods.append((state, state.timeline(from_s)))
            yield self._periods[-1]
