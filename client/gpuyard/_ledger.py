"""The SDK's calls for rates, corrections and statements. Keywords are the API's field names."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from gpuyard._http import segment
from gpuyard._part import Part, without_none
from gpuyard._records import _Record, load

if TYPE_CHECKING:
    from gpuyard._times import Moment


@dataclass(frozen=True, repr=False, eq=False)
class Rate(_Record):
    id: int
    meter: str
    gpu_model: str
    queue: str
    preemptible: bool | None
    per_hour: Decimal
    unit: str
    currency: str
    effective_from: datetime
    effective_until: datetime | None
    cluster: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class Correction(_Record):
    id: int
    project: str
    amount: Decimal
    currency: str
    reason: str
    billed_in: str


@dataclass(frozen=True, repr=False, eq=False)
class StatementLine(_Record):
    section: str
    description: str
    detail: str
    quantity: Decimal | None
    unit: str
    price: Decimal | None
    amount: Decimal


@dataclass(frozen=True, repr=False, eq=False)
class Statement(_Record):
    number: int
    month: str
    project: str
    team: str | None
    total: Decimal
    currency: str
    lines: tuple[StatementLine, ...]


class Ledger(Part):
    def rates(self, *, every: bool = False) -> list[Rate]:
        """Those in force. `every` adds the earlier ones, and those yet to take effect."""
        return [load(Rate, rate) for rate in self._api.pages("/rates", {"all": str(every).lower(), "limit": 1000})]

    def add_rate(
        self,
        meter: str,
        per_hour: Decimal | str,
        *,
        gpu_model: str = "",
        queue: str = "",
        preemptible: bool | None = None,
        cluster: str = "",
        effective_from: "Moment | None" = None,
        effective_until: "Moment | None" = None,
    ) -> Rate:
        from gpuyard._times import with_zone

        dates = {"effective_from": effective_from, "effective_until": effective_until}
        rate = {"meter": meter, "per_hour": str(per_hour), "gpu_model": gpu_model, "queue": queue}
        rate |= {key: with_zone(moment).isoformat() for key, moment in dates.items() if moment}
        rate |= {"cluster": cluster} if cluster else {}
        return load(Rate, self._api.send("POST", "/rates", {**rate, "preemptible": preemptible}))

    def withdraw_rate(self, rate_id: int) -> None:
        """Only before it takes effect."""
        self._api.send("DELETE", f"/rates/{segment(rate_id)}")

    def corrections(self, *, project: str | None = None) -> list[Correction]:
        return [load(Correction, line) for line in self._api.pages("/corrections", {"project": project})]

    def post_correction(
        self, project: str, amount: Decimal | str, reason: str, *, job: int | None = None, month: str | None = None
    ) -> Correction:
        """A negative amount gives money back."""
        body = without_none(project=project, amount=str(amount), reason=reason, job=job, month=month)
        return load(Correction, self._api.send("POST", "/corrections", body))

    def statements(self, *, project: str | None = None, month: str | None = None) -> list[Statement]:
        """The newest first. A month is written 2026-03."""
        return [load(Statement, each) for each in self._api.pages("/statements", {"project": project, "month": month})]

    def statement(self, number: int) -> Statement:
        return load(Statement, self._api.get(f"/statements/{segment(number)}"))
