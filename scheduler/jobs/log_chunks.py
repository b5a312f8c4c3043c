"""Reading a log's chunks. They are encrypted, so a search opens them here, a bounded number for each call."""

import gzip
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.files.storage import default_storage
from django.db.models import BigIntegerField, Count, Q, QuerySet, Subquery, Sum, Value
from django.db.models.functions import Coalesce

from scheduler.jobs.error_lines import error_places, plain
from scheduler.jobs.models import LogChunk
from scheduler.jobs.sealed_lines import unseal_rows

MAX_SEARCH_CHARS = 200
_MAX_PAGE_CHARS = 4 * 2**20
# One scan stops at the first of these.
_SCAN_LINES, _SCAN_CHUNKS, _SCAN_CHARS = 100_000, 2_000, 16 * 2**20
_MOST_CHUNKS_FETCHED = 500
_MAY_HAVE_ERRORS = Q(errors__gt=0) | Q(errors=None)


class Line(NamedTuple):
    seq: int
    rank: int
    task: int | None
    stream: str
    text: str


@dataclass(frozen=True, slots=True)
class Only:
    """The lines that a reader wants. `search` is plain text, in any case."""

    rank: int | None = None
    task: int | None = None
    search: str = ""
    errors: bool = False

    def places(self, rows: Sequence[Sequence[Any]]) -> list[int]:
        """The indexes of the wanted rows, each `[rank, task, stream, text]`."""
        places = list(range(len(rows)))
        if self.rank is not None or self.task is not None:
            places = [at for at in places if self.rank in (None, rows[at][0]) and self.task in (None, rows[at][1])]
        if wanted := self.search.lower():
            places = [at for at in places if wanted in plain(rows[at][3]).lower()]
        if self.errors:
            places = [places[at] for at in error_places([rows[at][3] for at in places])]
        return places

    def among(self, lines: list[Line]) -> list[Line]:
        return [lines[place] for place in self.places([line[1:] for line in lines])]


EVERY_LINE = Only()


class Found(NamedTuple):
    lines: list[Line]  # in the log's order, whichever way it was read
    reached: int  # the last line that was looked at


def open_chunk(chunk: LogChunk) -> list[list[Any]]:
    """Its lines, each `[rank, task, stream, text]`, wherever and however they are kept."""
    if chunk.sealed is not None:
        return unseal_rows(chunk.job_id, chunk.first_seq, chunk.sealed)
    rows: list[list[Any]] = chunk.lines
    if chunk.file:
        with default_storage.open(str(chunk.file)) as stored:
            rows = json.loads(gzip.decompress(stored.read()))
    return rows


def read_lines(job_id: int, after: int, through: int) -> list[Line]:
    """It stops early once it has 4 MiB of text."""
    if through <= after:
        return []
    lines: list[Line] = []
    chars = 0
    for chunk in _covering(job_id, after + 1, through).order_by("last_seq"):
        first_seq, rows = chunk.first_seq, open_chunk(chunk)
        for seq in range(max(first_seq, after + 1), min(first_seq + len(rows), through + 1)):
            lines.append(Line(seq, *rows[seq - first_seq]))
            if (chars := chars + len(lines[-1].text)) >= _MAX_PAGE_CHARS:
                return lines
    return lines


def scan(job_id: int, only: Only, *, first: int, last: int, limit: int, backwards: bool = False) -> Found:
    """Up to `limit` wanted lines of those from `first` to `last`, which exist. It may stop short of the far end."""
    if not only.errors and last - first >= _SCAN_LINES:  # For errors, their index bounds the chunks to pass over.
        first, last = (last - _SCAN_LINES + 1, last) if backwards else (first, first + _SCAN_LINES - 1)
    step, unread = -1 if backwards else 1, (first, last)
    lines: list[Line] = []
    opened_lines = opened_chars = chars = 0
    for opened, chunk in enumerate(_chunks(job_id, only, first, last, backwards), 1):
        low, high = max(unread[0], chunk.first_seq), min(unread[1], chunk.last_seq)
        whole = open_chunk(chunk)
        rows = whole[low - chunk.first_seq : high - chunk.first_seq + 1]
        for place in only.places(rows)[::step]:
            lines.append(Line(low + place, *rows[place]))
            chars += len(lines[-1].text)
            if len(lines) >= limit or chars >= _MAX_PAGE_CHARS:
                return Found(lines[::step], lines[-1].seq)
        # The next chunk can overlap this one, if the log is merged or archived in between.
        unread = (unread[0], low - 1) if backwards else (high + 1, unread[1])
        opened_lines += len(whole)
        opened_chars += sum(len(row[3]) for row in whole)
        if opened >= _SCAN_CHUNKS or opened_lines >= _SCAN_LINES or opened_chars >= _SCAN_CHARS:
            return Found(lines[::step], low if backwards else high)
    return Found(lines[::step], first if backwards else last)


def count_errors(job_id: int) -> int | None:
    """None for a log that an earlier release stored, whose errors are found only by reading it."""
    chunks = LogChunk.objects.filter(_MAY_HAVE_ERRORS, job=job_id)
    sums = chunks.aggregate(counted=Sum("errors", default=0), uncounted=Count("id", filter=Q(errors=None)))
    return None if sums["uncounted"] else int(sums["counted"])


def _covering(job_id: int, first: int, last: int) -> QuerySet[LogChunk]:
    """Both ends are bounded on the indexed column, so the length of the log costs nothing."""
    chunks = LogChunk.objects.filter(job=job_id)
    end = Subquery(chunks.filter(last_seq__gte=last).order_by("last_seq").values("last_seq")[:1])
    return chunks.filter(
        last_seq__gte=first,
        first_seq__lte=last,
        last_seq__lte=Coalesce(end, Value(last), output_field=BigIntegerField()),
    )


def _chunks(job_id: int, only: Only, first: int, last: int, backwards: bool) -> Iterator[LogChunk]:
    """Those that may hold wanted lines, fetched a few at first, since the first is often enough."""
    wanted = _MAY_HAVE_ERRORS if only.errors else Q()
    for column, value in (("rank", only.rank), ("task", only.task)):
        if value is not None:
            wanted &= Q(**{column: value}) | Q(rank=None)
    count = 4
    while first <= last:
        fetched = list(
            _covering(job_id, first, last).filter(wanted).order_by("-last_seq" if backwards else "last_seq")[:count]
        )
        yield from fetched
        if len(fetched) < count:
            return
        first, last = (first, fetched[-1].first_seq - 1) if backwards else (fetched[-1].last_seq + 1, last)
        count = min(count * 4, _MOST_CHUNKS_FETCHED)
