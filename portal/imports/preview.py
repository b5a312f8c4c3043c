from dataclasses import dataclass, field
from typing import Any, Literal

from portal.imports.sheet import Sheet

Change = Literal["new", "changed", "same"]


@dataclass(frozen=True, slots=True)
class Entry:
    """A row as it was understood."""

    line: int
    change: Change
    values: dict[str, Any]


@dataclass(slots=True)
class Preview:
    sheet: Sheet
    entries: list[Entry] = field(default_factory=list)
    applied: bool = False

    @property
    def can_apply(self) -> bool:
        return not (self.sheet.errors or self.sheet.questions)

    @property
    def changes(self) -> int:
        return sum(entry.change != "same" for entry in self.entries)

    def refuse(self, line: int, faults: list[tuple[str, str]]) -> None:
        self.sheet.errors += [(line, f"{column}: {cause}" if column else cause) for column, cause in faults]
