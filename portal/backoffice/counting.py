from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.db import connection
from django.db.models import QuerySet

ESTIMATED_FROM = 200_000


class EstimatingPaginator(Paginator[Any]):
    """For the whole of a large table it takes PostgreSQL's estimate, since a count would read millions of rows."""

    @cached_property
    def count(self) -> int:
        rows = self.object_list
        if isinstance(rows, QuerySet) and not rows.query.has_filters():
            with connection.cursor() as cursor:
                cursor.execute("SELECT reltuples FROM pg_class WHERE oid = %s::regclass", [rows.model._meta.db_table])
                if (estimate := int(cursor.fetchone()[0])) >= ESTIMATED_FROM:
                    return estimate
        return super().count
