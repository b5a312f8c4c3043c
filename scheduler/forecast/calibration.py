"""Turns the waits of a few plays into a range, by how far real starts have fallen from such guesses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, hypot, log
from statistics import NormalDist

import numpy as np

from scheduler.forecast.types import Guess, Range

MAX_OUTCOMES = 300
_FLOOR_S = 60  # on a logarithmic scale, seconds would otherwise matter as much as hours
_LEAST_SPREAD = 0.7  # plays that agree can still be wrong together
_PRIOR = [NormalDist().inv_cdf((index + 0.5) / 20) for index in range(20)]


def guess_from(waits: Sequence[float], made_s: float, *, quoted: bool) -> Guess:
    logs = np.log(np.array(waits) + _FLOOR_S)
    return Guess(made_s, float(np.median(logs)), float(logs.std()), quoted)


@dataclass(slots=True)
class Calibration:
    errors: list[float] = field(default_factory=list)  # each in units of its guess's spread

    def note(self, guess: Guess, started_s: float) -> None:
        error = (log(max(started_s - guess.made_s, 0) + _FLOOR_S) - guess.middle) / _unit(guess)
        self.errors = [*self.errors, round(error, 3)][-MAX_OUTCOMES:]

    def range(self, guess: Guess) -> Range:
        errors = sorted(_PRIOR + self.errors)
        logs = (guess.middle + errors[int(share * len(errors))] * _unit(guess) for share in (0.1, 0.5, 0.9))
        return Range(*(guess.made_s + max(exp(it) - _FLOOR_S, 0) for it in logs))


def _unit(guess: Guess) -> float:
    return hypot(guess.spread, _LEAST_SPREAD)
