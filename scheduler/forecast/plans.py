"""The dear step: plays the pool forward several times, which forecasts every job in it and prepares for quotes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from math import inf

import numpy as np

from scheduler.core.state import State
from scheduler.core.types import Policy, Request, Running, Snapshot
from scheduler.forecast.admission import Admission
from scheduler.forecast.arrivals import Arrivals
from scheduler.forecast.backlog import Backlog
from scheduler.forecast.draws import Draws
from scheduler.forecast.experience import Experience
from scheduler.forecast.merit import Merits
from scheduler.forecast.play import MAX_STEPS, Play
from scheduler.forecast.run_times import Lengths, RunTimes
from scheduler.forecast.stored import Plans
from scheduler.forecast.track import Recorder
from scheduler.forecast.types import Forecast, Progress, Range

__all__ = ["Plans", "forecast_jobs", "plan_forward", "starts_by_limits"]

# A long queue makes each play dearer, and evens out the luck of any one job.
_MOST_PLAYS, _FEWEST_PLAYS, _JOBS_IN_ALL_PLAYS = 16, 3, 800
# A quote reads every step and node of the plays that are recorded for it.
_MOST_TRACKS, _NODES_IN_ALL_TRACKS = 8, 500


def plan_forward(
    snapshot: Snapshot,
    policy: Policy,
    experience: Experience,
    progress: Mapping[int, Progress] | None = None,
    *,
    steps: int = MAX_STEPS,
    before_play: Callable[[], None] = lambda: None,
) -> Plans:
    """With an empty `Experience`, this is one play by time limits. Fewer `steps` make it quicker and rougher."""
    planner = _Planner(snapshot, policy, experience, progress or {})
    recorded = min(max(_NODES_IN_ALL_TRACKS // max(len(snapshot.nodes), 1), _FEWEST_PLAYS), _MOST_TRACKS, planner.plays)
    tracks = []
    for number in range(recorded):
        before_play()
        play = planner.play(number)
        recorder = Recorder(play.state, planner.merits)
        play.run(recorder=recorder, steps=steps)
        backlog = Backlog(play, planner.merits)
        planner.note(play, backlog)
        tracks.append(recorder.track(backlog.table))
    for number in range(recorded, planner.plays) if snapshot.waiting else ():
        before_play()
        planner.play_until_started(number, [request.id for request in snapshot.waiting], steps)
    jobs = planner.of_waiting(snapshot.waiting) | {it.request.id: planner.of_running(it) for it in snapshot.running}
    return Plans(snapshot, policy, replace(experience, arrivals=Arrivals()), tuple(tracks), jobs)


def forecast_jobs(
    snapshot: Snapshot, policy: Policy, experience: Experience, ids: Collection[int]
) -> dict[int, Forecast]:
    """What `plan_forward` says of those waiting jobs. It is cheaper, since each play ends when they have started."""
    planner = _Planner(snapshot, policy, experience, {})
    for number in range(planner.plays):
        planner.play_until_started(number, ids, MAX_STEPS)
    return planner.of_waiting([request for request in snapshot.waiting if request.id in ids])


def starts_by_limits(snapshot: Snapshot, policy: Policy, ids: Collection[int]) -> dict[int, float]:
    """The usual forecast, for comparison: every job runs to its limit, and none arrives."""
    play = Play(snapshot, policy, Draws(snapshot, RunTimes(), {}, 1))
    play.run(until_started=ids, steps=inf)
    return {it: play.starts[it] for it in ids if it in play.starts}


class _Planner:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, experience: Experience, progress: Mapping[int, Progress]
    ) -> None:
        self._snapshot, self._policy, self._experience = snapshot, policy, experience
        self._learned = experience.basis == "history"
        affordable = _JOBS_IN_ALL_PLAYS // max(len(snapshot.waiting), 1)
        self.plays = min(max(affordable, _FEWEST_PLAYS), _MOST_PLAYS) if self._learned else 1
        self.merits = Merits(State(snapshot, policy), snapshot.now_s)
        self._draws = Draws(snapshot, experience.run_times, progress, self.plays)
        self._admission = Admission(snapshot, policy)
        self._starts: dict[int, list[float]] = {request.id: [] for request in snapshot.waiting}

    def play(self, number: int) -> Play:
        arrivals = self._experience.arrivals.after(self._snapshot.now_s, number) if self._learned else ()
        return Play(self._snapshot, self._policy, self._draws, number, arrivals)

    def play_until_started(self, number: int, ids: Collection[int], steps: int) -> None:
        play = self.play(number)
        play.run(until_started=ids, steps=steps)
        self.note(play, None if all(it in play.starts for it in ids) else Backlog(play, self.merits))

    def note(self, play: Play, backlog: Backlog | None) -> None:
        for request in self._snapshot.waiting:
            if request.id in play.starts:
                self._starts[request.id].append(play.starts[request.id])
            elif backlog and not play.over and (admitted := self._admission.first(request)):
                self._starts[request.id].append(max(backlog.starts[request.id], admitted[0]))

    def of_waiting(self, requests: Collection[Request]) -> dict[int, Forecast]:
        """A job that starts in no play has no forecast."""
        now_s, experience, forecasts = self._snapshot.now_s, self._experience, {}
        for request in requests:
            waits, lengths = [it - now_s for it in self._starts[request.id]], self._draws.lengths(request)
            if any(waits):
                forecasts[request.id] = experience.forecast(waits, lengths, now_s, quoted=False)
            elif waits:
                forecasts[request.id] = experience.starting(Range(now_s, now_s, now_s), lengths, now=True)
        return forecasts

    def of_running(self, running: Running) -> Forecast:
        started_s = running.started_s
        lengths = self._draws.lengths_of_attempt(running)
        if running.stopping:
            lengths = Lengths(np.array([self._snapshot.now_s + self._policy.grace_s - started_s]))
        forecast = self._experience.starting(Range(started_s, started_s, started_s), lengths)
        return replace(forecast, basis="progress") if self._draws.by_progress(running) else forecast
