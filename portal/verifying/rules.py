"""What every check is made of. They read the tables with plain SQL, and use none of the code that wrote them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction

ENDED = "('succeeded', 'failed', 'cancelled')"
REPORT_IT = "Keep the server's logs of that time, and report it as a bug."


@dataclass(frozen=True)
class Kind:
    code: str
    advice: str


@dataclass(frozen=True)
class Finding:
    kind: Kind
    subject: str  # such as job:12
    detail: str


@dataclass(frozen=True)
class Rule:
    """Its query gives a subject and a sentence for each thing that is wrong."""

    kind: Kind
    query: str

    def findings(self, values: Mapping[str, Any]) -> list[Finding]:
        return [Finding(self.kind, subject, detail) for subject, detail in rows(self.query, values)]


def rows(query: str, values: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(query, values or {})
        return list(cursor.fetchall())


@contextmanager
def snapshot() -> Iterator[None]:
    """The pool at one instant, so that work in progress never looks like damage. Nothing can be written in it."""
    if connection.in_atomic_block:  # The caller has chosen its own view.
        yield
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL jit = off")  # Compiling these queries takes longer than running them.
        yield
