"""How long a job may run, as a distribution: the recent runs of like jobs, each as a part of its limit."""

from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from scheduler.core.claims import Floats
from scheduler.core.types import ENDLESS_S, Request, Running
from scheduler.forecast.types import Progress, Range

MIN_RUNS = 5  # with fewer in the whole pool, forecasts go by limits
MAX_LIKENESSES = 4000
# From the closest likeness to the broadest: the weight of the latest run, that of each beside the one after it, and
# how many are kept.
_LEVELS = ((1.0, 0.8, 16), (0.3, 0.8, 16), (0.1, 0.9, 24), (0.004, 0.98, 64), (0.0005, 0.995, 256))
_WEIGHTS = [latest * kept ** np.arange(count)[::-1] for latest, kept, count in _LEVELS]
_LIMIT_WEIGHT = 0.01  # any job may run to its limit, however short the others were
_EVERYONE = "all"
_LEAST_PROGRESS = 0.01  # a pace measured over less is mostly start-up
_PACE_DOUBT = 0.1, 0.4  # the logarithmic error of a pace that was measured over the whole job, and over none of it
_BELL = np.array([NormalDist().inv_cdf((index + 0.5) / 25) for index in range(25)])


class Lengths:
    """Run times that a job may have, with their weights."""

    def __init__(self, seconds: Floats, weights: Floats | None = None) -> None:
        order = seconds.argsort()
        self._seconds = seconds[order]
        self._weights = np.ones(len(seconds)) if weights is None else weights[order]
        self._below = self._weights.cumsum() / self._weights.sum()

    def at(self, share: float) -> float:
        return float(self._seconds[min(self._below.searchsorted(share), len(self._seconds) - 1)])

    def beyond(self, elapsed_s: float) -> "Lengths":
        """What is still possible for a job that has run that long."""
        if (first := self._seconds.searchsorted(elapsed_s, "right")) == len(self._seconds):
            return Lengths(np.array([elapsed_s], float))
        return Lengths(self._seconds[first:], self._weights[first:])

    def range(self) -> Range:
        return Range(self.at(0.1), self.at(0.5), self.at(0.9))

    def mean_s(self) -> float:
        return float(self._seconds @ self._weights / self._weights.sum())


@dataclass(slots=True)
class RunTimes:
    parts: dict[str, list[float]] = field(default_factory=dict)  # by likeness; the latest of both come last

    @property
    def learned(self) -> bool:
        return len(self.parts.get(_EVERYONE, ())) >= MIN_RUNS

    def note(self, request: Request, run_s: float) -> None:
        if is_endless(request):
            return
        part = float(f"{min(max(run_s, 0) / max(request.limit_s, 1), 1):.3g}")
        for likeness, (_, _, count) in zip(likenesses(request), _LEVELS, strict=True):
            self.parts[likeness] = [*self.parts.pop(likeness, ()), part][-count:]
        while len(self.parts) > MAX_LIKENESSES:
            del self.parts[next(iter(self.parts))]

    def of(self, request: Request) -> Lengths:
        parts, weights = [1.0], [np.array([_LIMIT_WEIGHT])]
        for likeness, level in zip(likenesses(request), _WEIGHTS, strict=True):
            if self.learned and not is_endless(request) and (recent := self.parts.get(likeness)):
                parts += recent
                weights.append(level[-len(recent) :])
        return Lengths(np.array(parts) * request.limit_s, np.concatenate(weights))


def is_endless(request: Request) -> bool:
    return request.limit_s >= ENDLESS_S


def likenesses(request: Request) -> tuple[str, ...]:
    owner, limit = f"{request.project}/{request.user}", f"{request.limit_s:.0f}"
    return (
        f"{owner} {limit} {request.shape.nodes}x{request.shape.gpu_milli}",
        f"{owner} {limit}",
        owner,
        limit,
        _EVERYONE,
    )


def by_progress(running: Running, progress: Progress, now_s: float) -> Lengths | None:
    """The whole attempt at its pace so far. None if the report says too little, or the job has since overrun it."""
    done, took_s = min(progress.done, 1) - progress.done_at_start, progress.at_s - running.started_s
    if is_endless(running.request) or not (done >= _LEAST_PROGRESS and took_s > 0):
        return None
    left = max(1 - progress.done, 0)
    doubt = _PACE_DOUBT[0] + (_PACE_DOUBT[1] - _PACE_DOUBT[0]) * left / (left + done)
    seconds = np.minimum(took_s * (1 + left / done * np.exp(doubt * _BELL)), running.request.limit_s)
    return Lengths(seconds) if seconds[-1] > now_s - running.started_s else None
