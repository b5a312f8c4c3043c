"""Queries that the ORM builds once. Building one costs several times as much as running it.

    @prepared
    def overdue(by: datetime) -> QuerySet[Attempt]:
        return Attempt.objects.filter(deadline__lt=by)

    overdue(now)  # a list of attempts

The function runs once, and is given placeholders. It may only pass them to lookups, `__in` among them, and must read
nothing that changes. Callers give ids for objects, and lists for `__in`. None equals nothing. Keyword arguments are
passed as they are, and each set of them makes a query of its own.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from datetime import date
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Expression, Field, Model, QuerySet
from django.db.models import query as iterables
from django.db.models.base import ModelState
from django.db.transaction import TransactionManagementError

from projects.sql.kept_rows import kept_rows
from projects.sql.running import run_on

_Arguments = ParamSpec("_Arguments")
_Row = TypeVar("_Row")


def prepared(build: Callable[_Arguments, QuerySet[Any, _Row]]) -> Callable[_Arguments, list[_Row]]:
    return _prepare(build, kept=False)


def prepared_and_kept(build: Callable[_Arguments, QuerySet[Any, _Row]]) -> Callable[_Arguments, list[_Row]]:
    """For a query that takes no lock, and reads only small tables that seldom change. See `kept_rows`."""
    return _prepare(build, kept=True)


def _prepare(build: Callable[_Arguments, QuerySet[Any, _Row]], *, kept: bool) -> Callable[_Arguments, list[_Row]]:
    compiled: dict[Hashable, _Compiled] = {}

    @wraps(build)
    def fetch(*values: Any, **variant: Any) -> list[_Row]:
        database, key = connections[DEFAULT_DB_ALIAS], (len(values), *variant.items())
        if key not in compiled:
            placeholders: Any = [_Placeholder(number) for number in range(len(values))]
            compiled[key] = _Compiled(build(*placeholders, **variant), database, kept)
        return compiled[key].fetch(database, values)

    return fetch


def first(rows: Sequence[_Row]) -> _Row | None:
    return rows[0] if rows else None


class _Placeholder(Expression):
    def __init__(self, number: int) -> None:
        super().__init__(output_field=Field())
        self.number = number

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return f"<<{self.number}>>", []


class _Compiled:
    def __init__(self, queryset: Any, database: Any, kept: bool) -> None:
        compiler = queryset.query.get_compiler(connection=database)
        sql, constants = compiler.as_sql()
        if queryset._prefetch_related_lookups or compiler.has_extra_select:
            raise TypeError("A prepared query cannot prefetch, nor be distinct and ordered by other columns.")
        if any(isinstance(constant, date) for constant in constants):
            raise TypeError("A prepared query would keep this time for good. Make it an argument.")
        # Constants are written out, or the planner could not match them to a partial index.
        sql = re.sub(r" IN \((<<\d+>>)\)", r" = ANY(\1)", database.ops.compose_sql(sql, constants))
        self._used = sorted(set(map(int, re.findall(r"<<(\d+)>>", sql))))
        self._sql = re.sub(r"<<(\d+)>>", lambda found: f"${self._used.index(int(found[1])) + 1}", sql)
        self._locks = queryset.query.select_for_update
        self._kept_tables = frozenset(re.findall(r'(?:FROM|JOIN) "(\w+)"', sql) if kept and not self._locks else ())
        columns = compiler.get_converters([column for column, *_ in compiler.select])
        self._converters = [(at, convert, column) for at, (steps, column) in columns.items() for convert in steps]
        self._shape = _shaper(queryset, compiler)

    def fetch(self, database: Any, values: Sequence[Any]) -> list[Any]:
        if self._locks and not database.in_atomic_block:
            raise TransactionManagementError("select_for_update cannot be used outside of a transaction.")
        used, tables = [values[number] for number in self._used], self._kept_tables
        rows: list[Any] = kept_rows(tables, self._sql, used) if tables else run_on(database, self._sql, used)
        if self._converters:
            for number, row in enumerate(map(list, rows)):
                for at, convert, column in self._converters:
                    row[at] = convert(row[at], column, database)
                rows[number] = tuple(row)
        return list(map(self._shape, rows)) if self._shape else rows


def _shaper(queryset: Any, compiler: Any) -> Callable[[Sequence[Any]], Any] | None:
    """What turns a row into what the query set would yield."""
    if queryset._iterable_class is iterables.ValuesListIterable:
        return None
    if queryset._iterable_class is iterables.FlatValuesListIterable:
        return lambda row: row[0]
    if queryset._iterable_class is not iterables.ModelIterable:
        raise TypeError("A prepared query gives objects, or a values_list.")
    model, places = compiler.klass_info["model"], compiler.klass_info["select_fields"]
    own = slice(places[0], places[-1] + 1)
    names = [column.target.attname for column, *_ in compiler.select[own]]
    related = iterables.get_related_populators(compiler.klass_info, compiler.select, DEFAULT_DB_ALIAS)  # type: ignore[call-arg]
    annotations, maker = list(compiler.annotation_col_map.items()), _Maker(model)
    _make_plainly(related)

    def as_object(row: Sequence[Any]) -> Model:
        made = maker.from_db(DEFAULT_DB_ALIAS, names, row[own])
        for populator in related:
            populator.populate(row, made)
        for name, at in annotations:
            setattr(made, name, row[at])
        return made

    return as_object


class _Maker(NamedTuple):
    """A quicker `Model.from_db`. It calls no `__init__` and sends no signal, and our models need neither."""

    model: type[Model]

    def from_db(self, alias: str, names: Sequence[str], values: Sequence[Any]) -> Model:
        made, state = object.__new__(self.model), ModelState()
        state.adding, state.db = False, alias
        vars(made).update(zip(names, values, strict=True), _state=state)
        return made


def _make_plainly(populators: Sequence[Any]) -> None:
    for populator in populators:
        populator.model_cls = _Maker(populator.model_cls)
        _make_plainly(populator.related_populators)
