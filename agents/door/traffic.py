"""Counts a member's requests. The proxy makes a connection for each, so nothing here reads HTTP."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from agents import clock
from agents.protocol import Traffic

SHORTEST_WINDOW_S = 1.0


class TrafficMeter:
    def __init__(self, *, listening: bool = False) -> None:
        self.listening = listening
        self._lock = threading.Lock()
        self.open = 0
        self._request_s = 0.0
        self._load = 0.0
        self._counted_at = self._window_began_at = clock.now()
        self._last_request_at: float | None = None

    @contextmanager
    def request(self) -> Iterator[None]:
        self._change(+1)
        try:
            yield
        finally:
            self._change(-1)

    def report(self) -> Traffic:
        with self._lock:
            now = self._count()
            if (window_s := now - self._window_began_at) >= SHORTEST_WINDOW_S:
                self._load, self._request_s, self._window_began_at = self._request_s / window_s, 0, now
            quiet_s = None if self._last_request_at is None else 0 if self.open else now - self._last_request_at
            return Traffic(listening=self.listening, open_requests=self.open, load=self._load, quiet_s=quiet_s)

    def _change(self, by: int) -> None:
        with self._lock:
            self._last_request_at = self._count()
            self.open += by

    def _count(self) -> float:
        now = clock.now()
        self._request_s += self.open * (now - self._counted_at)
        self._counted_at = now
        return now
