"""A member's raw output on disk, in the order it came. Replaying it gives the same lines with the same numbers.

The spool is a folder of numbered segments. Writers take turns, and each begins a new segment, so a record torn by a
kill is always the last of its segment. A process supervisor loads this module, so it imports next to nothing.

While the disk is full, new segments go to the subfolder `spare`, which is a link to a folder in memory.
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
SPARE = "spare"
MAX_SPARE_SEGMENTS = 16

_HEADER = struct.Struct("<BHI")  # stream, length of the bookmark, length of the data
_OVERFLOW = b"Some output is missing here: the node could not pass it on, and had no room to keep it.\n"


def is_empty(folder: str) -> bool:
    """False if it cannot tell."""
    try:
        return not _segments(folder)
    except OSError:
        return False


def _segments(folder: str) -> dict[int, str]:
    """Their paths, in order."""
    found = _listed(folder)
    if spare := _spare_segments(folder):
        # The writer may have gone to the disk and back since that was listed.
        found |= spare | {number: path for number, path in _listed(folder).items() if number < max(spare)}
    return dict(sorted(found.items()))


def _listed(folder: str) -> dict[int, str]:
    return {int(name): f"{folder}/{name}" for name in os.listdir(folder) if name.isdigit()}


def _spare_segments(folder: str) -> dict[int, str] | None:
    """None if it has no such folder."""
    try:
        return _listed(f"{folder}/{SPARE}")
    except FileNotFoundError:
        return None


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
        for later, path in _segments(self._folder).items():
            start = position if later == segment else 0
            if later >= segment and (records := self._read_from(later, path, start, enough_bytes)):
                return records
        return []

    def drop_consumed(self) -> None:
        """Deletes the segments before the one that holds the last record read."""
        for number, path in _segments(self._folder).items():
            if number < self.segment:
                os.unlink(path)

    def _read_from(self, segment: int, path: str, start: int, enough_bytes: int) -> list[tuple[int, bytes]]:
        records, position = [], start
        with open(path, "rb") as file:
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
        """Drops the data if there is no room for it anywhere, and says so in the log once there is."""
        try:
            if self._lost_output:
                self._append(SYSTEM, _OVERFLOW, self.bookmark)
                self._lost_output = False
            self._append(stream, data, self.bookmark if bookmark is None else bookmark)
        except OSError:
            self._lost_output = True

    def close(self) -> None:
        if self._lost_output:
            self._lost_output = False
            self.write(SYSTEM, _OVERFLOW)
        self._end_segment()

    def _append(self, stream: int, data: bytes, bookmark: bytes) -> None:
        if self._size >= SEGMENT_BYTES:
            self._end_segment()
        is_full = self._descriptor is None and len(_segments(self._folder)) >= MAX_SEGMENTS
        if is_full and (stream != SYSTEM or self._lost_output):
            raise OSError("The spool is full.")
        if self._seal:
            stream, data = stream | _SEALED, self._seal.close(data)
        record = _HEADER.pack(stream, len(bookmark), len(data)) + bookmark + data
        try:
            self._put(record, self._folder)
        except OSError:
            spare = _spare_segments(self._folder)
            if spare is None or len(spare) >= MAX_SPARE_SEGMENTS:
                raise
            self._end_segment()
            try:
                self._put(record, f"{self._folder}/{SPARE}")
            except OSError:
                self._end_segment()  # The disk may be the first to have room again.
                raise
        self.bookmark = bookmark

    def _put(self, record: bytes, folder: str) -> None:
        """`folder` is where a new segment would begin."""
        if self._descriptor is None:
            path = f"{folder}/{max(_segments(self._folder), default=-1) + 1}"
            self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if os.write(self._descriptor, record) < len(record):
                raise OSError("The disk is full.")
        except OSError:
            self._take_back_torn_record()
            raise
        self._size += len(record)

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
