"""A prepared statement keeps its plan until its tables are analysed, and autovacuum may take a minute to do that.

A plan that suits ten rows reads them all, so a young site's first large array would crawl for that minute.
"""

from django.db import connection

from projects.sql.running import run

# In pages. Below the first, any plan is quick. Above the second, plans already use the indexes.
_MATTERS_FROM, _SETTLED_FROM = 16, 1000
_OUTGROWN = """
SELECT relname FROM pg_class
WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace AND pg_has_role(relowner, 'USAGE')
  AND CASE WHEN relkind = 'r' AND relpages < $2
    THEN pg_relation_size(oid) / current_setting('block_size')::int >= greatest($1, 2 * relpages) END
"""


def analyse_outgrown_tables() -> list[str]:
    tables = [name for (name,) in run(_OUTGROWN, _MATTERS_FROM, _SETTLED_FROM)]
    with connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {connection.ops.quote_name(table)}")
    return tables
