"""What `portal/parts/chart.html` draws. The page holds a table, from which the browser makes the picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from portal.web import formats


@dataclass(frozen=True, slots=True)
class Series:
    """Bars are stacked. None leaves a gap. Without a `tone`, such as "amber", it takes the next colour."""

    name: str
    values: Sequence[Decimal | float | None]
    kind: Literal["bars", "line", "dashes"] = "bars"
    tone: str = ""


@dataclass(frozen=True, slots=True)
class Chart:
    """Each series has a value for each label. Labels are evenly spaced, and `axis` says what they are."""

    title: str
    labels: Sequence[str]
    series: Sequence[Series]
    unit: str = ""
    axis: str = "Day"

    @property
    def rows(self) -> list[tuple[str, list[tuple[str, str]]]]:
        columns = zip(self.labels, *(series.values for series in self.series), strict=True)
        return [(label, [_cell(value) for value in values]) for label, *values in columns]


def _cell(value: Decimal | float | None) -> tuple[str, str]:
    """For the browser, and for people."""
    return ("", "–") if value is None else (repr(float(value)), formats.money(Decimal(str(value))))
