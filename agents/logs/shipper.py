"""Sends a member's spool to the server as numbered lines, each exactly once."""

import logging
import threading
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from agents import clock, member_ids
from agents.logs import spool
from agents.logs.lines import LineAssembler, Pending
from agents.logs.masking import Masker
from agents.protocol import MAX_BATCH_LINES, LogBatch, LogLine, Stream
from agents.sealing import Seal
from agents.server import Server, ServerError
from agents.state import read_or_spare, write_or_spare
from agents.threads import run_aside

log = logging.getLogger(__name__)

STREAMS: dict[int, Stream] = {spool.STDOUT: "stdout", spool.STDERR: "stderr", spool.SYSTEM: "system"}
GATHER_S = 0.08  # A line after a silence goes at once. Those that follow it closely share a request.
READ_BYTES = 512 * 2**10
MAX_BATCH_CHARS = 1_000_000  # JSON takes at most six bytes for one, which stays under the size of a message.


class Progress(BaseModel):
    """A place in the spool up to which the server has every line. A restarted agent replays from there."""

    segment: int = 0
    position: int = 0
    lines: int = 0
    pending: dict[int, Pending] = {}


class LogShipper:
    _read_bytes = READ_BYTES

    def __init__(self, server: Server, member_id: int, folder: Path, secrets: Iterable[str], seal: Seal) -> None:
        self._seal = seal
        self._server = server
        self._member_id = member_id
        self._folder = folder
        self._progress_files = (folder / "progress.json", folder / spool.SPARE / "progress.json")
        self._masker = Masker(secrets)
        self._previews: dict[int, LineAssembler] = {}
        self._preview_lock = threading.Lock()
        self._news = threading.Event()
        self._ending = threading.Event()
        self._abandoned = threading.Event()
        self._starting = threading.Lock()
        self._starts_on_news = False
        self._shipped: threading.Event | None = None  # None until it starts
        self._origin = Progress()  # where the spool begins
        self._stored = 0
        self._shown: list[LogLine] = []
        self.wanted = True  # False once the server takes no more of this log

    def start(self) -> None:
        with self._starting:
            self._shipped = self._shipped or run_aside(f"log-{self._member_id}", self._run)

    def start_on_news(self) -> None:
        """For a spool that begins empty. A member that prints nothing then needs no thread for its log."""
        self._starts_on_news = True

    def open_spool(self) -> spool.SpoolWriter:
        return spool.SpoolWriter(str(self._folder), self._seal)

    def note(self, sentence: str) -> None:
        """Adds a `system` line. Only for use while the member's program is not running."""
        writer = self.open_spool()
        writer.write(spool.SYSTEM, f"{sentence}\n".encode(errors="replace"))
        writer.close()
        self.notify()

    def notify(self) -> None:
        """Says that the spool has grown."""
        self._news.set()
        if self._starts_on_news and not self._shipped:
            self.start()

    def preview(self, stream: int, data: bytes) -> None:
        """Takes output as it is written, from a source whose spool gets a line only at its newline."""
        with self._preview_lock:
            self._previews.setdefault(stream, LineAssembler(self._masker)).feed(data)
        self.notify()

    def finish(self) -> None:
        """Returns when the server has the last line or wants no more. Nothing may write to the spool after this."""
        self._ending.set()
        self._news.set()
        if self._starts_on_news and not spool.is_empty(str(self._folder)):
            self.start()
        if self._shipped:
            self._shipped.wait()

    def abandon(self) -> None:
        self.wanted = False
        self._abandoned.set()

    def _run(self) -> None:
        pauses = clock.backoff()
        while not self._abandoned.is_set():
            try:
                return self._ship_from(self._load_progress())
            except _Rewind:
                pass
            except Exception:
                log.exception(
                    "Cannot ship the log of member %s. Trying again.",
                    self._member_id,
                    extra=member_ids.of_member(self._member_id),
                )
            self._abandoned.wait(next(pauses))

    def _ship_from(self, progress: Progress) -> None:
        reader = spool.SpoolReader(str(self._folder), progress.segment, progress.position, self._seal)
        assemblers = {stream: LineAssembler(self._masker, progress.pending.get(stream)) for stream in STREAMS}
        count, saved_segment = progress.lines, progress.segment
        while not self._abandoned.is_set():
            self._news.clear()
            ending, before = self._ending.is_set(), (reader.segment, reader.position)
            records = reader.read(self._read_bytes)
            if self.wanted:
                lines = [(stream, text) for stream, data in records for text in assemblers[stream].feed(data)]
                if ending and not records:
                    lines = [(stream, text) for stream in STREAMS for text in assemblers[stream].finish()]
                mark = self._mark(reader.bookmark, assemblers) if lines else ""
                self._send(count, deque(lines), [] if ending else self._unfinished(assemblers), mark)
                count += len(lines)
            if ending and not records:
                return
            if reader.segment > saved_segment:
                pending = {stream: assembler.pending for stream, assembler in assemblers.items()}
                saved = Progress(segment=reader.segment, position=reader.position, lines=count, pending=pending)
                if self._save_progress(saved):
                    saved_segment = reader.segment
                    reader.drop_consumed()
            if not records:
                if self._shown:
                    self._ending.wait(GATHER_S)
                self._news.wait()
            elif reader.segment == before[0] and reader.position - before[1] < self._read_bytes:
                self._ending.wait(GATHER_S)

    def _mark(self, bookmark: bytes, assemblers: dict[int, LineAssembler]) -> str:
        """None, as the spool outlives the agent."""
        return ""

    def _unfinished(self, assemblers: dict[int, LineAssembler]) -> list[LogLine]:
        with self._preview_lock:
            texts = {s: self._previews.get(s, assemblers[s]).unfinished() for s in (spool.STDOUT, spool.STDERR)}
        return [LogLine(stream=STREAMS[stream], text=text) for stream, text in texts.items() if text]

    def _send(self, offset: int, lines: deque[tuple[int, str]], unfinished: list[LogLine], mark: str) -> None:
        pauses = clock.backoff()
        while self.wanted:
            while lines and offset < self._stored:
                lines.popleft()
                offset += 1
            if not lines and unfinished == self._shown:
                return
            batch = LogBatch(offset=offset, lines=_first_batch(lines), unfinished=unfinished, mark=mark)
            try:
                receipt = self._server.send_log(self._member_id, batch)
            except ServerError as error:
                if error.final:
                    log.warning(
                        "The server takes no more of the log of member %s: %s",
                        self._member_id,
                        error,
                        extra=member_ids.of_member(self._member_id),
                    )
                    self.wanted = False
                else:
                    self._abandoned.wait(next(pauses))
                continue
            self._stored, self._shown = receipt.stored, unfinished
            if receipt.capped:
                self.wanted = False
            elif receipt.stored < offset:
                self._go_back_to(receipt.stored)
            elif lines and receipt.stored == offset:
                self._abandoned.wait(next(pauses))

    def _go_back_to(self, stored: int) -> None:
        """The server lost lines, as after a restore. Those that have left the spool cannot be sent again."""
        progress = self._load_progress()
        if stored < progress.lines:
            self._save_progress(progress.model_copy(update={"lines": stored}))
        raise _Rewind

    def _load_progress(self) -> Progress:
        try:
            text = read_or_spare(*self._progress_files)
            # It may hold the beginning of a secret, so it is sealed, unless an older agent wrote it.
            return Progress.model_validate_json(text if text.startswith("{") else self._seal.open(bytes.fromhex(text)))
        except (FileNotFoundError, ValueError):
            return self._origin.model_copy(deep=True)

    def _save_progress(self, progress: Progress) -> bool:
        try:
            write_or_spare(*self._progress_files, self._seal.close(progress.model_dump_json().encode()).hex())
        except OSError:
            return False
        return True


class _Rewind(Exception):
    pass


def _first_batch(lines: deque[tuple[int, str]]) -> list[LogLine]:
    batch, chars = [], 0
    for stream, text in islice(lines, MAX_BATCH_LINES):
        chars += len(text)
        if chars > MAX_BATCH_CHARS:
            break
        batch.append(LogLine(stream=STREAMS[stream], text=text))
    return batch
