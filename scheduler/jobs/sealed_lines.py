"""How a job's printed lines are kept in the database: encrypted, wherever they are."""

import json
import zlib
from typing import Any

from django.db import models

from projects.crypto import decrypt, encrypt
from projects.sealing.keys import CannotOpen
from projects.sealing.streams import seal, unseal


def seal_rows(job_id: int, first_seq: int, rows: list[list[Any]]) -> bytes:
    # PostgreSQL cannot compress what is encrypted, so that is done first.
    return seal(zlib.compress(json.dumps(rows).encode(), 1), _context(job_id, first_seq))


def unseal_rows(job_id: int, first_seq: int, sealed: bytes | memoryview) -> list[list[Any]]:
    rows: list[list[Any]] = json.loads(zlib.decompress(unseal(bytes(sealed), _context(job_id, first_seq))))
    return rows


def _context(job_id: int, first_seq: int) -> str:
    return f"log:{job_id}:{first_seq}"


class _Unreadable(list[Any]):
    """No lines, for want of a key. Saving it writes back what was read."""

    ciphertext: str


class LinesField(models.JSONField):
    """A list of lines, or an object with one `under` a key. In the database a list that has any is one ciphertext."""

    def __init__(self, *args: Any, under: str = "", **kwargs: Any) -> None:
        self.under = under
        super().__init__(*args, **kwargs)

    def deconstruct(self) -> Any:
        name, path, args, kwargs = super().deconstruct()
        return name, path, args, kwargs | ({"under": self.under} if self.under else {})

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        value = super().from_db_value(value, expression, connection)
        if isinstance(expression, models.Transform):  # One key of it was asked for.
            return value
        return self.with_lines(value, _decrypted(self.lines_of(value)))

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        if not hasattr(value, "resolve_expression"):
            value = self.with_lines(value, _encrypted(self.lines_of(value)))
        return super().get_db_prep_save(value, connection)

    def lines_of(self, value: Any) -> Any:
        return (value or {}).get(self.under) if self.under else value

    def with_lines(self, value: Any, lines: Any) -> Any:
        if not self.under:
            return lines
        return value if lines is None else value | {self.under: lines}


def _encrypted(lines: Any) -> Any:
    if isinstance(lines, _Unreadable):
        return lines.ciphertext
    return encrypt(json.dumps(lines)) if lines and isinstance(lines, list) else lines


def _decrypted(stored: Any) -> Any:
    if not isinstance(stored, str):
        return stored
    try:
        return json.loads(decrypt(stored))
    except CannotOpen:  # The scheduler reads these rows, and must go on.
        unreadable = _Unreadable()
        unreadable.ciphertext = stored
        return unreadable
