"""CSV files: reads them as people and spreadsheets save them, and writes them so that text stays text."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import TextIO

MAX_FILE_BYTES = 256 * 2**20
MAX_CELL_CHARS = 1_000
MAX_LINES_ABOVE_HEADER = 50

_DELIMITERS = ",;\t|"
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_ONE_MARK_THEN_THREE_DIGITS = re.compile(r"[1-9]\d{0,2}([.,])(\d{3})")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<group>[.,'’\s])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?")
# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[-=+@]")


class TraceError(ValueError):
    """A trace or policy file that cannot be used. `line` is None when the fault is the whole file's."""

    def __init__(self, path: str | Path, line: int | None, cause: str) -> None:
        cause = cause if len(cause) <= 600 else f"{cause[:300]}...{cause[-300:]}"  # It may quote a whole file.
        super().__init__(f"{path}: {cause}" if line is None else f"{path}, line {line}: {cause}")
        self.line = line
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Row:
    path: str | Path
    line: int
    cells: dict[str, str]
    delimiter: str
    decimal_mark: str  # empty if the file does not show which it uses
    header: Sequence[str]

    def error(self, cause: str) -> TraceError:
        return TraceError(self.path, self.line, cause)

    def text(self, column: str, *, optional: bool = False) -> str:
        text = self.cells[column]
        if not (text or optional):
            raise self.error(f"{column} is empty")
        return text[1:] if text.startswith("'") and _FORMULA.match(text) else text

    def number(self, column: str, *, least: float = 0, most: float, whole: bool = False) -> float:
        text = self.text(column)
        digits = text if text.isdecimal() else self._with_decimal_point(column, text, whole)
        if not _PLAIN_NUMBER.fullmatch(digits):
            raise self.error(f"{column} is {text!r}; write a plain number, with no unit")
        value = float(digits)
        if not least <= value <= most:
            raise self.error(f"{column} is {text}; it must be from {least:g} to {most:,.0f}")
        if whole and not value.is_integer():
            raise self.error(f"{column} is {text}; it must be a whole number")
        return value

    def count(self, column: str, *, least: int = 0, most: int) -> int:
        return int(self.number(column, least=least, most=most, whole=True))

    def _with_decimal_point(self, column: str, text: str, whole: bool) -> str:
        if doubtful := _ONE_MARK_THEN_THREE_DIGITS.fullmatch(text):
            mark, tail = doubtful.groups()
            if mark == self.decimal_mark or (mark, self.delimiter, self.decimal_mark) == (".", ",", ""):
                return text.replace(",", ".")
            if not (self.decimal_mark or (whole and tail != "000")):
                fraction = text.replace(",", ".").rstrip("0").rstrip(".")
                raise self.error(
                    f"{column} is {text}, which could mean {text.replace(mark, '')} or {fraction}; "
                    "write thousands with no separator, and fractions with more or fewer than three decimals"
                )
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped["group"], "")
        return text.replace(",", ".")


def read_text(path: str | Path, max_bytes: int) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise TraceError(path, None, f"cannot be read: {error.strerror}") from None
    return text_of(path, data, max_bytes)


def text_of(path: str | Path, data: bytes, max_bytes: int) -> str:
    if len(data) > max_bytes:
        raise TraceError(path, None, f"is larger than the limit of {max_bytes / 2**20:g} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TraceError(path, None, "is a workbook or an archive; save it as plain text")
    text = _decode(data).lstrip("\ufeff").rstrip("\x1a")
    if "\0" in text:
        raise TraceError(path, None, "is not a text file")
    return text


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be", errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # Excel's plain "CSV" on Windows


def read_rows(path: str | Path, columns: Sequence[str], max_rows: int, optional: Sequence[str] = ()) -> Iterator[Row]:
    return rows_of(path, read_text(path, MAX_FILE_BYTES), columns, max_rows, optional=optional)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def rows_of(
    path: str | Path,
    text: str,
    columns: Sequence[str],
    max_rows: int,
    *,
    optional: Sequence[str] = (),
    name_of: Callable[[str], str] = _column_name,
) -> Iterator[Row]:
    """The rows under the header. Columns may come in any order, and others are passed over."""
    lines = io.StringIO(text, newline=None)
    first_lines = list(islice(lines, MAX_LINES_ABOVE_HEADER + 1))
    header_line, delimiter, written = _find_header(path, first_lines, columns, optional, name_of)
    header = list(map(name_of, written))
    mark = _decimal_mark(lines.getvalue(), delimiter)
    lines.seek(0)
    reader = csv.reader(islice(lines, header_line, None), delimiter=delimiter, skipinitialspace=True)
    places = {column: header.index(column) for column in (*columns, *optional) if column in header}
    needed = max(places[column] for column in columns) + 1
    rows = 0
    try:
        for raw in reader:
            line = header_line + reader.line_num
            cells = [cell.strip() for cell in raw]
            if not any(cells) or (name_of(cells[0]) == header[0] and list(map(name_of, cells)) == header):
                continue
            if len(cells) < needed or any(cells[len(header) :]):
                raise TraceError(path, line, f"has {len(cells)} values, and the header has {len(header)} columns")
            cells += [""] * (len(header) - len(cells))
            row = Row(path, line, {column: cells[place] for column, place in places.items()}, delimiter, mark, written)
            if max(map(len, row.cells.values())) > MAX_CELL_CHARS:
                raise row.error(f"a value is longer than the limit of {MAX_CELL_CHARS:,} characters")
            rows += 1
            if rows > max_rows:
                raise row.error(f"the file has more than the limit of {max_rows:,} rows")
            yield row
    except csv.Error:
        raise TraceError(path, header_line + reader.line_num, "a value is too long; is a quote left open?") from None


def write_rows(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return str(int(value)) if value == int(value) else repr(value)
    text = " ".join(value.splitlines())
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def _decimal_mark(text: str, delimiter: str) -> str:
    """3,152 could be either, but a 0,5, a 12,25 or a 1.234.567 elsewhere in the file settles it."""
    edge = rf"[\n{re.escape(delimiter)}]"
    marks = set()
    for mark, other in (".,", ",."):
        fraction = rf"0[{mark}][0-9]+|[0-9]+[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})"
        millions = rf"[0-9]{{1,3}}(?:[{other}][0-9]{{3}}){{2,}}"
        for number, inner in ((fraction, mark), (millions, other)):
            quote = '"' if inner == delimiter else '"?'
            if inner in text and re.search(rf"{edge} *{quote}(?:{number}){quote} *(?:{edge}|$)", text):
                marks.add(mark)
    return marks.pop() if len(marks) == 1 else ""


def _find_header(
    path: str | Path, lines: list[str], columns: Sequence[str], optional: Sequence[str], name_of: Callable[[str], str]
) -> tuple[int, str, list[str]]:
    """The line that names most of the columns, since a title or a note may stand above it."""
    candidates = [
        (number, delimiter, cells)
        for number, line in enumerate(lines, 1)
        for delimiter in _DELIMITERS
        for cells in csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    ]
    known = {*columns, *optional}
    number, delimiter, written = max(
        candidates, key=lambda it: len({*map(name_of, it[2])} & known), default=(0, "", [])
    )
    header = list(map(name_of, written))
    wanted = ",".join(columns)
    if not {*header} & known:
        raise TraceError(path, None, f"has no header; its first line should be {wanted}")
    for column in (*columns, *optional):
        if header.count(column) > 1:
            raise TraceError(path, number, f"the header names {column} twice")
        if column in columns and column not in header:
            near = get_close_matches(column, [name for name in header if name not in known], n=1)
            found = f" (it has {near[0]})" if near else ""
            raise TraceError(path, number, f"the header lacks {column}{found}; it needs {wanted}")
    return number, delimiter, written
