"""Logs have no gap and no repeat: by their chunks' numbers, and by the lines that are really stored in them."""

import gzip
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.core.files.storage import default_storage

from portal.verifying.rules import REPORT_IT, Finding, Kind, Rule, rows
from projects.sealing.keys import Damaged
from projects.sealing.streams import unseal

BROKEN = Kind("log_broken", f"Tell its owner that the log cannot be relied on. A backup may have it whole. {REPORT_IT}")
UNREADABLE = Kind(
    "log_unreadable", "See that this process has the server's file storage. If it has, restore the file from a backup."
)
DROPPED = Kind(
    "log_dropped", "Its host had no room for it. Tell its owner, and give the agent's state folder more room."
)

_CHUNKS_AT_ONCE = 200
_DROPPED = "Some output is missing here"

# A log that has reached its cap stores less than its members sent, and a service's forgets its old replicas.
# One that has expired no longer says whether it had reached its cap.
OF_JOBS = (
    Rule(
        BROKEN,
        """
        WITH pieces AS (
            SELECT job_id, first_seq, last_seq FROM scheduler_logchunk WHERE job_id = ANY(%(jobs)s)
            UNION ALL SELECT job_id, last_seq + 1, NULL FROM scheduler_joblog WHERE job_id = ANY(%(jobs)s)
        ), joints AS (
            SELECT p.job_id, first_seq, 1 + coalesce(
                lag(p.last_seq) OVER (PARTITION BY p.job_id ORDER BY p.last_seq NULLS LAST), l.dropped
            ) AS expected
            FROM pieces p JOIN scheduler_joblog l ON l.job_id = p.job_id AND l.job_id = ANY(%(jobs)s)
        )
        SELECT 'job:' || job_id, CASE
            WHEN first_seq > expected THEN format('Lines %%s to %%s are missing.', expected, first_seq - 1)
            ELSE format('Lines %%s to %%s are numbered twice.', first_seq, expected - 1)
        END
        FROM joints WHERE first_seq <> expected
        """,
    ),
    Rule(
        BROKEN,
        """
        SELECT 'job:' || j.id, format('Its hosts sent %%s lines, and %%s.', coalesce(sent, 0),
                                      coalesce('its log counts ' || l.last_seq - coalesce(notes, 0), 'it has no log'))
        FROM scheduler_job j LEFT JOIN scheduler_joblog l ON l.job_id = j.id LEFT JOIN (
            SELECT job_id, sum(log_lines) AS sent,
                   count(*) FILTER (WHERE rank = 0 AND number > 1 AND log_lines > 0) AS notes  -- Attempt 2 begins.
            FROM scheduler_attempt a JOIN scheduler_member ON attempt_id = a.id
            WHERE job_id = ANY(%(jobs)s) GROUP BY job_id
        ) members ON members.job_id = j.id
        WHERE j.id = ANY(%(jobs)s) AND (
            l.job_id IS NULL OR NOT j.is_service AND NOT l.capped AND j.log_expired_at IS NULL
            AND l.last_seq <> coalesce(sent + notes, 0)
        )
        """,
    ),
)

_SENT = """
SELECT a.job_id, m.rank, t.index, sum(m.log_lines + (m.rank = 0 AND a.number > 1 AND m.log_lines > 0)::int)
FROM scheduler_attempt a JOIN scheduler_member m ON m.attempt_id = a.id JOIN scheduler_task t ON t.id = a.task_id
JOIN scheduler_job j ON j.id = a.job_id JOIN scheduler_joblog l ON l.job_id = a.job_id
WHERE a.job_id = ANY(%(jobs)s) AND NOT j.is_service AND NOT l.capped AND l.dropped = 0
GROUP BY a.job_id, m.rank, t.index
"""


def read_logs(jobs: Sequence[int]) -> tuple[int, list[Finding]]:
    """Opens every chunk, and gives the number of lines and what is wrong. Raises KeyMissing."""
    stored: dict[int, Counter[tuple[int, int | None]]] = defaultdict(Counter)
    findings = []
    for job_id, first, last, *content in _chunks(jobs):
        subject = f"job:{job_id}"
        try:
            lines = _open(job_id, first, *content)
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, Damaged, ValueError, zlib.error) as error:
            cause = "missing" if isinstance(error, FileNotFoundError) else "damaged"
            place = f"The file {content[-1]}" if content[-1] else "Their row"
            findings.append(Finding(UNREADABLE, subject, f"Lines {first} to {last} are lost. {place} is {cause}."))
            continue
        if len(lines) != last - first + 1:
            findings.append(Finding(BROKEN, subject, f"{len(lines)} lines are stored as lines {first} to {last}."))
        stored[job_id].update((rank, task) for rank, task, _, _ in lines)
        findings += [
            Finding(DROPPED, subject, f"Its host dropped output before line {seq}.")
            for seq, (_, _, stream, text) in enumerate(lines, first)
            if stream == "system" and text.startswith(_DROPPED)
        ]
    unread = {finding.subject for finding in findings if finding.kind is UNREADABLE}
    for job_id, rank, task, sent in rows(_SENT, {"jobs": jobs}):
        if (count := stored[job_id][rank, task]) != sent and f"job:{job_id}" not in unread:
            detail = f"Rank {rank} of task {task or 0} should have {sent} lines, and has {count}."
            findings.append(Finding(BROKEN, f"job:{job_id}", detail))
    return sum(counts.total() for counts in stored.values()), findings


def _chunks(jobs: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """A few at a time, since one job's log can be large."""
    listed = rows("SELECT id FROM scheduler_logchunk WHERE job_id = ANY(%(jobs)s) ORDER BY id", {"jobs": jobs})
    query = "SELECT job_id, first_seq, last_seq, sealed, lines::text, file FROM scheduler_logchunk"
    for first in range(0, len(listed), _CHUNKS_AT_ONCE):
        ids = [chunk_id for (chunk_id,) in listed[first : first + _CHUNKS_AT_ONCE]]
        yield from rows(f"{query} WHERE id = ANY(%(ids)s) ORDER BY id", {"ids": ids})


def _open(job_id: int, first_seq: int, sealed: bytes | None, plain: str, file: str) -> list[list[Any]]:
    text: str | bytes = plain
    if sealed is not None:
        text = zlib.decompress(unseal(bytes(sealed), f"log:{job_id}:{first_seq}"))
    elif file:
        with default_storage.open(file) as stored:
            text = gzip.decompress(stored.read())
    return list(json.loads(text))
