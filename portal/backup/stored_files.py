"""The files that the database names. Plain SQL finds them, as the database may be an earlier release's."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.core.files.storage import default_storage
from django.db import connection
from django.db.models import FileField


def file_columns() -> list["FileField[Any, Any]"]:
    """Those that this database has."""
    with connection.cursor() as cursor:
        cursor.execute(
            """SELECT table_name, column_name FROM information_schema.columns
               WHERE table_schema = ANY(current_schemas(false))"""
        )
        present = set(cursor.fetchall())
    fields = (it for model in apps.get_models() for it in model._meta.local_fields if isinstance(it, FileField))
    return [it for it in fields if (it.model._meta.db_table, it.column) in present]


def named_files() -> Iterator[str]:
    """Call it in a transaction."""
    with connection.chunked_cursor() as cursor:
        cursor.execute(f"SELECT DISTINCT name FROM {_names()} WHERE name <> '' ORDER BY name")
        while rows := cursor.fetchmany(2_000):
            yield from (name for (name,) in rows)


def still_named(names: list[str]) -> set[str]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT name FROM {_names()} WHERE name = ANY(%s)", [names])
        return {name for (name,) in cursor.fetchall()}


def all_stored(folder: str = "") -> Iterator[str]:
    """Named or not."""
    try:
        folders, files = default_storage.listdir(folder)
    except FileNotFoundError:
        return
    yield from (folder + name for name in files)
    for name in folders:
        if name not in ("lost+found", "store-mark"):  # Neither is a pool's data.
            yield from all_stored(f"{folder}{name}/")


def _names() -> str:
    quote = connection.ops.quote_name
    selects = (f"SELECT {quote(it.column or '')} FROM {quote(it.model._meta.db_table)}" for it in file_columns())
    return f"({' UNION ALL '.join(selects)}) AS files (name)"
