"""Rows as a stream of CSV or JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from billing.exports.rows import Row

_CHUNK_CHARS = 64 * 1024
# A spreadsheet set to another separator starts a cell after a semicolon, a tab or a line break too.
_FORMULA = re.compile(r"""(?:^|(?<=[;,\t\r\n]))(?=[\s"']*[-=+@＝＋－＠])""")


def as_csv(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[bytes]:
    chunk = io.StringIO()
    writer = csv.writer(chunk)
    writer.writerow(columns)
    for row in rows:
        writer.writerow(map(_cell, row.values()))
        if chunk.tell() > _CHUNK_CHARS:
            yield _emptied(chunk)
    yield _emptied(chunk)


def as_json(rows: Iterable[Row]) -> Iterator[bytes]:
    """One array, with a row on each line."""
    chunk, separator = io.StringIO(), "\n"
    chunk.write("[")
    for row in rows:
        chunk.write(separator + json.dumps(row, default=_plain))
        separator = ",\n"
        if chunk.tell() > _CHUNK_CHARS:
            yield _emptied(chunk)
    chunk.write("\n]\n")
    yield _emptied(chunk)


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula. Numbers are not text, and keep their sign."""
    if value is None:
        return ""
    if isinstance(value, str):
        return _FORMULA.sub("'", value)
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, int) else _plain(value)


def _plain(value: Decimal | datetime) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    digits = f"{value:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _emptied(chunk: io.StringIO) -> bytes:
    text = chunk.getvalue()
    chunk.seek(0)
    chunk.truncate()
    return text.encode()
