"""Runs a statement that PostgreSQL parses and plans once for each connection, and not on each use."""

from collections.abc import Sequence
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections

_TIME = psycopg.postgres.types["timestamptz"].oid
_COMPILED_LOADER = psycopg.adapters.get_loader(_TIME, psycopg.pq.Format.TEXT)


def load_times_quickly(cursor: psycopg.Cursor[Any]) -> None:
    """Django's loader is Python. This one gives times in the connection's zone, which Django sets to UTC."""
    assert _COMPILED_LOADER is not None
    cursor.adapters.register_loader(_TIME, _COMPILED_LOADER)


def run(sql: str, *values: Any) -> list[tuple[Any, ...]]:
    """`sql` is a constant, with $1, $2 and so on for the values. Gives its rows."""
    return run_on(connections[DEFAULT_DB_ALIAS], sql, values)


def run_on(database: Any, sql: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
    database.close_if_health_check_failed()
    database.ensure_connection()
    cursor = _cursor_for(database, sql)
    # For this statement alone, or psycopg would also keep Django's last thousand, which have their values in them.
    cursor.connection.prepare_threshold = 0
    try:  # Django's wrapper translates errors, refuses a broken transaction, and counts queries.
        (database.make_debug_cursor if database.queries_logged else database.make_cursor)(cursor).execute(sql, values)
    finally:
        cursor.connection.prepare_threshold = None
    result = cursor.pgresult
    assert result is not None
    rows = cursor.fetchall() if result.ntuples else []
    result.clear()  # The cursor lives on.
    return rows


def _cursor_for(database: Any, sql: str) -> psycopg.RawCursor[Any]:
    """A cursor that runs the same text again keeps its adapters."""
    cursor: psycopg.RawCursor[Any] | None = vars(database).setdefault("kept_cursors", {}).get(sql)
    if cursor is None or cursor.connection is not database.connection:
        database.connection.prepared_max = 1_000
        with database.wrap_database_errors:
            cursor = database.kept_cursors[sql] = psycopg.RawCursor(database.connection)
        load_times_quickly(cursor)
    return cursor
