"""A job that prints steadily makes a chunk of each line or two. Merging them keeps its log quick to search."""

import logging
from itertools import pairwise

from django.db import transaction
from django.db.models import Count

from projects.sealing.keys import CannotOpen
from scheduler.jobs.error_lines import error_places
from scheduler.jobs.log_chunks import read_lines
from scheduler.jobs.models import JobLog, LogChunk
from scheduler.jobs.sealed_lines import seal_rows

logger = logging.getLogger(__name__)

_PIECE_CHUNKS, _PIECE_LINES = 500, 5_000


def merge_small_chunks(most_pieces: int = 500) -> None:
    long_logs = JobLog.objects.filter(archived=False, last_seq__gt=_PIECE_CHUNKS).values("job")
    # A merged chunk mixes members, and so has no rank.
    loose = LogChunk.objects.filter(job__in=long_logs, rank__isnull=False).values("job").annotate(count=Count("id"))
    for job_id in list(loose.filter(count__gt=_PIECE_CHUNKS).order_by("-count").values_list("job", flat=True)):
        try:
            while most_pieces and _merge_oldest(job_id):
                most_pieces -= 1
        except CannotOpen as error:
            logger.error("The log of job %s stays in small chunks. %s", job_id, error)


def _merge_oldest(job_id: int) -> bool:
    loose = LogChunk.objects.filter(job=job_id, rank__isnull=False)
    spans = list(loose.order_by("last_seq").values_list("first_seq", "last_seq")[: _PIECE_CHUNKS + 1])
    if len(spans) <= _PIECE_CHUNKS:
        return False
    first = spans[0][0]
    # A rotation makes an earlier release's chunks loose, so other chunks can lie between. The piece ends before those.
    unbroken = next((span[1] for span, after in pairwise(spans) if after[0] != span[1] + 1), spans[-2][1])
    lines = read_lines(job_id, first - 1, max(spans[0][1], min(unbroken, first + _PIECE_LINES - 1)))
    ends = [last for _, last in spans if last < first + len(lines)]
    if not ends or lines[0].seq != first:
        return False
    rows = [list(line[1:]) for line in lines[: ends[-1] - first + 1]]
    errors, sealed = len(error_places([line.text for line in lines[: len(rows)]])), seal_rows(job_id, first, rows)
    # The lock is taken only now, so that the job's new lines hardly wait.
    with transaction.atomic():
        JobLog.objects.select_for_update(no_key=True).get(job=job_id)
        merged = loose.filter(last_seq__range=(first, ends[-1]))
        if merged.count() != len(ends):  # They were dropped or archived meanwhile.
            return False
        merged.delete()
        LogChunk.objects.create(job_id=job_id, first_seq=first, last_seq=ends[-1], sealed=sealed, errors=errors)
    return True
