"""Even at a low priority, a round of forecasts slows a machine that is short of cores. So it waits, for a while."""

import time

import psutil

LOOK_S = 1
_CORES_NEEDED = 0.75
_WAIT_PER_S, _LONGEST_WAIT_S = 20, 30
# Work that takes this many times its CPU time is sharing its core. Less than the least work tells nothing.
_CROWDED, _LEAST_WORK_S = 1.3, 0.05


class Courtesy:
    """Each round may wait so long in all. Where no core is ever free, that is spent before its plans begin to age."""

    def __init__(self) -> None:
        self.paused_s = 0.0  # in this round
        self._looks_left = 0
        self._since: tuple[float, float] | None = None

    def wait_for_turn(self, round_s: float) -> None:
        """Before a round that will take about so much CPU time. It takes at least `LOOK_S`."""
        self._looks_left = max(1, int(min(_WAIT_PER_S * round_s, _LONGEST_WAIT_S) / LOOK_S))
        self._wait_for_a_core()
        self.paused_s, self._since = 0, None

    def pause_if_crowded(self) -> None:
        """Between the parts of a round, since other work may have come after it began."""
        now, cpu_s = time.monotonic(), time.thread_time()
        if self._since:
            if (worked_s := cpu_s - self._since[1]) < _LEAST_WORK_S:
                return
            if now - self._since[0] > _CROWDED * worked_s:
                self._wait_for_a_core()
                self.paused_s += time.monotonic() - now
        self._since = time.monotonic(), cpu_s

    def _wait_for_a_core(self) -> None:
        while self._looks_left:
            self._looks_left -= 1
            if sum(1 - busy / 100 for busy in psutil.cpu_percent(LOOK_S, percpu=True)) >= _CORES_NEEDED:
                return
