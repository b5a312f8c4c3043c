"""All that forecasts learn from the past. Its size is bounded; store it, or rebuild it from two weeks of jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from math import hypot

from pydantic import TypeAdapter

from scheduler.core.types import Request
from scheduler.forecast.arrivals import Arrivals
from scheduler.forecast.calibration import Calibration, guess_from
from scheduler.forecast.run_times import Lengths, RunTimes
from scheduler.forecast.types import Basis, Forecast, Guess, Range


@dataclass(slots=True)
class Experience:
    run_times: RunTimes = field(default_factory=RunTimes)
    arrivals: Arrivals = field(default_factory=Arrivals)
    # Quotes are read from plays that the job was not in, so they err in other ways than a waiting job's forecast.
    of_quotes: Calibration = field(default_factory=Calibration)
    of_jobs: Calibration = field(default_factory=Calibration)

    @property
    def basis(self) -> Basis:
        return "history" if self.run_times.learned else "limits"

    def note_submitted(self, request: Request) -> None:
        """Once for each task."""
        self.arrivals.note(request)

    def note_ended(self, request: Request, run_s: float) -> None:
        """Not for an attempt that was preempted, lost or never started."""
        self.run_times.note(request, run_s)

    def note_outcome(self, guess: Guess, started_s: float) -> None:
        self._calibration(guess).note(guess, started_s)

    def forecast(self, waits: Sequence[float], lengths: Lengths, now_s: float, *, quoted: bool) -> Forecast:
        """For a job that does not start now, and had those waits in the plays."""
        if self.basis == "limits":
            return self.starting(Range(now_s, now_s + waits[0], now_s + waits[0]), lengths)
        guess = guess_from(waits, now_s, quoted=quoted)
        return self.starting(self._calibration(guess).range(guess), lengths, guess=guess)

    def starting(self, start: Range, lengths: Lengths, *, now: bool = False, guess: Guess | None = None) -> Forecast:
        run = lengths.range()
        likely_s = start.likely_s + run.likely_s
        # The wait and the run seldom both go wrong at once.
        sooner_s = hypot(start.likely_s - start.early_s, run.likely_s - run.early_s)
        later_s = hypot(start.late_s - start.likely_s, run.late_s - run.likely_s)
        finish = Range(likely_s - sooner_s, likely_s, likely_s + later_s)
        return Forecast(start, finish, run, lengths.mean_s(), self.basis, now, guess)

    def to_json(self) -> str:
        return _adapter().dump_json(self, exclude_defaults=True).decode()

    @classmethod
    def from_json(cls, text: str) -> "Experience":
        return _adapter().validate_json(text)

    def _calibration(self, guess: Guess) -> Calibration:
        return self.of_quotes if guess.quoted else self.of_jobs


@cache
def _adapter() -> TypeAdapter[Experience]:
    return TypeAdapter(Experience)
