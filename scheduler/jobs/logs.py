"""Job logs: every line has a sequence number, which is the only cursor."""

import gzip
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction
from django.utils import timezone

from agents.protocol import LogBatch, LogReceipt
from projects.sealing.keys import CannotOpen
from scheduler import nudges
from scheduler.jobs.error_lines import error_places
from scheduler.jobs.expiry import log_notice
from scheduler.jobs.log_chunks import EVERY_LINE, Line, Only, open_chunk, read_lines, scan
from scheduler.jobs.models import Attempt, Job, JobLog, LogChunk, Member
from scheduler.jobs.sealed_lines import seal_rows
from scheduler.jobs.states import ENDED

logger = logging.getLogger(__name__)

MAX_PAGE_LINES = 10_000
_LAST_LINES, _LAST_LINE_CHARS = 50, 300
_SERVICE_LINES = 200_000
_ARCHIVE_AFTER = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class Page:
    lines: list[Line]
    has_more: bool
    unfinished: list[dict[str, Any]]
    capped: bool
    state: str
    cursor: int  # the last line that was looked at, wanted or not
    last_seq: int
    expired_at: datetime | None = None

    @property
    def complete(self) -> bool:
        return self.state in ENDED and not self.has_more

    def as_json(self) -> dict[str, Any]:
        errors = set(error_places([line.text for line in self.lines]))
        return {
            "results": [line._asdict() | {"error": place in errors} for place, line in enumerate(self.lines)],
            "unfinished": self.unfinished,
            "cursor": self.cursor,
            "last_seq": self.last_seq,
            "capped": self.capped,
            "complete": self.complete,
            "expired_at": self.expired_at and self.expired_at.isoformat(),
        }


@transaction.atomic
def append_lines(member: Member, batch: LogBatch) -> LogReceipt:
    job_id = member.attempt.job_id
    log = JobLog.objects.select_for_update(no_key=True).get(job=job_id)
    this_member = Member.objects.filter(pk=member.pk)
    stored, mark = this_member.values_list("log_lines", "log_mark").get()
    if log.capped or batch.offset > stored:
        return LogReceipt(stored=stored, capped=log.capped)

    fresh = batch.lines[stored - batch.offset :]
    origin = [member.rank, member.attempt.task.index]
    rolls = member.attempt.job.is_service
    rows: list[list[Any]] = []
    if fresh and not stored and member.rank == 0 and member.attempt.number > 1:
        rows.append([*origin, "system", f"Attempt {member.attempt.number} begins."])
    for line in fresh:
        size = len(line.text.encode()) + 1
        if not rolls and (
            log.size + size > settings.GPUYARD_MAX_LOG_BYTES
            or log.last_seq + len(rows) >= settings.GPUYARD_MAX_LOG_LINES
        ):
            log.capped = True
            rows.append([*origin, "system", cap_notice()])
            break
        log.size += size
        rows.append([*origin, line.stream, line.text])
    if rows:
        LogChunk.objects.create(
            job_id=job_id,
            first_seq=log.last_seq + 1,
            last_seq=log.last_seq + len(rows),
            rank=member.rank,
            task=member.attempt.task.index,
            sealed=seal_rows(job_id, log.last_seq + 1, rows),
            errors=len(error_places([row[3] for row in rows])),
        )
        log.last_seq += len(rows)
        if rolls:
            _drop_oldest(log)
        log.save(update_fields=["last_seq", "dropped", "size", "capped"])
    unfinished = [[line.stream, line.text] for line in batch.unfinished]
    place = {"last_log_seq": log.last_seq} if rows else {}
    mark = batch.mark if fresh else mark
    this_member.update(log_lines=stored + len(fresh), log_mark=mark, unfinished_lines=unfinished, **place)
    nudges.announce_log(job_id)
    return LogReceipt(stored=stored + len(fresh), capped=log.capped, mark="" if batch.lines else mark)


def _drop_oldest(log: JobLog) -> None:
    """A service's latest lines matter most, so its log makes room instead of closing."""
    max_lines = min(settings.GPUYARD_MAX_LOG_LINES, _SERVICE_LINES)
    while log.size > settings.GPUYARD_MAX_LOG_BYTES or log.last_seq - log.dropped > max_lines:
        older = LogChunk.objects.filter(job=log.pk, last_seq__gt=log.dropped, last_seq__lt=log.last_seq)
        if (chunk := older.order_by("last_seq").first()) is None:
            return
        try:
            size = sum(len(row[3].encode()) + 1 for row in open_chunk(chunk))
        except CannotOpen:
            size = log.size * (chunk.last_seq - log.dropped) // (log.last_seq - log.dropped)
        log.size = max(log.size - size, 0)
        log.dropped = chunk.last_seq
        chunk.delete()


def cap_notice() -> str:
    return (
        f"The log has reached its cap of {settings.GPUYARD_MAX_LOG_BYTES / 2**20:g} MiB or "
        f"{settings.GPUYARD_MAX_LOG_LINES:,} lines. The job goes on, but its later output is not kept."
    )


def read_page(job: Job, *, after: int, limit: int, only: Only = EVERY_LINE, before: int | None = None) -> Page:
    """The first wanted lines after `after`, or with `before` the last ones between the two."""
    if job.log_expired_at:  # One line says so, whatever was asked for, so that every reader shows it.
        notice = Line(1, 0, None, "system", log_notice(job.log_expired_at))
        return Page([notice] * (after < 1 and before != 1), False, [], False, job.state, 1, 1, job.log_expired_at)
    # The state and the last number are read together, so that an ended job's page can miss no line.
    log = JobLog.objects.values_list("job__state", "last_seq", "capped", "dropped").get(job=job)
    state, last_seq, capped, after = *log[:3], max(after, log[3])
    if before is not None:
        last = min(before - 1, last_seq)
        lines, cursor = scan(job.pk, only, first=after + 1, last=last, limit=limit, backwards=True)
        return Page(lines, cursor > after + 1, [], capped, state, cursor, last_seq)
    if (only.search or only.errors) and after < last_seq:
        lines, cursor = scan(job.pk, only, first=after + 1, last=last_seq, limit=limit)
    else:
        read = read_lines(job.pk, after, min(after + limit, last_seq))
        lines, cursor = only.among(read), read[-1].seq if read else after
    has_more = cursor < last_seq
    unfinished = [] if has_more or capped or state in ENDED else _unfinished(job, only)
    return Page(lines, has_more, unfinished, capped, state, cursor, last_seq)


def end_of(attempt: Attempt, member: Member, count: int) -> list[Line]:
    """The last lines that a member has printed, as far as one scan reaches."""
    if not (limit := min(member.log_lines, count)):
        return []
    last = member.last_log_seq or JobLog.objects.values_list("last_seq", flat=True).get(job=attempt.job_id)
    only = Only(member.rank, attempt.task.index)
    return scan(attempt.job_id, only, first=1, last=last, limit=limit, backwards=True).lines


def last_lines(attempt: Attempt, member: Member) -> list[str]:
    try:
        return [line.text[:_LAST_LINE_CHARS] for line in end_of(attempt, member, _LAST_LINES)]
    except CannotOpen:  # The attempt must end all the same.
        return []


def log_text(job: Job, only: Only = EVERY_LINE) -> Iterator[str]:
    """The whole log in pieces. A line names its task and rank where the job has several."""
    if job.log_expired_at:
        return iter([f"[gpuyard] {log_notice(job.log_expired_at)}\n"])
    is_gang = job.spec.get("resources", {}).get("nodes", 1) > 1

    def render(line: Line) -> str:
        tags = [f"task {line.task}"] * (job.task_count > 1) + [f"rank {line.rank}"] * is_gang
        tags[:0] = [f"replica {line.task}"] * job.is_service
        tags += ["gpuyard"] * (line.stream == "system")
        return f"[{', '.join(tags)}] {line.text}\n" if tags else f"{line.text}\n"

    pages = _pages(job.pk)
    first = next(pages, [])  # A missing key is told now, before a reply has begun.
    return ("".join(map(render, only.among(lines))) for lines in chain([first], pages))


def archive_logs(limit: int = 200) -> None:
    """Move the logs of ended jobs out of the database, into file storage."""
    due = JobLog.objects.filter(archived=False, job__ended_at__lt=timezone.now() - _ARCHIVE_AFTER)
    # Newest first, so that logs whose key is missing hold up no others.
    for job_id in list(due.order_by("-job").values_list("job", flat=True)[:limit]):
        with transaction.atomic():
            if due.filter(job=job_id).select_for_update(skip_locked=True, no_key=True, of=["self"]).first():
                chunks: list[LogChunk] = []
                try:
                    chunks.extend(_archive(job_id, lines) for lines in _pages(job_id))
                except CannotOpen as error:
                    logger.error("The log of job %s stays in the database. %s", job_id, error)
                    for chunk in chunks:
                        default_storage.delete(str(chunk.file))
                    continue
                except OSError as error:
                    logger.warning("Logs stay in the database until file storage can be used. %s", error)
                    return
                LogChunk.objects.filter(job=job_id).delete()
                LogChunk.objects.bulk_create(chunks)
                JobLog.objects.filter(job=job_id).update(archived=True)


def _archive(job_id: int, lines: list[Line]) -> LogChunk:
    content = gzip.compress(json.dumps([line[1:] for line in lines]).encode(), compresslevel=6)
    name = default_storage.save(f"logs/{job_id // 1000}/{job_id}/{lines[0].seq}.json.gz", ContentFile(content))
    errors = len(error_places([line.text for line in lines]))
    return LogChunk(job_id=job_id, first_seq=lines[0].seq, last_seq=lines[-1].seq, file=name, errors=errors)


def _pages(job_id: int) -> Iterator[list[Line]]:
    after = JobLog.objects.values_list("dropped", flat=True).get(job=job_id)
    while lines := read_lines(job_id, after, after + MAX_PAGE_LINES):
        yield lines
        after = lines[-1].seq


def _unfinished(job: Job, only: Only) -> list[dict[str, Any]]:
    members = Member.objects.filter(attempt__job=job, released=False).exclude(unfinished_lines=[])
    if only.rank is not None:
        members = members.filter(rank=only.rank)
    if only.task is not None:
        members = members.filter(attempt__task__index=only.task)
    return [
        {"rank": rank, "task": task, "stream": stream, "text": text}
        for rank, task, lines in members.values_list("rank", "attempt__task__index", "unfinished_lines")[:20]
        for stream, text in lines
        if only.places([[rank, task, stream, text]])
    ]
