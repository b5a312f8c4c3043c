"""`bulk_create` and `bulk_update` as prepared statements. Any number of rows travel as one JSON value.

Like those, they call no `save` and send no signal.
"""

import json
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist
from django.db import DEFAULT_DB_ALIAS, connection, models
from django.db.models.base import ModelState

from projects.sql.running import run

_Item = TypeVar("_Item", bound=models.Model)
_Reader = Callable[[Any], Any]
_AS_THEY_ARE = (
    *(models.BooleanField, models.IntegerField, models.FloatField, models.CharField, models.TextField),
    models.DecimalField,
    *(models.DateField, models.UUIDField, models.GenericIPAddressField, models.JSONField, models.ForeignKey),
)


def unsaved(model: type[_Item], **values: Any) -> _Item:
    """A quicker `model(**values)`, for plain values. A relation is given by its id, as `project_id`."""
    constant, computed = _defaults(model)
    item = object.__new__(model)
    vars(item).update(constant, _state=ModelState(), **{name: default() for name, default in computed})
    if unknown := values.keys() - vars(item).keys():
        raise TypeError(f"{model.__name__} has no column {min(unknown)}.")
    vars(item).update(values)
    return item


def insert(*items: models.Model) -> None:
    """They are of one model, and get their ids."""
    if items:
        sql, readers, relations = _insertion(type(items[0]))
        for item in items:
            for relation in relations:  # The other object may have had no id when it was assigned.
                if getattr(item, relation.attname) is None and (other := relation.get_cached_value(item, None)):
                    setattr(item, relation.name, other)
        for item, (key,) in zip(items, run(sql, _as_json(items, readers)), strict=True):
            item.pk, item._state.adding, item._state.db = key, False, DEFAULT_DB_ALIAS


def insert_together(*groups: Sequence[models.Model]) -> None:
    """Rows of several models in one statement, which saves round trips. They do not get their ids."""
    if filled := [group for group in groups if group]:
        kinds = tuple(type(group[0]) for group in filled)
        run(_insertions(kinds), *(_as_json(group, _insertion(type(group[0]))[1]) for group in filled))


def update(
    item: models.Model, *names: str, adding: models.Model | None = None, also: models.Model | None = None
) -> None:
    """Stores those fields, or with no names all.

    The same statement inserts `adding`, which gets no id, and stores all of `also`, which the caller has locked.
    """
    values = [_as_json([item], _change(type(item), names)[1]), item.pk]
    if adding:
        values.append(_as_json([adding], _insertion(type(adding))[1]))
    if also:
        values += [_as_json([also], _change(type(also), ())[1]), also.pk]
    if not run(_changes(type(item), names, adding and type(adding), also and type(also)), *values):
        raise ObjectDoesNotExist(f"{type(item).__name__} {item.pk} is gone.")


def update_all(items: Sequence[models.Model], *names: str) -> None:
    """They are of one model, and the caller has locked them."""
    if items:
        sql, readers = _change_of_many(type(items[0]), names)
        run(sql, _as_json(items, readers), [item.pk for item in items])


@cache
def _defaults(model: type[models.Model]) -> tuple[dict[str, Any], list[tuple[str, Callable[[], Any]]]]:
    fields: Any = model._meta.concrete_fields
    computed = [
        (field.attname, field.get_default) for field in fields if field.has_default() and callable(field.default)
    ]
    return {field.attname: field.get_default() for field in fields}, computed


@cache
def _insertion(model: type[models.Model]) -> tuple[str, dict[str, _Reader], list[Any]]:
    meta: Any = model._meta
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    sql = f'INSERT INTO "{meta.db_table}" ({columns}) SELECT * FROM {_rows(fields)} RETURNING "{meta.pk.column}"'
    return sql, _readers(fields, adding=True), [field for field in fields if field.is_relation]


@cache
def _insertions(kinds: tuple[type[models.Model], ...]) -> str:
    parts = (f"part{at} AS ({_insertion(kind)[0].replace('$1', f'${at}')})" for at, kind in enumerate(kinds, 1))
    return f"WITH {', '.join(parts)} SELECT"


@cache
def _changes(
    model: type[models.Model],
    names: tuple[str, ...],
    adding: type[models.Model] | None,
    also: type[models.Model] | None,
) -> str:
    parts = [f"added AS ({_insertion(adding)[0].replace('$1', '$3')})"] if adding else []
    if also:
        at = 3 + len(parts)
        parts.append(f"other AS ({_change(also, ())[0].replace('$1', f'${at}').replace('$2', f'${at + 1}')})")
    change = _change(model, names)[0]
    return f"WITH {', '.join(parts)} {change}" if parts else change


@cache
def _change_of_many(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, dict[str, _Reader]]:
    meta: Any = model._meta
    fields, key = [*map(meta.get_field, names)], f'"{meta.pk.column}"'
    settings = ", ".join(f'"{field.column}" = given."{field.column}"' for field in fields)
    sql = f'UPDATE "{meta.db_table}" AS own SET {settings} FROM {_rows([meta.pk, *fields])}'
    # The list tells the planner that they are few, so that it takes the index.
    return f"{sql} WHERE own.{key} = given.{key} AND own.{key} = ANY($2)", _readers([meta.pk, *fields], adding=False)


@cache
def _change(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, dict[str, _Reader]]:
    meta: Any = model._meta
    fields = [*map(meta.get_field, names)] or [field for field in meta.concrete_fields if not field.primary_key]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    sql = f'UPDATE "{meta.db_table}" SET ({columns}) = (SELECT * FROM {_rows(fields)})'
    return f'{sql} WHERE "{meta.pk.column}" = $2 RETURNING true', _readers(fields, adding=False)


def _rows(fields: Sequence[Any]) -> str:
    columns = ", ".join(f'"{field.column}" {field.cast_db_type(connection)}' for field in fields)
    return f"json_to_recordset($1) AS given ({columns})"


def _readers(fields: Sequence[Any], *, adding: bool) -> dict[str, _Reader]:
    return {field.column: _reader(field, adding) for field in fields}


def _reader(field: Any, adding: bool) -> _Reader:
    name = field.attname
    if getattr(field, "auto_now", False) or getattr(field, "auto_now_add", False):
        return lambda item: field.pre_save(item, adding)
    if field.has_db_default() and not field.has_default():
        return lambda item: field.db_default if hasattr(value := getattr(item, name), "as_sql") else value
    if isinstance(field, models.JSONField) and (field.encoder or type(field) is not models.JSONField):
        return lambda item: _as_stored(field, getattr(item, name))
    if isinstance(field, _AS_THEY_ARE) and type(field).__module__.startswith("django."):
        return attrgetter(name)
    raise TypeError(f"{field} is of a kind that only the ORM can write.")


def _as_stored(field: Any, value: Any) -> Any:
    """A field of our own may encrypt it."""
    adapted = field.get_db_prep_save(value, connection)
    return None if adapted is None else json.loads(adapted.dumps(adapted.obj))


def _as_json(items: Sequence[models.Model], readers: dict[str, _Reader]) -> str:
    return _encode([{column: read(item) for column, read in readers.items()} for item in items])


def _as_text(value: object) -> str:
    if isinstance(value, date | Decimal | UUID):
        return str(value)
    raise TypeError(f"{value!r} is no plain value, so only the ORM can write it.")


_encode = json.JSONEncoder(default=_as_text, allow_nan=False).encode
