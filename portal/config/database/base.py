"""Django's PostgreSQL backend, with less work for each request and each row."""

import os
import select
import time
from typing import Any

from django.db.backends.postgresql import base, operations
from psycopg import OperationalError
from psycopg.pq import TransactionStatus

from projects.sql.running import load_times_quickly

_TRUSTED_FOR_S = 1
# Left to choose, PostgreSQL plans a prepared statement anew whenever it takes a list, which costs more than running it.
# Compiling a query to machine code likewise takes longer than any of ours gains.
_SESSION = "SET plan_cache_mode = force_generic_plan; SET jit = off"
_UNNAMED = (
    "DATABASE_URL is not set. On an install, run this through gpuyard-manage or Compose's manage. "
    "For ./run, set GPUYARD_DATA_DIR to its data folder."
)


class _Operations(operations.DatabaseOperations):
    def last_executed_query(self, cursor: Any, sql: Any, params: Any) -> Any:
        return super().last_executed_query(cursor, sql, params) or sql  # psycopg keeps no text of a prepared one.


class DatabaseWrapper(base.DatabaseWrapper):
    ops_class = _Operations
    _answered_at = 0.0

    def get_new_connection(self, conn_params: Any) -> Any:
        try:
            return super().get_new_connection(conn_params)
        except OperationalError as error:
            if "DATABASE_URL" not in os.environ:
                error.args = (f"{error}\n{_UNNAMED}",)
            raise

    def init_connection_state(self) -> None:
        super().init_connection_state()
        self.connection.execute(_SESSION)

    def create_cursor(self, name: str | None = None) -> Any:
        cursor = super().create_cursor(name)
        load_times_quickly(cursor)
        return cursor

    def is_usable(self) -> bool:
        """Asked before each request. A server that hangs up makes the socket readable, which needs no round trip."""
        is_recent = time.monotonic() - self._answered_at < _TRUSTED_FOR_S
        status = self.connection.pgconn.transaction_status if self.connection else TransactionStatus.UNKNOWN
        if is_recent and not self.errors_occurred and status in (TransactionStatus.IDLE, TransactionStatus.INTRANS):
            watch = select.poll()
            watch.register(self.connection.fileno(), select.POLLIN)
            if not watch.poll(0):
                return True
        if usable := super().is_usable():
            self._answered_at = time.monotonic()
        return usable
