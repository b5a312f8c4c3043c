"""One stored thing, as a rotation sees it, and how each kind is found.

Each is replaced alone, and only if it is still as it was read. So nothing is locked for long, a newer value is never
overwritten, and a rotation may be cut short anywhere.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from cryptography.fernet import InvalidToken
from django.apps import apps
from django.db.models import Field, FileField, Q, QuerySet, TextField
from django.db.models.functions import Cast

from projects.crypto import decrypt, encrypt
from projects.sealing.keys import all_keys
from projects.sealing.storage import Sealed
from projects.sealing.streams import key_id_of
from scheduler.jobs.log_chunks import open_chunk
from scheduler.jobs.models import LogChunk
from scheduler.jobs.sealed_lines import LinesField, seal_rows

PLAIN, UNKNOWN, ABSENT = "plain", "unknown", "absent"
_BATCH = 200


class Item(NamedTuple):
    name: str
    key_id: str  # or PLAIN, UNKNOWN or ABSENT
    rewrite: Callable[[], object]  # under the first key


def texts(field: "Field[Any, Any]") -> Iterator[Item]:
    """Of a column that holds what `projects.crypto.encrypt` gives."""
    rows = field.model._base_manager.all()

    def rewrite(pk: Any, ciphertext: str) -> None:
        rows.filter(pk=pk, **{field.name: ciphertext}).update(**{field.name: encrypt(decrypt(ciphertext))})

    for pk, ciphertext in _batched(rows.filter(**{f"{field.name}__gt": ""}).values_list("pk", field.name)):
        yield Item(f"{field} {pk}", _key_that_opens(ciphertext), partial(rewrite, pk, ciphertext))


def lines(field: LinesField) -> Iterator[Item]:
    rows = field.model._base_manager.all()

    def rewrite(pk: Any, stored: Any, held: Any) -> None:
        plain = json.loads(decrypt(held)) if isinstance(held, str) else held
        rows.filter(pk=pk, **{field.name: stored}).update(**{field.name: field.with_lines(stored, plain)})

    filled = rows.filter(**{f"{field.name}__isnull": False}).exclude(**{field.name: []})
    for pk, text in _batched(filled.values_list("pk", Cast(field.name, TextField()))):
        if held := field.lines_of(stored := json.loads(text)):
            key_id = _key_that_opens(held) if isinstance(held, str) else PLAIN
            yield Item(f"{field} {pk}", key_id, partial(rewrite, pk, stored, held))


def log_chunks(field: "Field[Any, Any]") -> Iterator[Item]:
    def rewrite(chunk: LogChunk) -> None:
        rows = open_chunk(chunk)
        sealed = seal_rows(chunk.job_id, chunk.first_seq, rows)
        origin = {"rank": rows[0][0], "task": rows[0][1]} if chunk.lines else {}  # A plain one was one member's.
        unchanged = LogChunk.objects.filter(pk=chunk.pk, first_seq=chunk.first_seq, last_seq=chunk.last_seq, file="")
        unchanged.update(sealed=sealed, lines=[], **origin)

    for chunk in _batched(LogChunk.objects.filter(Q(sealed__isnull=False) | ~Q(lines=[]), file="")):
        key_id = PLAIN if chunk.sealed is None else key_id_of(bytes(chunk.sealed)) or UNKNOWN
        yield Item(f"the log of job {chunk.job_id}", key_id, partial(rewrite, chunk))


def file_names() -> list[QuerySet[Any, Any]]:
    """For each column that names stored files, its `(pk, name)` pairs."""
    columns = [it for model in apps.get_models() for it in model._meta.local_fields if isinstance(it, FileField)]
    return [it.model._base_manager.exclude(**{it.name: ""}).values_list("pk", it.name) for it in columns]


def files(storage: Sealed) -> Iterator[Item]:
    """By their rows. A walk of the folders would meet files that are half written, and miss those behind a link."""

    def rewrite(name: str) -> None:
        with suppress(FileNotFoundError):
            storage.reseal(name)

    for _, name in chain.from_iterable(map(_batched, file_names())):
        try:
            key_id = storage.key_id(name) or PLAIN
        except FileNotFoundError:
            key_id = ABSENT
        yield Item(name, key_id, partial(rewrite, name))


def _key_that_opens(ciphertext: str) -> str:
    for key in all_keys():
        with suppress(InvalidToken):
            key.fernet.decrypt(ciphertext)
            return key.id
    return UNKNOWN


def _batched(rows: QuerySet[Any, Any]) -> Iterator[Any]:
    """By key and not by a cursor, which would hold a snapshot for hours. A tuple begins with its key."""
    rest = rows = rows.order_by("pk")
    while batch := list(rest[:_BATCH]):
        yield from batch
        rest = rows.filter(pk__gt=batch[-1][0] if isinstance(batch[-1], tuple) else batch[-1].pk)
