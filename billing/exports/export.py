from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from billing.days import day_of
from billing.exports import focus
from billing.exports.lines import lines_billed_in, lines_in
from billing.exports.rows import LINE_COLUMNS, Row, group_columns, group_row, line_row
from billing.exports.writing import as_csv, as_json
from billing.reports.report import each_group
from billing.reports.sums import Selection
from projects.errors import Invalid

FORMATS = ("csv", "json", "focus")


@dataclass(frozen=True, slots=True)
class Export:
    file_name: str
    content_type: str
    chunks: Iterator[bytes]


def export(selection: Selection, format: str, *, by: str | None = None, month: date | None = None) -> Export:
    """The lines of the selection's period, or those that a month bills, or with `by` the sum of each group."""
    if by and (month or format == "focus"):
        raise Invalid("FOCUS and a statement's month list single lines. Leave this out.", field="by")
    columns: Sequence[str]
    rows: Iterator[Row]
    if by:
        columns, rows = group_columns(by), (group_row(group, by) for group in each_group(selection, by))
    else:
        lines = lines_billed_in(selection, month) if month else lines_in(selection)
        columns, to_row = (focus.COLUMNS, focus.focus_row) if format == "focus" else (LINE_COLUMNS, line_row)
        rows = map(to_row, lines)
    last_day = day_of(selection.end - timedelta.resolution)
    period = f"{month:%Y-%m}" if month else f"{day_of(selection.start)}-to-{last_day}"
    name = f"gpuyard-{f'by-{by}' if by else 'focus' if format == 'focus' else 'charges'}-{period}"
    return file_of_rows(name, format, columns, rows)


def file_of_rows(name: str, format: str, columns: Sequence[str], rows: Iterator[Row]) -> Export:
    if format == "json":
        return Export(f"{name}.json", "application/json", as_json(rows))
    return Export(f"{name}.csv", "text/csv; charset=utf-8", as_csv(columns, rows))
