"""What a quote says. It holds times and amounts for the caller's own job, and nothing of any other."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

# A JSON merge patch (RFC 7386) to a job file: null removes a key.
Change = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Range:
    """Four times in five, the real moment falls between `early` and `late`."""

    early: datetime
    likely: datetime
    late: datetime

    @classmethod
    def at(cls, moment: datetime) -> "Range":
        return cls(moment, moment, moment)

    def not_before(self, other: "Range") -> "Range":
        return Range(max(self.early, other.early), max(self.likely, other.likely), max(self.late, other.late))

    def not_after(self, moment: datetime) -> "Range":
        return Range(min(self.early, moment), min(self.likely, moment), min(self.late, moment))

    def __add__(self, delay: timedelta) -> "Range":
        return Range(self.early + delay, self.likely + delay, self.late + delay)


@dataclass(frozen=True, slots=True)
class Cost:
    expected: Decimal | None  # None for a job that runs until it is stopped
    ceiling: Decimal | None  # likewise, unless it has a max_cost
    per_hour: Decimal  # of one task on all its nodes, or of a service's fewest replicas
    unpriced: bool = False  # its GPUs have no rate, so these amounts leave them out


@dataclass(frozen=True, slots=True)
class Option:
    key: str  # names it in an order
    label: str
    gpu_model: str | None  # None for no GPU, or for whichever of several models is free first
    mig_profile: str
    preemptible: bool
    as_asked: bool  # the job as it is written could run this way
    change: Change
    cost: Cost
    start: Range | None  # None where no start can be foreseen; `obstacle` then says why
    starts_now: bool
    finish: Range | None
    budget_left: Decimal | None  # once the expected cost is spent; None with no budget
    obstacle: str
    orderable: bool  # False if a hard budget would refuse it
    summary: str  # "Starts now, about 2.50 USD, at most 10.02 USD"
    cheapest: bool = False
    soonest: bool = False
    cluster: str | None = None  # where it should start; None in a pool of one, or where that is open


@dataclass(frozen=True, slots=True)
class Suggestion:
    text: str  # "With a 2 h limit it starts now."
    change: Change
    option: Option  # the job with that change


@dataclass(frozen=True, slots=True)
class Quote:
    id: UUID
    project: str
    currency: str
    simulated: bool
    as_written: Option  # the job unchanged. With one GPU model to choose from, it is also among the options
    options: tuple[Option, ...]
    suggestions: tuple[Suggestion, ...]
    budget_left: Decimal | None  # before this job
    learned: bool  # False where run times fall back on time limits
    made_at: datetime
    plans_at: datetime  # when the forward plans that it read were made
    notes: tuple[str, ...]

    @property
    def plans_age_s(self) -> float:
        return max((self.made_at - self.plans_at).total_seconds(), 0)
