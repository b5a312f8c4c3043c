"""Cuts a container's log, as the API server gives it, into pieces that each know their place in it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agents.logs.stamps import parse_time_ns

PIECE_BYTES = 16_384
# The keeper's way to have its node hand over an unfinished line.
FALSE_NEWLINE = b"\x1e\x1f\n"
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) ")
_LONGEST_STAMP = 40
_SHORT_LINE = 64  # One that is shorter is never cut where a block happens to end.


class Place(NamedTuple):
    """Places only grow, although the times of lines may repeat or go back. Any reader finds the same for a byte."""

    time_ns: int = 0  # the latest so far
    line: int = 0  # counted from the first that bore it
    byte: int = 0


class Piece(NamedTuple):
    end: Place
    data: bytes

    def after(self, place: Place) -> bytes:
        """What is new to whoever has all up to that place."""
        if self.end <= place:
            return b""
        return self.data[place.byte - self.end.byte :] if self.end[:2] == place[:2] else self.data


def pieces(blocks: Iterable[bytes]) -> Iterator[Piece]:
    """Text with no time is dropped: it is the kubelet's own complaint, or the rest of a line from before the start."""
    place, buffer = Place(), b""
    in_line = wanted = False
    for block in blocks:
        buffer, at = buffer + block, 0
        while at < len(buffer):
            if not in_line:
                stamp = _STAMP.match(buffer, at)
                if not stamp and len(buffer) - at < _LONGEST_STAMP and b"\n" not in buffer[at:]:
                    break
                time_ns = _time_of(stamp[1]) if stamp else 0
                in_line, wanted = True, time_ns > 0
                if stamp and wanted:
                    at = stamp.end()
                    place = Place(time_ns) if time_ns > place.time_ns else Place(place.time_ns, place.line + 1)
            end = buffer.find(b"\n", at, at + PIECE_BYTES) + 1
            if end:
                in_line = False
            else:
                end = _short_of_false_newline(buffer, at, min(len(buffer), at + PIECE_BYTES))
                if end == at or (not place.byte and end - at < _SHORT_LINE):
                    break
            if wanted:
                place = place._replace(byte=place.byte + end - at)
                yield Piece(place, buffer[at:end])
            at = end
        buffer = buffer[at:]
    if in_line and wanted and buffer and not place.byte:
        yield Piece(place._replace(byte=len(buffer)), buffer)


def _time_of(stamp: bytes) -> int:
    """0 for what is no time. The rest of a line is the job's own text, and may look like one."""
    try:
        time_ns = parse_time_ns(stamp.decode())
    except ValueError:
        return 0
    return time_ns if time_ns < 2**63 else 0


def _short_of_false_newline(buffer: bytes, start: int, end: int) -> int:
    return next((end - size for size in (2, 1) if buffer.endswith(FALSE_NEWLINE[:size], start, end)), end)
