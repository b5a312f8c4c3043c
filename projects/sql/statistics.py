"""A prepared statement keeps its plan until its tables are analysed, and autovacuum may take a minute to do that.

A plan that suits ten rows reads them all, so a young site's first large array would crawl for that minute.
"""

from django.db import OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

from projects.sql.running import run

# In pages. Below the first, any plan is quick. Above the second, plans already use the indexes.
_MATTERS_FROM, _SETTLED_FROM = 16, 1000
_OUTGROWN = """
SELECT relname FROM pg_class
WHERE relkind = 'r' AND relnamespace = quote_ident(current_schema())::regnamespace
  AND pg_has_role(relowner, 'USAGE') AND CASE WHEN relkind = 'r' AND relpages < $2
    THEN pg_relation_size(oid) / current_setting('block_size')::int >= greatest($1, 2 * relpages) END
"""


def analyse_outgrown_tables() -> list[str]:
    with connection.cursor() as cursor:
        try:
            with transaction.atomic():
                cursor.execute("SET LOCAL lock_timeout = '100ms'")  # Even a table's size waits for a migration.
                tables = [name for (name,) in run(_OUTGROWN, _MATTERS_FROM, _SETTLED_FROM)]
        except OperationalError as error:
            if isinstance(error.__cause__, LockNotAvailable):
                return []
            raise
        for table in tables:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {connection.ops.quote_name(table)}")
    return tables
