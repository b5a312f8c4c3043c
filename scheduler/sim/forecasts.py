"""Forecasts during a replay. The forecaster is told of each event as it happens, and sees only the core's state."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from scheduler.core.types import Policy, Request, Snapshot
from scheduler.forecast.experience import Experience
from scheduler.forecast.plans import forecast_jobs, plan_forward, starts_by_limits
from scheduler.forecast.quoting import Quoter
from scheduler.forecast.types import Forecast, Guess, Range


@dataclass(frozen=True, slots=True)
class Foreseen:
    start: Range
    by_limits_s: float


class Forecaster:
    """For every Nth job: the forecast that it gets once submitted or, if `quoted`, the one that it got just before."""

    def __init__(self, policy: Policy, every: int, *, quoted: bool = False) -> None:
        self.foreseen: dict[int, Foreseen] = {}
        self._policy, self._every, self._quoted = policy, every, quoted
        self._experience = Experience()
        self._guesses: dict[int, Guess] = {}
        self._submitted = 0

    def submitted(self, request: Request, snapshot_before: Callable[[], Snapshot]) -> None:
        self._submitted += 1
        if self._submitted % self._every == 0:
            self._forecast(request, snapshot_before())
        self._experience.note_submitted(request)

    def started(self, request_id: int, now_s: float) -> None:
        if guess := self._guesses.pop(request_id, None):
            self._experience.note_outcome(guess, now_s)

    def ended(self, request: Request, run_s: float) -> None:
        self._experience.note_ended(request, run_s)

    def _forecast(self, request: Request, before: Snapshot) -> None:
        after, ids = replace(before, waiting=(*before.waiting, request)), [request.id]
        if (by_limits_s := starts_by_limits(after, self._policy, ids).get(request.id)) is None:
            return
        forecast: Forecast | None
        if by_limits_s == before.now_s:  # The first pass is the same in every play.
            self.foreseen[request.id] = Foreseen(Range(by_limits_s, by_limits_s, by_limits_s), by_limits_s)
            return
        if self._quoted:
            forecast = Quoter(plan_forward(before, self._policy, self._experience)).forecast(request)
        else:
            forecast = forecast_jobs(after, self._policy, self._experience, ids).get(request.id)
        if forecast:
            self.foreseen[request.id] = Foreseen(forecast.start, by_limits_s)
            if forecast.guess:
                self._guesses[request.id] = forecast.guess
