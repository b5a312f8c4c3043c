"""Django reads each time from the database in Python, which is a third of the cost of listing thousands of jobs."""

from typing import Any

import psycopg

_TIME = psycopg.postgres.types["timestamptz"].oid
_COMPILED_LOADER = psycopg.adapters.get_loader(_TIME, psycopg.pq.Format.TEXT)


class QuickCursor(psycopg.ClientCursor[Any]):
    """It gives times in the connection's zone, which Django sets to UTC."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        assert _COMPILED_LOADER is not None
        self.adapters.register_loader(_TIME, _COMPILED_LOADER)
