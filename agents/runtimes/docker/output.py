"""Copies a container's output to its spool.

The engine's log is the durable source, but it holds a line back until its newline. So a second, attached stream
shows progress bars as they are drawn, and is never stored.
"""

import logging
import re
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import docker
from docker.utils.socket import SocketError, frames_iter

from agents import clock
from agents.logs import spool
from agents.logs.shipper import LogShipper
from agents.logs.stamps import parse_time_ns
from agents.runtimes.docker.engine import ENGINE_ERRORS, FRAME

log = logging.getLogger(__name__)

OVERLAP_S = 2
PIECE_BYTES = 16_384  # The engine cuts longer lines.
_PLACE = struct.Struct("<QI?")
_LINE_BREAK = re.compile(rb"[\r\n]")


class Place(NamedTuple):
    time_ns: int = 0
    pieces: int = 0  # how many bore that timestamp
    mid_line: bool = False


class Cursor:
    """How far each stream has been copied."""

    def __init__(self, bookmark: bytes) -> None:
        places = _PLACE.iter_unpack(bookmark or bytes(2 * _PLACE.size))
        self._at = dict(zip((spool.STDOUT, spool.STDERR), map(Place._make, places), strict=True))
        self._replaying = dict(self._at)

    def since_s(self) -> int:
        # Every piece of a long line bears the time of its first, which for a progress bar can be hours ago.
        open_lines = [place.time_ns for place in self._at.values() if place.mid_line]
        time_ns = min([max(place.time_ns for place in self._at.values()), *open_lines])
        return max(0, time_ns // 10**9 - OVERLAP_S)

    def advance(self, stream: int, time_ns: int, *, mid_line: bool) -> bool:
        """Says whether this piece is new. Once past the overlap all are, even if the clock was set back."""
        if copied := self._replaying.get(stream):
            if time_ns < copied.time_ns:
                return False
            if time_ns == copied.time_ns and copied.pieces:
                self._replaying[stream] = copied._replace(pieces=copied.pieces - 1)
                return False
            del self._replaying[stream]
        last = self._at[stream]
        self._at[stream] = Place(time_ns, last.pieces + 1 if time_ns == last.time_ns else 1, mid_line)
        return True

    def bookmark(self) -> bytes:
        return _PLACE.pack(*self._at[spool.STDOUT]) + _PLACE.pack(*self._at[spool.STDERR])


class OutputCopier:
    def __init__(self, api: docker.APIClient, container: str, shipper: LogShipper) -> None:
        self._api = api
        self._container = container
        self._shipper = shipper
        self._writer = shipper.open_spool()
        self._lock = threading.Lock()
        self._retired = threading.Event()

    def follow(self) -> None:
        threading.Thread(target=self._follow, name="follow", daemon=True).start()

    def copy_rest(self) -> None:
        """For use after the exit, since a followed log can end short of its last lines."""
        self._retire()
        self._copy(follow=False)

    def close(self) -> None:
        self._retire()
        self._writer.close()

    def _retire(self) -> None:
        with self._lock:
            self._retired.set()

    def _follow(self) -> None:
        for pause_s in clock.backoff():
            try:
                self._copy(follow=True)
            except ENGINE_ERRORS as error:
                log.debug("The log of %s broke off: %s", self._container, error)
            if self._retired.wait(max(pause_s, 0.2)) or not self._shipper.wanted:
                return

    def _copy(self, *, follow: bool) -> None:
        if not self._shipper.wanted:
            return
        cursor = Cursor(self._writer.bookmark)
        # The SDK's own reader does not tell the two streams apart.
        url = f"{self._api.base_url}/v{self._api.api_version}/containers/{self._container}/logs"
        query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow), "since": cursor.since_s()}
        with self._api.get(url, params=query, stream=True, timeout=None if follow else 300) as response:
            if response.status_code in (404, 409):  # The container is gone, or being removed.
                return
            response.raise_for_status()
            for stream, payload in _frames(response.iter_content(None)):
                if stream not in (spool.STDOUT, spool.STDERR):
                    log.warning("The engine could not read the log of %s: %r", self._container, payload)
                    continue
                stamp, _, data = payload.partition(b" ")
                if len(data) < PIECE_BYTES and not data.endswith(b"\n"):
                    data += b"\n"  # Docker 20.10 drops the newline from the last piece of a long line.
                with self._lock:
                    if (follow and self._retired.is_set()) or not self._shipper.wanted:
                        return
                    if cursor.advance(stream, parse_time_ns(stamp.decode()), mid_line=not data.endswith(b"\n")):
                        self._writer.write(stream, data, cursor.bookmark())
                        self._shipper.notify()


def show_unfinished_lines(api: docker.APIClient, container: str, shipper: LogShipper, *, midway: bool) -> None:
    with suppress(*ENGINE_ERRORS):
        connection = api.attach_socket(container, params={"stdout": 1, "stderr": 1, "stream": 1})
        threading.Thread(target=_preview, args=[connection, shipper, midway], name="preview", daemon=True).start()


def _preview(connection: Any, shipper: LogShipper, midway: bool) -> None:
    # Joining midway could show the end of a secret, so each stream then waits for a fresh line.
    waiting = {spool.STDOUT, spool.STDERR} if midway else set()
    with suppress(OSError, SocketError), closing(connection._response):  # The response owns the socket.
        for stream, data in frames_iter(connection, tty=False):
            if not shipper.wanted:
                return
            if stream in waiting:
                if not (fresh := _LINE_BREAK.search(data)):
                    continue
                waiting.remove(stream)
                data = data[fresh.end() :]
            shipper.preview(stream, data)


def _frames(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    buffer = b""
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= FRAME.size:
            stream, size = FRAME.unpack_from(buffer)
            end = FRAME.size + size
            if len(buffer) < end:
                break
            yield stream, buffer[FRAME.size : end]
            buffer = buffer[end:]
