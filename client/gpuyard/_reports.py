"""The part of `Client` that reports and exports costs. Keywords are the API's parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from gpuyard._config import StrPath
from gpuyard._errors import FileError
from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import _Record, load

Day = date | str | None
_MAX_LIST_BYTES = 512 * 1024


@dataclass(frozen=True, repr=False, eq=False)
class CostSum(_Record):
    """`key` and `name` are those of a group, and None for a report's total."""

    key: str | None
    name: str | None
    cost: Decimal
    simulated_cost: Decimal
    idle_cost: Decimal
    gpu_seconds: float
    idle_gpu_seconds: float
    unpriced_gpu_seconds: float


@dataclass(frozen=True, repr=False, eq=False)
class CostReport(_Record):
    currency: str
    total: CostSum
    results: tuple[CostSum, ...]
    waste: tuple[CostSum, ...]

    @property
    def forecast(self) -> Decimal | None:
        """The cost expected at the end of a period that is under way."""
        return self.raw["forecast"] and Decimal(self.raw["forecast"]["expected"])


class Reports(Part):
    def cost_report(
        self, by: str = "project", *, start: Day = None, end: Day = None, limit: int = 100, **filters: Any
    ) -> CostReport:
        """The dearest `limit` teams, projects, users, GPU models, scenarios or jobs; this month's by default."""
        return load(CostReport, self._api.get("/usage/report", usage_query(start, end, by=by, limit=limit, **filters)))

    def export_usage(
        self, format: str = "csv", *, start: Day = None, end: Day = None, **filters: Any
    ) -> Iterator[bytes]:
        """The charge lines as `csv`, `json` or `focus`, a piece at a time. An export that is cut off raises."""
        return self._api.stream("/usage/download", usage_query(start, end, format=format, **filters))

    def fleet_report(self, *, start: Day = None, end: Day = None, target: int | None = None) -> Mapping[str, Any]:
        """The fleet's true cost, as the API gives it. It is for operators."""
        return self._api.get("/fleet", usage_query(start, end, target=target))

    def import_list(self, kind: str, file: StrPath, *, preview: bool = False, **answers: str) -> Mapping[str, Any]:
        """Import a CSV file of `hardware` or `rates`: all of it, or none."""
        try:
            with Path(file).open("rb") as stream:
                content = stream.read(_MAX_LIST_BYTES + 1)  # enough for the server to refuse
        except OSError as error:
            raise FileError(f"{file} cannot be read: {error.strerror}.") from error
        query = {"preview": preview, **answers}
        return self._api.send("POST", f"/{segment(kind)}/import", content, query=query, content_type="text/csv")


def usage_query(start: Day, end: Day, **others: Any) -> dict[str, Any]:
    first, last = (moment.isoformat() if isinstance(moment, date) else moment for moment in (start, end))
    return {"from": first, "to": last, **others}
