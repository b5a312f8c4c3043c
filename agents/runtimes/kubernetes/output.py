"""Copies a pod's logs to its member's spool, each byte once, however often the line to the API server breaks."""

import heapq
import logging
import struct
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from agents import clock
from agents.files.workspace import remove_tree
from agents.logs import spool
from agents.logs.resuming import ResumingShipper
from agents.protocol import Launch
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.endings import has_begun, is_running
from agents.runtimes.kubernetes.log_pieces import FALSE_NEWLINE, Piece, Place, pieces
from agents.runtimes.kubernetes.manifest import JOB, KEEPER, is_wrapped, programs
from agents.sealing import Seal, hidden_values
from agents.server import Server

log = logging.getLogger(__name__)

LOG_FOLDER = "logs"  # in the state folder
OVERLAP_S = 2
SILENCE_S = 300  # after which a connection is made anew, in case it has died unnoticed
LAST_WORDS_S = 10
FIRST_LINE = b"gpuyard: the log begins\n"  # from entry.sh
GAP = "Some output may be missing here: the node rotated its log before the agent could read it."
_PLACE = struct.Struct("<QQQ")

_Entry = tuple[int, str, Piece, int]  # its time, container and piece, and the time that its reader had seen before


class PodLog:
    def __init__(self, api: Api, server: Server, member_id: int, launch: Launch, folder: Path, route: str) -> None:
        self._api = api
        self._folder = folder
        self._route = f"{route}/log"
        self._shipper = ResumingShipper(server, member_id, folder, hidden_values(launch), Seal(launch.sealing_key))
        self._wrapped = is_wrapped(launch)
        own = dict.fromkeys(programs(launch), spool.STDOUT)
        self._streams = {JOB: spool.STDOUT, KEEPER: spool.STDERR} if self._wrapped else own
        self._copied = dict.fromkeys(self._streams, Place())
        self._writer: spool.SpoolWriter | None = None
        self._lock = threading.Lock()
        self._followers: list[threading.Thread] = []
        self._followed: set[str] = set()
        self._closing = threading.Event()

    def open(self, *, resume: bool) -> None:
        """Raises OSError. To resume, it waits for the server."""
        remove_tree(self._folder)
        self._folder.mkdir(mode=0o700, parents=True)
        if resume and (bookmark := self._shipper.resume()):
            self._copied = dict(zip(self._streams, map(Place._make, _PLACE.iter_unpack(bookmark)), strict=True))
        self._writer = self._shipper.open_spool()
        self._shipper.start()

    def note(self, sentence: str) -> None:
        with self._lock:
            for line in sentence.splitlines():
                self._write(spool.SYSTEM, f"{line}\n".encode(errors="replace"))

    def follow(self, pod: Callable[[], Json], *, from_start: bool) -> None:
        for container in self._streams:
            follower = threading.Thread(target=self._follow, args=[container, pod, from_start], daemon=True)
            self._followers.append(follower)
            follower.start()

    def copy_all(self, pod: Json) -> None:
        """All that is new, in the order of its times. Raises an ApiError that is `passing`."""
        # A connection that is open may be behind, in a file that has been rotated. To overtake it would lose lines.
        containers = [it for it in self._streams if has_begun(pod, it) and it not in self._followed]
        readers = [self._read(container, follow=False) for container in containers]
        for entry in heapq.merge(*readers, key=lambda entry: entry[0]):
            self._take(entry)

    def wait_for_last_words(self) -> None:
        """Once the pod has ended. A connection that is open gets all of its log, even if it has been deleted."""
        self._closing.set()
        for follower in self._followers:
            before = None
            while follower.is_alive() and before != (before := dict(self._copied)):
                follower.join(LAST_WORDS_S)
        self._followed.clear()

    def abandon(self) -> None:
        self._shipper.abandon()

    def finish(self) -> None:
        """Returns when the server has the last line, or wants no more."""
        self._closing.set()
        with self._lock:
            writer, self._writer = self._writer, None
        if writer:
            writer.close()
            self._shipper.finish()
        remove_tree(self._folder)

    def _follow(self, container: str, pod: Callable[[], Json], from_start: bool) -> None:
        pauses = clock.backoff(5)
        while self._shipper.wanted:
            began, before = clock.now(), pod()
            try:
                if has_begun(before, container):
                    if not from_start:
                        self.copy_all(before)
                        if not is_running(before, container):
                            return
                    from_start = False
                    self._followed.add(container)
                    for entry in self._read(container, follow=True):
                        self._take(entry)
            except ApiError as error:
                log.debug("The log at %s broke off: %s", self._route, error)
            self._followed.discard(container)
            if clock.now() - began > 5 or not has_begun(before, container):
                pauses = clock.backoff(5)
            if self._closing.wait(max(0.3, next(pauses))):
                return

    def _read(self, container: str, *, follow: bool) -> Iterator[_Entry]:
        query: Json = {"container": container, "timestamps": True, "follow": follow}
        if time_ns := self._copied[container].time_ns:
            query["sinceTime"] = f"{datetime.fromtimestamp(time_ns // 10**9 - OVERLAP_S, UTC):%Y-%m-%dT%H:%M:%SZ}"
        seen_ns = 0
        try:
            with self._api.stream(self._route, SILENCE_S if follow else 60, **query) as response:
                for piece in pieces(iter(lambda: response.read1(2**16), b"")):
                    if not (self._shipper.wanted and self._writer):
                        return
                    yield piece.end.time_ns, container, piece, seen_ns
                    seen_ns = piece.end.time_ns
        except ApiError as error:
            if error.passing:  # With any other, there is no such log.
                raise

    def _take(self, entry: _Entry) -> None:
        time_ns, container, piece, seen_ns = entry
        with self._lock:
            copied = self._copied[container]
            if not (data := piece.after(copied)):
                return
            if copied.time_ns:
                is_whole = copied.time_ns in (seen_ns, time_ns)
            else:
                is_whole = not self._wrapped or data == FIRST_LINE
            if not is_whole:
                self._write(spool.SYSTEM, f"{GAP}\n".encode())
            self._copied[container] = piece.end
            if copied.time_ns or not (self._wrapped and is_whole):
                self._write(self._streams[container], data.removesuffix(FALSE_NEWLINE))

    def _write(self, stream: int, data: bytes) -> None:
        if self._writer and data:
            self._writer.write(stream, data, b"".join(_PLACE.pack(*place) for place in self._copied.values()))
            self._shipper.notify()
