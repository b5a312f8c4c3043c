"""The run times that the jobs have in each play."""

from collections.abc import Mapping
from functools import cache
from hashlib import blake2b

import numpy as np

from scheduler.core.claims import Floats
from scheduler.core.types import Request, Running, Snapshot
from scheduler.forecast.run_times import Lengths, RunTimes, by_progress, likenesses
from scheduler.forecast.types import Progress

_ROWS = 1021
# Jobs of one user and limit tend to fail early or run long together, so they share a draw. With fewer plays than this
# only some do, since one draw would otherwise decide too much.
_PLAYS_FOR_SHARING = 16


class Draws:
    """Over the plays, a job's draws cover its distribution evenly.

    They follow from the job alone, so a forecast moves only when the facts do.
    """

    def __init__(self, snapshot: Snapshot, run_times: RunTimes, progress: Mapping[int, Progress], plays: int) -> None:
        self._run_times, self._progress, self._now_s = run_times, progress, snapshot.now_s
        self._together = plays / _PLAYS_FOR_SHARING
        self._shares = _even_shares(plays)
        self._of_kind: dict[str, Lengths] = {}
        self._of_attempt: dict[int, Lengths] = {}

    def lengths(self, request: Request) -> Lengths:
        kind = likenesses(request)[0]
        return self._of_kind.get(kind) or self._of_kind.setdefault(kind, self._run_times.of(request))

    def lengths_of_attempt(self, running: Running) -> Lengths:
        request = running.request
        if request.id not in self._of_attempt:
            lengths = self.by_progress(running) or self.lengths(request)
            self._of_attempt[request.id] = lengths.beyond(self._now_s - running.started_s)
        return self._of_attempt[request.id]

    def by_progress(self, running: Running) -> Lengths | None:
        progress = self._progress.get(running.request.id)
        return by_progress(running, progress, self._now_s) if progress else None

    def share(self, request: Request, play: int) -> float:
        together = chance("together", request.id, play) < self._together
        row = chance(request.project, request.user, round(request.limit_s)) if together else chance(request.id)
        return float(self._shares[int(row * _ROWS), play])


def chance(*key: str | float) -> float:
    """A number from 0 to 1 that looks random, and is always the same for one key."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=4).digest(), "big") / 2**32


@cache
def _even_shares(plays: int) -> Floats:
    """Each row has one number from every `plays`th part of 0 to 1, in some order. One play takes the median."""
    if plays == 1:
        return np.full((_ROWS, 1), 0.5)
    dice = np.random.default_rng(0)
    strata = dice.permuted(np.tile(np.arange(plays), (_ROWS, 1)), axis=1)
    shares: Floats = (strata + dice.random(strata.shape)) / plays
    return shares
