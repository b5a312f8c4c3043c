"""The SDK's calls for why a job failed, and for how well it used what it asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class Evidence(_Record):
    text: str
    seq: int | None
    rank: int | None


@dataclass(frozen=True, repr=False, eq=False)
class Failure(_Record):
    cause: str
    title: str
    explanation: str
    next_step: str
    evidence: Evidence
    fix: str
    change: Mapping[str, Any]
    attempt: int | None
    task: int | None


@dataclass(frozen=True, repr=False, eq=False)
class ResourceUse(_Record):
    resource: str
    unit: str
    asked: float | None
    mean: float | None
    peak: float | None
    measured: float


@dataclass(frozen=True, repr=False, eq=False)
class Advice(_Record):
    resource: str
    text: str
    change: Mapping[str, Any]
    saving: Decimal | None


@dataclass(frozen=True, repr=False, eq=False)
class Efficiency(_Record):
    final: bool
    cost: Decimal
    currency: str
    uses: tuple[ResourceUse, ...]
    advice: tuple[Advice, ...]
    saving: Decimal
    change: Mapping[str, Any]
    notes: list[str]


class Advising(Part):
    def failure(self, job_id: int) -> Failure | None:
        """Why the job failed, or its latest failed attempt if it goes on. None if nothing has."""
        reply = self._api.get(f"/jobs/{segment(job_id)}/failure").get("failure")
        return load(Failure, reply) if reply else None

    def efficiency(self, job_id: int) -> Efficiency:
        return load(Efficiency, self._api.get(f"/jobs/{segment(job_id)}/efficiency"))
