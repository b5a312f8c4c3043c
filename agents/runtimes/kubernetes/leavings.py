"""What a job has left in its pod, as told by a shell in the helper container.

The job chose every name and size, and may have tampered with the helper. So nothing that is heard here touches the
agent's disk, and each answer is bounded.
"""

import heapq
import io
import os
import shlex
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, repeat
from typing import IO, Any, cast

from agents.files.outputs import Found
from agents.files.upload import MAX_ENTRIES
from agents.runtimes.inside import CONTROL, OUTPUTS, WORK
from agents.runtimes.kubernetes.streams import Command, PodLine, StreamError

MANIFEST = f"{CONTROL}/manifest"  # the working folder as it was unpacked
PATIENCE_S = 600
SPARE_ENTRIES = 10_000  # beyond the most that may be kept, for those that turn out too large
_END = b"//\n"  # No path has two slashes in a row.
_MAX_RECORD_BYTES = 2**14
_TOOLING = r"-type d \( -name '.*' -o -name __pycache__ -o -exec test -e {}/pyvenv.cfg \; \) -prune -o"


class LineBroke(Exception):
    """Wraps a StreamError, which would pass for a fault of one file, or of the server that it is being sent to."""


def listing(folder: str) -> str:
    """A script that prints a record for all but folders. What cannot be listed counts as one unreadable file."""
    find = f"find . -mindepth 1 {_TOOLING * (folder == WORK)} ! -type d -exec stat -c '%f|%s|%y|%n//' {{}} +"
    return f"( cd {folder} && {find} || echo '0|0||././/' ) 2>/dev/null"


def opening(folder: str) -> str:
    """A script that opens what the job has closed. busybox's chmod gives up on a folder that is another user's."""
    inside = f"find {folder} -mindepth 1 -maxdepth 1 ! -type l -exec chmod -R u+rwX {{}} +"
    return f"{{ chmod u+rwx {folder}; {inside}; :; }} 2>/dev/null"


def emptying(folder: str) -> str:
    return f"{opening(folder)} && cd {folder} && rm -rf -- * .[!.]* ..?*"


class PodLeavings:
    """One shell serves all requests, since each new command costs the node a tenth of a second or more."""

    def __init__(self, line: PodLine, helper: str, max_files: int) -> None:
        self._line = line
        self._helper = helper
        self._most = max_files + SPARE_ENTRIES
        self._shell: Command | None = None
        self._heard = bytearray()

    def outputs(self) -> Iterator[Found]:
        return self._shallow_first(_found(OUTPUTS, record) for record in self._listed(OUTPUTS))

    def changes(self) -> Iterator[Found]:
        manifest = self._records(f"[ -f {MANIFEST} ] && cat {MANIFEST}")
        before = set(islice(map(_fingerprint, manifest), MAX_ENTRIES))
        if len(before) == MAX_ENTRIES:
            self.close()
        changed = (_found(WORK, record) for record in self._listed(WORK) if _fingerprint(record) not in before)
        return self._shallow_first(file for file in changed if file.regular)

    @contextmanager
    def open(self, file: Found) -> Iterator[IO[bytes]]:
        path = shlex.quote(f"{file.folder}/{file.path}")
        self._ask(f'f={path}; [ -f "$f" ] && [ -r "$f" ] && stat -c %s// "$f" && {{ cat "$f" || exit; }} || echo //')
        content = _Content(self, file.size)
        if self._record() != b"%d" % file.size:
            self.close()
            raise OSError(0, "It has changed, or is closed")
        try:
            yield cast(IO[bytes], content)
        finally:
            if content.left:
                self.close()

    def take(self, most: int) -> bytes:
        if not self._heard:
            self._listen()
        data = bytes(self._heard[:most])
        del self._heard[:most]
        return data

    def close(self) -> None:
        if self._shell:
            self._shell.close()
        self._shell = None
        self._heard.clear()

    def _listed(self, folder: str) -> Iterator[bytes]:
        return self._records(f"{opening(folder)}; {listing(folder)}")

    def _shallow_first(self, files: Iterable[Found]) -> Iterator[Found]:
        count = 0

        def depth(file: Found) -> tuple[int, list[str]]:
            nonlocal count
            count += 1
            return file.path.count("/"), file.path.split("/")

        yield from (first := heapq.nsmallest(self._most, files, key=depth))
        yield from repeat(Found("", ""), count - len(first))  # These are only counted as not kept.

    def _records(self, script: str) -> Iterator[bytes]:
        self._ask(f"{script}; echo //")
        return iter(self._record, b"")

    def _record(self) -> bytes:
        while (end := self._heard.find(_END)) < 0:
            if len(self._heard) > _MAX_RECORD_BYTES:
                raise ValueError("the pod's list of its files makes no sense")
            self._listen()
        record = bytes(self._heard[:end])
        del self._heard[: end + len(_END)]
        return record

    def _ask(self, script: str) -> None:
        try:
            self._shell = self._shell or self._line.open(self._helper, ["sh"], patience_s=PATIENCE_S)
            self._shell.write(os.fsencode(f"{{ {script}; }} </dev/null\n"))
        except StreamError as error:
            raise LineBroke(error) from None

    def _listen(self) -> None:
        assert self._shell is not None
        try:
            if not (data := self._shell.read_output()):
                raise ValueError(f"the helper in the pod ended with code {self._shell.exit_code()}")
        except StreamError as error:
            raise LineBroke(error) from None
        self._heard += data


class _Content(io.RawIOBase):
    def __init__(self, leavings: PodLeavings, size: int) -> None:
        self._leavings = leavings
        self.left = size

    def readinto(self, buffer: Any) -> int:
        data = self._leavings.take(min(self.left, len(buffer))) if self.left else b""
        buffer[: len(data)] = data
        self.left -= len(data)
        return len(data)


def _fingerprint(record: bytes) -> int:
    return hash(record.partition(b"|")[2])  # A change of mode alone is none.


def _found(folder: str, record: bytes) -> Found:
    mode, size, _, path = record.split(b"|", 3)
    return Found(folder, os.fsdecode(path.removeprefix(b"./")), abs(int(size)), regular=stat.S_ISREG(int(mode, 16)))
