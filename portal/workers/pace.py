"""How soon one tick of the scheduler may follow another."""

import math

# A few ticks may follow each other at once. In a longer run they keep apart, so that one serves many changes.
_TICKS_AT_ONCE, _TICKS_APART_S = 4, 0.2
_QUICK_TICKS_APART_S, _APART_PER_S = 0.12, 3
# A tick rests for its CPU time, and a slow one for longer, which leaves the machine and the database to the syncs.
_SLOW_TICK_S, _REST_PER_S, _LONGEST_REST_S = 0.2, 4, 1


class TickPace:
    def __init__(self) -> None:
        self._next_at = self._rested_at = -math.inf

    def wait_s(self, now: float) -> float:
        return max(0, self._next_at - now)

    def note_tick(self, began: float, ended: float, cpu_s: float) -> None:
        took_s = ended - began
        apart_s = min(max(_QUICK_TICKS_APART_S, _APART_PER_S * took_s), _TICKS_APART_S)
        self._rested_at = max(self._rested_at, began) + apart_s
        rest_s = min(max(_REST_PER_S * (took_s - _SLOW_TICK_S), cpu_s), _LONGEST_REST_S)
        self._next_at = max(ended + rest_s, self._rested_at - (_TICKS_AT_ONCE - 1) * _TICKS_APART_S)
