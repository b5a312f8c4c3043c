"""Deleting stored files. The row goes first and leaves a note, so that no row ever names a missing file."""

import logging
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from scheduler.jobs.remains import DiscardedFile

log = logging.getLogger(__name__)

# Whoever has read a row must still find its file, such as a download, a check, or a backup by other tools.
LINGERS = timedelta(hours=6)
_BATCH = 500
_FAILURES_TO_STOP = 20
_HOLD = "hashtextextended('gpuyard.discarded-files', 0)"


def discard(names: Iterable[str]) -> None:
    """Call it in the transaction that deletes their rows."""
    remove_at = timezone.now() + LINGERS
    notes = (DiscardedFile(name=name, remove_at=remove_at) for name in names if name)
    DiscardedFile.objects.bulk_create(notes, batch_size=2000)


def remove_discarded(*, at_once: bool = False) -> int:
    """Gives the number removed. A file that cannot be removed keeps its note, and is tried again."""
    due = DiscardedFile.objects.filter(remove_at__lte=timezone.now() + LINGERS * at_once).order_by("id")
    removed = failures = after = 0
    while failures < _FAILURES_TO_STOP and (notes := dict(due.filter(pk__gt=after).values_list("id", "name")[:_BATCH])):
        if files_are_held():  # Asked after the notes were read, so a hold that begins later needs none of them.
            break
        gone = []
        for note, name in notes.items():
            if _remove(name):
                gone.append(note)
            elif (failures := failures + 1) >= _FAILURES_TO_STOP:
                break
        DiscardedFile.objects.filter(pk__in=gone).delete()
        removed, after = removed + len(gone), max(notes)
    return removed


@contextmanager
def holding_files() -> Iterator[None]:
    """Nothing that is discarded from now on is removed before this ends, or its process does."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_lock_shared({_HOLD})")
    try:
        yield
    finally:
        with suppress(DatabaseError), connection.cursor() as cursor:  # A lost connection holds nothing.
            cursor.execute(f"SELECT pg_advisory_unlock_shared({_HOLD})")


def files_are_held() -> bool:
    """By another process."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT CASE WHEN pg_try_advisory_lock({_HOLD}) THEN pg_advisory_unlock({_HOLD}) END")
        return not cursor.fetchone()[0]


def discard_folders(names: Iterable[str]) -> None:
    """Those that held these files of ended jobs. Call it after `discard`, as only an empty folder can go."""
    discard({f"{posixpath.dirname(name)}/" for name in names if name})


def _remove(name: str) -> bool:
    try:
        if name.endswith("/"):
            with suppress(OSError):  # A crash may have left a file there that no row ever named.
                default_storage.delete(name)
        else:
            default_storage.delete(name)
    except Exception as error:  # Each kind of storage has errors of its own.
        log.warning("The expired file %s cannot be removed, and will be tried again: %s", name, error)
        return False
    return True
