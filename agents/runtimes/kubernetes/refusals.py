"""Closes a node for a while when it keeps turning pods away, so that jobs go to others."""

from agents import clock
from agents.protocol import Fault

FIRST_CLOSING_S, LONGEST_CLOSING_S = 30, 900


class Refusals:
    def __init__(self) -> None:
        self._in_a_row = 0
        self._closed_until = 0.0
        self._detail = ""

    def note(self, detail: str) -> None:
        """One refusal may be a race with somebody else's pod. Those that come while it is closed were on their way."""
        if clock.now() < self._closed_until:
            return
        self._in_a_row, self._detail = self._in_a_row + 1, detail
        if self._in_a_row > 1:
            closing_s = FIRST_CLOSING_S * 2 ** min(self._in_a_row - 2, 10)
            self._closed_until = clock.now() + min(closing_s, LONGEST_CLOSING_S)

    def clear(self) -> None:
        self._in_a_row = 0

    def faults(self) -> list[Fault]:
        if clock.now() >= self._closed_until:
            return []
        return [Fault(code="pods_refused", detail=f"It turns pods away, and rests a while. {self._detail}"[:200])]
