"""A list that a spreadsheet saved. Where a value has two meanings and the file does not settle which, it asks."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal
from unicodedata import normalize

from django.conf import settings
from django.utils import timezone

from portal.imports import values
from projects.errors import Invalid, TooLarge, quoted
from scheduler.sim.table import Row, TraceError, rows_of, text_of

MAX_BYTES = 512 * 2**10
MAX_ROWS = 2_000
_EMPTY = ("", "-", "–", "—", "n/a", "na", "null", "none")
_LIFE = re.compile(r"(.*?\d)\s*(?:(?P<years>y|yrs?|years?)|(?P<months>m|mo|mos|months?))?", re.IGNORECASE)
ANSWERS = {"decimal_mark": ("point", "comma"), "date_order": ("dmy", "mdy", "ymd"), "life_unit": ("months", "years")}

Kind = Literal["text", "count", "watts", "money", "date", "moment", "life"]


@dataclass(frozen=True, slots=True)
class Column:
    kind: Kind
    also_called: tuple[str, ...] = ()
    required: bool = False


@dataclass(frozen=True, slots=True)
class Question:
    """One answer settles every value of its kind. `options` has what the first such value means under each."""

    name: str
    line: int
    column: str
    text: str
    options: dict[str, str]


@dataclass(slots=True)
class Sheet:
    """`rows` are by line, with None for an empty cell."""

    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    errors: list[tuple[int, str]] = field(default_factory=list)
    questions: dict[str, Question] = field(default_factory=dict)
    ignored_columns: list[str] = field(default_factory=list)
    open_lines: set[int] = field(default_factory=set)  # with a value that awaits an answer

    def whole_rows(self) -> list[tuple[int, dict[str, Any]]]:
        unread = self.open_lines | {line for line, _ in self.errors}
        return [(line, row) for line, row in self.rows.items() if line not in unread]


@dataclass(frozen=True, slots=True)
class _Cell:
    line: int
    column: str
    text: str
    question: str
    meanings: dict[str, Any]


def read_sheet(data: bytes, columns: Mapping[str, Column], answers: Mapping[str, str]) -> Sheet:
    name_of = _namer(columns)
    rows = _rows(data, columns, name_of)
    headings = {name_of(heading): heading.strip() for heading in rows[0].header}
    sheet = Sheet(ignored_columns=[text for name, text in headings.items() if text and name not in columns])
    cells = []
    for row in rows:
        sheet.rows[row.line] = dict.fromkeys(row.cells)
        for name in row.cells:
            text, column = " ".join(normalize("NFKC", row.text(name, optional=True)).split()), columns[name]
            if text and (column.required or text.casefold() not in _EMPTY):
                try:
                    cells.append(_Cell(row.line, name, text, *_meanings(text, column.kind, headings[name])))
                except ValueError as error:
                    sheet.errors.append((row.line, f"{name}: {quoted(text)} {error}."))
            elif column.required:
                sheet.errors.append((row.line, f"{name} is empty."))
    _settle(sheet, cells, columns, answers)
    return sheet


def _rows(data: bytes, columns: Mapping[str, Column], name_of: Callable[[str], str]) -> list[Row]:
    if len(data) > MAX_BYTES:
        raise TooLarge(f"A list has at most {MAX_BYTES // 2**10} KiB. Split it.")
    required = [name for name, column in columns.items() if column.required]
    optional = [name for name in columns if name not in required]
    try:
        text = text_of("The file", data, MAX_BYTES)
        rows = list(rows_of("The file", text, required, MAX_ROWS, optional=optional, name_of=name_of))
    except TraceError as error:
        raise Invalid(f"Line {error.line}: {error.cause}." if error.line else f"The file {error.cause}.") from None
    if not rows:
        raise Invalid("The file has a header, and no rows under it.")
    return rows


def _namer(columns: Mapping[str, Column]) -> Callable[[str], str]:
    """`Purchase price (EUR)`, `purchasePrice` and `PURCHASE_PRICE` are one column."""
    known = {_letters(called): name for name, column in columns.items() for called in (name, *column.also_called)}

    def name_of(heading: str) -> str:
        heading = heading[:200]
        without_unit = re.sub(rf"[(\[].*|\b(?:in )?{re.escape(settings.GPUYARD_CURRENCY)}\b", "", heading)
        return known.get(_letters(heading)) or known.get(_letters(without_unit)) or heading.strip().lower()

    return name_of


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _meanings(text: str, kind: Kind, heading: str) -> tuple[str, dict[str, Any]]:
    """The question that decides the value, and the value under each answer."""
    match kind:
        case "text" if re.search(r"[\x00-\x1f\x7f]", text):
            raise ValueError("has control characters")
        case "text":
            return "", {"": text}
        case "date":
            return "date_order", {order: moment.date() for order, moment in values.moments(text).items()}
        case "moment":
            return "date_order", {order: _aware(moment) for order, moment in values.moments(text).items()}
        case "life":
            return "life_unit", _months(text, heading)
        case "money":
            values.require_currency(heading.partition("(")[2] or heading.partition("[")[2], settings.GPUYARD_CURRENCY)
            return "decimal_mark", values.amounts(text, settings.GPUYARD_CURRENCY)
        case "watts":
            scale = 1000 if re.search(r"(?<![a-z])kw\b", f"{text} {heading}", re.IGNORECASE) else 1
            found = values.numbers(re.sub(r"\s*k?w$", "", text, flags=re.IGNORECASE))
            return "decimal_mark", {mark: number * scale for mark, number in found.items()}
    return "decimal_mark", _whole(values.numbers(text))


def _months(text: str, heading: str) -> dict[str, int]:
    life = _LIFE.fullmatch(text)
    number = min(values.numbers(life[1] if life else text).values())
    meanings = {"months": number, "years": number * 12}
    stated = [unit for unit in meanings if life and life[unit]] or [it for it in meanings if it[:-1] in heading.lower()]
    if stated:
        return _whole({"": meanings[stated[0]]})
    return _whole(meanings if number <= 30 else {"months": number})  # No hardware lives more than thirty years.


def _whole(meanings: Mapping[str, Decimal]) -> dict[str, int]:
    if whole := {answer: int(number) for answer, number in meanings.items() if number == int(number)}:
        return whole
    raise ValueError("is not a whole number")


def _aware(moment: datetime) -> datetime:
    return moment if timezone.is_aware(moment) else timezone.make_aware(moment)


def _settle(sheet: Sheet, cells: list[_Cell], columns: Mapping[str, Column], answers: Mapping[str, str]) -> None:
    """An answer comes first. Otherwise the file's other values decide, if one reading suits them all."""
    suits_all = {question: set(options) for question, options in ANSWERS.items()}
    for cell in cells:
        if "" not in cell.meanings:
            suits_all[cell.question] &= cell.meanings.keys()
    for cell in cells:
        meanings = cell.meanings
        if len(set(meanings.values())) > 1:
            wanted = {answers[cell.question]} if answers.get(cell.question) else suits_all[cell.question]
            meanings = {answer: value for answer, value in meanings.items() if answer in wanted} or meanings
        if len(set(meanings.values())) == 1:
            sheet.rows[cell.line][cell.column] = next(iter(meanings.values()))
        else:
            options = {answer: _in_words(value, columns[cell.column].kind) for answer, value in meanings.items()}
            question = Question(cell.question, cell.line, cell.column, cell.text, options)
            sheet.questions.setdefault(cell.question, question)
            sheet.open_lines.add(cell.line)


def _in_words(value: Any, kind: Kind) -> str:
    if kind in ("date", "moment"):
        return f"{value.day} {value:%B %Y}"
    if kind == "life":
        return f"{value} months"
    return f"{Decimal(value).normalize():f}"
