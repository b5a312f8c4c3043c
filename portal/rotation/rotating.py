"""Brings all that is stored under the first key. It keeps no notes: each thing says which key it is under."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import connection

from portal.config.connections import APPLICATION, application_name
from portal.rotation.columns import COLUMNS
from portal.rotation.items import ABSENT, Item, file_names, files
from projects.actor import SYSTEM
from projects.audit import record
from projects.errors import Refusal
from projects.sealing.keys import CannotOpen, all_keys
from projects.sealing.storage import Sealed

_LOCK = "hashtextextended('gpuyard.rotation', 0)"


@dataclass
class Census:
    """How many things are under each key, with the name of one."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)


def rotate(say: Callable[[str], None]) -> Census:
    storage, first = _storage(), all_keys()[0].id
    with _alone():
        _require_whole_view(storage)
        total = 0
        for label, items in _places(storage):
            done = failed = 0
            for item in items():
                if item.key_id not in (first, ABSENT):
                    try:
                        item.rewrite()
                        done += 1
                    except CannotOpen:
                        failed += 1
            if done or failed:
                say(f"{label}: {done:,} encrypted anew" + (f", {failed:,} cannot be opened" if failed else ""))
            total += done
        if total:
            record(SYSTEM, "encryption_key.rotated", target=f"key:{first}", items=total)
        return take_census()


def take_census() -> Census:
    storage, census = _storage(), Census()
    _require_whole_view(storage)
    for _, items in _places(storage):
        for item in items():
            census.counts[item.key_id] += 1
            census.examples.setdefault(item.key_id, item.name)
    _require_same_first_key()
    return census


def _storage() -> Sealed:
    return cast(Sealed, default_storage)


def _places(storage: Sealed) -> list[tuple[str, Callable[[], Iterator[Item]]]]:
    # Files come last, so that a log which is archived meanwhile is met in one place or the other.
    return [*((column.label, column.items) for column in COLUMNS), ("files", partial(files, storage))]


def _require_whole_view(storage: Sealed) -> None:
    """Or else this would call a key needless that is still in use."""
    _require_same_first_key()
    if (names := [name for rows in file_names() for _, name in rows[:20]]) and not any(map(storage.exists, names)):
        raise Refusal(
            f"The stored files are not in {storage.place}. "
            "Run this with the server's GPUYARD_DATA_DIR, GPUYARD_FILES_DIR or GPUYARD_FILES_URL."
        )


def _require_same_first_key() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_clear_snapshot()")
        cursor.execute(
            """SELECT count(*) FROM pg_stat_activity
               WHERE datname = current_database() AND starts_with(application_name, %s) AND application_name <> %s""",
            [APPLICATION, application_name(settings.GPUYARD_ENCRYPTION_KEYS)],
        )
        if cursor.fetchone()[0]:
            raise Refusal(
                "A running process of GPUyard has another first key than this command. Give all of them the same "
                "GPUYARD_ENCRYPTION_KEYS, restart them, and run this again."
            )


@contextmanager
def _alone() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_try_advisory_lock({_LOCK})")
        if not cursor.fetchone()[0]:
            raise Refusal("Another rotation is running. Wait for it to end.")
        try:
            yield
        finally:
            cursor.execute(f"SELECT pg_advisory_unlock({_LOCK})")
