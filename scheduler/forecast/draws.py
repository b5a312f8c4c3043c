"""The run times that the jobs have in each play."""

from collections.abc import Mapping
from zlib import crc32

import numpy as np

from scheduler.core.types import Request, Running, Snapshot
from scheduler.forecast.run_times import Lengths, RunTimes, by_progress, likenesses
from scheduler.forecast.types import Progress

_ROWS = 1021


class Draws:
    """Over the plays, a job's draws cover its distribution evenly.

    They follow from its id alone, so a forecast moves only when the facts do.
    """

    def __init__(self, snapshot: Snapshot, run_times: RunTimes, progress: Mapping[int, Progress], plays: int) -> None:
        self._run_times, self._progress, self._now_s = run_times, progress, snapshot.now_s
        dice = np.random.default_rng(0)
        strata = dice.permuted(np.tile(np.arange(plays), (_ROWS, 1)), axis=1)
        self._shares = (strata + dice.random(strata.shape)) / plays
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
        return progress and by_progress(running, progress, self._now_s)

    def share(self, request: Request, play: int) -> float:
        return float(self._shares[crc32(str(request.id).encode()) % _ROWS, play])
