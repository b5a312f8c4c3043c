"""What goes into a forecast and what comes out. Times are on the snapshot's clock."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Basis = Literal["history", "limits", "progress"]  # the last only for running jobs


class Range(NamedTuple):
    """The truth should lie between the first and the last four times in five."""

    early_s: float
    likely_s: float
    late_s: float


@dataclass(frozen=True, slots=True)
class Guess:
    """A forecast of a start before calibration. Keep it, and hand it back with the real start."""

    made_s: float
    middle_s: float  # the median of its waits in the plays
    spread: float
    quoted: bool  # whether it was read from plays that the job was not in


@dataclass(frozen=True, slots=True)
class Forecast:
    start: Range
    finish: Range
    run: Range  # a length
    mean_run_s: float  # for costs, which the likely run would understate
    basis: Basis
    now: bool = False  # the next pass starts it
    guess: Guess | None = None  # None if there is nothing to learn from the real start
    models: frozenset[str] = frozenset()  # of the GPUs that a quoted job gets, if the next pass places it
    cluster: str = ""  # that a quoted job starts in, where there are several and that is known


@dataclass(frozen=True, slots=True)
class Progress:
    """What a running job has reported, in parts of the whole from 0 to 1."""

    done: float
    at_s: float
    done_at_start: float = 0  # above 0 if this attempt resumed from a checkpoint
