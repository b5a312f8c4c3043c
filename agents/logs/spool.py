"""A member's raw output on disk, in the order it came. Replaying it gives the same lines with the same numbers.

The spool is a folder of numbered segments. Writers take turns, and each begins a new segment, so a record torn by a
kill is always the last of its segment. A process supervisor loads this module, so it imports next to nothing.
"""

import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agents.sealing import Seal

STDOUT, STDERR, SYSTEM = 1, 2, 3
_SEALED = 0x80  # added to the stream of a record whose data is encrypted
SEGMENT_BYTES = 4 * 2**20
MAX_SEGMENTS = 128

_HEADER = struct.Struct("<BHI")  # stream, length of the bookmark, length of the data
_OVERFLOW = b"Some output is missing here: the node could not pass it on, and had no room to keep it.\n"


def _segments(folder: str) -> list[int]:
    return sorted(int(name) for name in os.listdir(folder) if name.isdigit())


class SpoolReader:
    def __init__(self, folder: str, segment: int = 0, position: int = 0, seal: "Seal | None" = None) -> None:
        """Without the seal, a sealed record comes as it is stored."""
        self._folder = folder
        self._seal = seal
        self.segment = segment
        self.position = position
        self.bookmark = b""

    def read(self, enough_bytes: int) -> list[tuple[int, bytes]]:
        """The next records of one segment, as (stream, data). None at all means that there are no more for now."""
        segment, position = self.segment, self.position
        # Listing first matters: a segment is complete only if its successor existed before it was read.
        for later in [number for number in _segments(self._folder) if number >= segment]:
            if records := self._read_from(later, position if later == segment else 0, enough_bytes):
                return records
        return []

    def drop_consumed(self) -> None:
        """Deletes the segments before the one that holds the last record read."""
        for number in _segments(self._folder):
            if number < self.segment:
                os.unlink(f"{self._folder}/{number}")

    def _read_from(self, segment: int, start: int, enough_bytes: int) -> list[tuple[int, bytes]]:
        records, position = [], start
        with open(f"{self._folder}/{segment}", "rb") as file:
            file.seek(start)
            while position - start < enough_bytes and len(header := file.read(_HEADER.size)) == _HEADER.size:
                kind, bookmark_size, size = _HEADER.unpack(header)
                stream = kind & ~_SEALED
                bookmark, data = file.read(bookmark_size), file.read(size)
                if stream not in (STDOUT, STDERR, SYSTEM) or len(bookmark) + len(data) < bookmark_size + size:
                    break
                if kind & _SEALED and self._seal:
                    try:
                        data = self._seal.open(data)
                    except ValueError:  # A power cut can leave a record of the right length without its contents.
                        break
                records.append((stream, data))
                position += _HEADER.size + bookmark_size + size
                self.segment, self.position, self.bookmark = segment, position, bookmark
        return records


class SpoolWriter:
    """Appends records. Each carries a bookmark, which tells a later writer how far its source has been copied."""

    def __init__(self, folder: str, seal: "Seal | None" = None) -> None:
        self._folder = folder
        self._seal = seal
        self._descriptor: int | None = None
        self._size = 0
        self._lost_output = False
        self.bookmark = self._last_bookmark()

    def write(self, stream: int, data: bytes, bookmark: bytes | None = None) -> None:
        """Drops the data if the spool or the disk is full, and says so in the log once there is room."""
        try:
            if self._lost_output:
                self._append(SYSTEM, _OVERFLOW, self.bookmark)
                self._lost_output = False
            self._append(stream, data, self.bookmark if bookmark is None else bookmark)
        except OSError:
            self._lost_output = True
            self._take_back_torn_record()

    def close(self) -> None:
        if self._lost_output:
            self._lost_output = False
            self.write(SYSTEM, _OVERFLOW)
        self._end_segment()

    def _append(self, stream: int, data: bytes, bookmark: bytes) -> None:
        if self._size >= SEGMENT_BYTES:
            self._end_segment()
        if self._descriptor is None:
            existing = _segments(self._folder)
            if len(existing) >= MAX_SEGMENTS and (stream != SYSTEM or self._lost_output):
                raise OSError("The spool is full.")
            path = f"{self._folder}/{existing[-1] + 1 if existing else 0}"
            self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        if self._seal:
            stream, data = stream | _SEALED, self._seal.close(data)
        record = _HEADER.pack(stream, len(bookmark), len(data)) + bookmark + data
        if os.write(self._descriptor, record) < len(record):
            raise OSError("The disk is full.")
        self._size += len(record)
        self.bookmark = bookmark

    def _take_back_torn_record(self) -> None:
        if self._descriptor is not None:
            try:
                os.ftruncate(self._descriptor, self._size)
            except OSError:
                self._end_segment()

    def _end_segment(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self._size = None, 0

    def _last_bookmark(self) -> bytes:
        for segment in reversed(_segments(self._folder)):
            reader = SpoolReader(self._folder, segment)
            if reader.read(2 * SEGMENT_BYTES):
                return reader.bookmark
        return b""
