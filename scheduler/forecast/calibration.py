"""Turns the waits of a few plays into a range, by how far real starts have fallen from such guesses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import hypot, sqrt
from statistics import NormalDist, median

import numpy as np

from scheduler.forecast.types import Guess, Range

MAX_OUTCOMES = 300
_FLOOR_S = 60  # added to waits before they are compared, since ten seconds for one is no great error
_LEAST_SPREAD = 0.25  # plays that agree can still be wrong together
_PRIOR = [NormalDist().inv_cdf((index + 0.5) / 20) for index in range(20)]


def guess_from(waits: Sequence[float], made_s: float, *, quoted: bool) -> Guess:
    middle_s = median(waits)
    return Guess(made_s, middle_s, float(np.std([_stray(wait_s, middle_s) for wait_s in waits])), quoted)


@dataclass(slots=True)
class Calibration:
    errors: list[float] = field(default_factory=list)  # the latest, each in units of its guess's spread

    def note(self, guess: Guess, started_s: float) -> None:
        error = _stray(max(started_s - guess.made_s, 0), guess.middle_s) / _unit(guess)
        self.errors = [*self.errors, round(error, 3)][-MAX_OUTCOMES:]

    def range(self, guess: Guess) -> Range:
        errors = sorted(_PRIOR + self.errors)
        strays = (errors[int(share * len(errors))] * _unit(guess) for share in (0.1, 0.5, 0.9))
        waits = (max(1 + stray, 0) ** 2 * (guess.middle_s + _FLOOR_S) - _FLOOR_S for stray in strays)
        return Range(*(guess.made_s + max(wait_s, 0) for wait_s in waits))


def _stray(wait_s: float, middle_s: float) -> float:
    """A logarithm would let a few plays with no wait stretch the late end of the range many times over."""
    return sqrt((wait_s + _FLOOR_S) / (middle_s + _FLOOR_S)) - 1


def _unit(guess: Guess) -> float:
    return hypot(guess.spread, _LEAST_SPREAD)
