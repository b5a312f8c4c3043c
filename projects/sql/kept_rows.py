"""Spares a submit and a sync most of their statements: those that read small tables which seldom change.

Inside `unchanged_rows_kept()`, one statement asks whether any of those tables has changed. If none has, the process
answers each `prepared_and_kept` query from its last answer. The database computes the digest, so no writer need tell.
"""

from collections.abc import Callable, Hashable, Iterator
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
    answers: dict[Hashable, _Rows] = field(default_factory=dict)


@dataclass(slots=True)
class _Block:
    view: _View | None = None
    learned: dict[Hashable, _Rows] = field(default_factory=dict)


_block: ContextVar[_Block | None] = ContextVar("block", default=None)
_latest = _View()  # Replaced whole, as threads share it.
_tables: frozenset[str] = frozenset()  # of every such query that this process has made


@contextmanager
def unchanged_rows_kept() -> Iterator[None]:
    """Such a query then sees its tables as they were at the first of them, so nothing inside may write to those."""
    token = _block.set(block := _Block())
    try:
        yield
    finally:
        _block.reset(token)
    # An answer that was read after a change must not be kept under the digest from before it.
    if (view := block.view) and block.learned and _digest_of(view.tables) == view.digest:
        if len(view.answers) > MOST_ANSWERS:
            view.answers.clear()
        view.answers.update(block.learned)


def kept_rows(tables: frozenset[str], question: Hashable, ask: Callable[[], _Rows]) -> _Rows:
    global _latest, _tables
    if (block := _block.get()) is None:
        return ask()
    if not tables <= _tables:
        _tables |= tables
    if (view := block.view) is None:
        view, watched = _latest, _tables | tables
        if (watched, digest := _digest_of(watched)) != (view.tables, view.digest):
            view = _latest = _View(watched, digest)
        block.view = view
    if not tables <= view.tables:
        return ask()
    if (rows := view.answers.get(question, block.learned.get(question))) is None:
        rows = block.learned[question] = ask()
    return list(rows)


def _digest_of(tables: frozenset[str]) -> str:
    digest: str = run(_statement(tables))[0][0]
    return digest


@cache
def _statement(tables: frozenset[str]) -> str:
    # Every write gives a row a new place or a new transaction, which are quicker to read than its values.
    sums = (f'(SELECT sum(hashtidextended(ctid, xmin::text::bigint)) FROM "{table}")' for table in sorted(tables))
    return f"SELECT ROW({', '.join(sums)})::text"
