"""Requests that last, such as WebSockets, so that the server can end those whose caller has lost access.

The gateway stamps each request with a pass that only the server can read.
"""

import asyncio
import random
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from agents import clock
from agents.protocol import MAX_STAYS, STAY_HEADER

_REPORTED_AFTER_S = 1
_MAX_HEAD_BYTES = 2**21  # The proxy passes on half as much.
_STAMP = re.compile(rb"\r\n%s: *([\w=-]{1,1000})\r\n" % STAY_HEADER.encode(), re.IGNORECASE)


@dataclass(eq=False, slots=True)
class Stay:
    end: Callable[[], object]
    began_at: float = field(default_factory=clock.now)
    stamp: str = ""
    _head: bytearray | None = field(default_factory=bytearray)

    def hear(self, data: bytes) -> None:
        """Takes the request as it passes, and looks only at its head."""
        if self._head is None:
            return
        self._head += data
        if (end := self._head.find(b"\r\n\r\n")) >= 0 or len(self._head) > _MAX_HEAD_BYTES:
            found = _STAMP.search(self._head, 0, end + 2)
            self.stamp, self._head = found[1].decode() if found else "", None


class Stays:
    """The door's thread opens and closes them, and the sync's asks about them."""

    def __init__(self) -> None:
        self._open: set[Stay] = set()
        self._lock = threading.Lock()

    def open(self, *writers: asyncio.StreamWriter) -> Stay:
        loop = asyncio.get_running_loop()
        stay = Stay(lambda: [loop.call_soon_threadsafe(writer.transport.abort) for writer in writers])
        with self._lock:
            self._open.add(stay)
        return stay

    def close(self, stay: Stay) -> None:
        with self._lock:
            self._open.discard(stay)

    def stamps(self) -> list[str]:
        """Of too many, some by chance, so that each has its turn."""
        with self._lock:
            stamps = {it.stamp for it in self._open if it.stamp and clock.now() - it.began_at > _REPORTED_AFTER_S}
        return random.sample(sorted(stamps), min(len(stamps), MAX_STAYS))

    def end(self, stamps: Iterable[str]) -> None:
        lapsed = set(stamps)
        with self._lock:
            for stay in (it for it in self._open if it.stamp in lapsed):
                stay.end()
