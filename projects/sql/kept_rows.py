"""Spares a submit and a sync most of their statements: those that read small tables which seldom change.

Inside `unchanged_rows_kept()`, one statement asks whether any of those tables has changed. If none has, the process
answers each `prepared_and_kept` query from its last answer. The database computes the digest, so no writer need tell.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from projects.sql.running import run

MOST_ANSWERS = 5_000

_Rows = list[tuple[Any, ...]]


@dataclass(slots=True)
class _View:
    tables: frozenset[str] = frozenset()
    digest: str = ""
    answers: dict[tuple[str, str], _Rows] = field(default_factory=dict)


@dataclass(slots=True)
class _Block:
    view: _View | None = None  # None until its first such query


_block: ContextVar[_Block | None] = ContextVar("block", default=None)
_latest = _View()  # Replaced whole, as threads share it.
_tables: frozenset[str] = frozenset()  # of every such query that this process has made


@contextmanager
def unchanged_rows_kept() -> Iterator[None]:
    """Such a query may then see its tables as they were at the first of them, so nothing inside may write to those."""
    token = _block.set(_Block())
    try:
        yield
    finally:
        _block.reset(token)


def kept_rows(tables: frozenset[str], sql: str, values: Sequence[Any]) -> _Rows:
    """`tables` are all that `sql` reads."""
    global _tables
    if (block := _block.get()) is None:
        return run(sql, *values)
    if not tables <= _tables:
        _tables |= tables
    view = block.view = block.view or _view_of(_tables)
    if not tables <= view.tables:
        return run(sql, *values)
    if (rows := view.answers.get(question := (sql, repr(values)))) is None:
        # One statement sees one instant, so the rows are kept only under the digest that belongs to them.
        found = run(_with_digest(sql, view.tables), *values)
        rows = [row[2:] for row in found if row[1]]
        if found[0][0] == view.digest:
            if len(view.answers) >= MOST_ANSWERS:
                view.answers.clear()
            view.answers[question] = rows
    return list(rows)


def _view_of(tables: frozenset[str]) -> _View:
    global _latest
    [(digest,)] = run(_digest_of(tables))
    if ((view := _latest).tables, view.digest) != (tables, digest):
        view = _latest = _View(tables, digest)
    return view


@cache
def _digest_of(tables: frozenset[str]) -> str:
    # Every write gives a row a new place or a new transaction, which are quicker to read than its values.
    sums = (f'(SELECT sum(hashtidextended(ctid, xmin::text::bigint)) FROM "{table}")' for table in sorted(tables))
    return f"SELECT ROW({', '.join(sums)})::text"


@cache
def _with_digest(sql: str, tables: frozenset[str]) -> str:
    """Each row begins with the digest and its number. If there is none, one row has only the digest."""
    numbered = f"SELECT row_number() OVER (), * FROM ({sql}) AS asked"
    return f"SELECT * FROM ({_digest_of(tables)}) AS digest LEFT JOIN ({numbered}) AS answer ON true ORDER BY 2"
