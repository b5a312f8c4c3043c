"""Spares a process reading again, in every tick, the many rows that have not changed since the last."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import BigIntegerField, Func, QuerySet

from projects.sql.reads import prepared

# Up to here, reading all the rows is quicker than first asking which have changed.
FEW_ROWS = 200

Value = TypeVar("Value")


class _Digest(Func):
    template = "hash_record_extended(ROW(%(expressions)s), 0)"
    output_field = BigIntegerField()


class KnownRows(Generic[Value]):
    """What was made of each row, by a digest of its values. The database computes those, so no writer need tell."""

    def __init__(self, choose: Callable[..., QuerySet[Any]], fields: Sequence[str], watched: Sequence[str]) -> None:
        """`choose` gives the rows, under the rules of a prepared query.

        The `fields` may change only with the `watched` ones, or with what `given` returns.
        """
        self._choose, self._fields, self._watched = choose, ("id", *fields), ("id", *watched)
        self._read_all = prepared(self._whole)
        self._known: tuple[Hashable, dict[int, Value]] = None, {}  # Replaced whole, as threads share it.

    def read(
        self, make: Callable[[list[Any]], Sequence[Value]], given: Callable[[], Hashable], *values: Any
    ) -> list[Value]:
        """In order of id. `make` gets rows of the id and the fields, and may depend on nothing else but `given`."""
        earlier, known = self._known
        setting = given() if len(known) > FEW_ROWS else None
        if setting is None or setting != earlier:
            known = _made(self._read_all(*values), make)
        else:
            rows, whole, digest = self._choose(*values), self._whole(*values), _Digest(*self._watched)
            arrays = rows.aggregate(ids=ArrayAgg("id", default=[]), digests=ArrayAgg(digest, default=[]))
            listed = dict(zip(arrays["ids"], arrays["digests"], strict=True))
            if changed := [pk for pk, its in listed.items() if its not in known]:
                found = list(whole.filter(pk__in=changed) if len(changed) < len(listed) / 2 else whole)
                known = known | _made(found, make)
                listed |= {pk: its for its, pk, *_ in found}
            # One that has gone between the two statements is left out.
            known = {its: known[its] for pk in sorted(listed) if (its := listed[pk]) in known}
        self._known = setting, known
        return list(known.values())

    def _whole(self, *values: Any) -> QuerySet[Any, Any]:
        return self._choose(*values).order_by("id").values_list(_Digest(*self._watched), *self._fields)


def _made(rows: list[Any], make: Callable[[list[Any]], Sequence[Value]]) -> dict[int, Value]:
    return dict(zip([row[0] for row in rows], make([row[1:] for row in rows]), strict=True))
