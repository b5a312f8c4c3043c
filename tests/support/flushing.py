"""A pytest plugin. Django ends a transactional test with TRUNCATE, which the audit trail and the ledger refuse."""

import pytest

TRIGGERS_OFF = "SET LOCAL session_replication_role = replica"


@pytest.fixture(scope="session", autouse=True)
def _flush_with_triggers_off():
    from django.db.backends.postgresql.operations import DatabaseOperations

    flush = DatabaseOperations.execute_sql_flush
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DatabaseOperations, "execute_sql_flush", lambda self, sql: flush(self, [TRIGGERS_OFF, *sql]))
        yield
