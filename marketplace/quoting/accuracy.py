"""How quotes have turned out. The figures cover the whole pool, so they are counts and ratios and nothing more."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from django.db.models import Aggregate, Count, F, FloatField, Func, Min, Q, QuerySet
from django.db.models.functions import Abs, Cast, TruncDate
from django.utils import timezone

from marketplace.quoting.models import Outcome
from projects.access import allowed_projects, require_user
from projects.actor import Actor
from scheduler.jobs.states import State

# A pass and a sync lie between room coming free and a start, so no forecast is finer than this.
LEEWAY = timedelta(seconds=15)
MAX_DAYS = 366
_ALL = Q()


class _Median(Aggregate):
    template = "PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY %(expressions)s)"
    output_field = FloatField()


@dataclass(frozen=True, slots=True)
class Score:
    """Where the real moments fell, against their ranges."""

    early: int
    inside: int
    late: int
    median_error_s: float | None

    @property
    def count(self) -> int:
        return self.early + self.inside + self.late

    @property
    def share_inside(self) -> float | None:
        return self.inside / self.count if self.count else None


@dataclass(frozen=True, slots=True)
class Day:
    day: date
    starts: Score


@dataclass(frozen=True, slots=True)
class Accuracy:
    days: int
    simulated: bool
    jobs: int
    ordered_from_quotes: int
    immediate_starts: Score  # it was to start now
    starts: Score  # it was to wait, by run times that were learned
    starts_by_limits: Score  # it was to wait, and there was no history
    finishes: Score  # of jobs that succeeded
    costs: int
    median_cost_ratio: float | None  # real over expected
    over_ceiling: int
    by_day: list[Day]


def accuracy(actor: Actor, *, days: int = 30, simulated: bool | None = None) -> Accuracy:
    """Real jobs by default, unless there were only simulated ones."""
    require_user(actor)
    now = timezone.now()
    recent = Outcome.objects.filter(made_at__gte=now - timedelta(days=days))
    if simulated is None:
        simulated = not recent.filter(job__simulated=False).exists() and recent.exists()
    # PostgreSQL carries no range across a join, and would read all the jobs that there ever were.
    first_job = recent.aggregate(first=Min(F("job") + 0, default=0))["first"]  # The sum keeps it to the index of times.
    outcomes = recent.filter(job__simulated=simulated).extra(where=["scheduler_job.id >= %s"], params=[first_job])
    succeeded = Q(job__state=State.SUCCEEDED)
    costed = succeeded & Q(expected__gt=0)
    learned_wait = Q(starts_now=False, learned=True)
    scores = {
        "immediate_starts": _scoring("start", "job__started_at", now, Q(starts_now=True)),
        "starts": _scoring("start", "job__started_at", now, learned_wait),
        "starts_by_limits": _scoring("start", "job__started_at", now, Q(starts_now=False, learned=False)),
        "finishes": _scoring("finish", "job__ended_at", now, succeeded & Q(learned=True)),
    }
    # All in one pass, as a month may have 100,000 jobs.
    totals = outcomes.aggregate(
        **{f"{name}_{part}": figure for name, parts in scores.items() for part, figure in parts.items()},
        jobs=Count("job"),
        ordered_from_quotes=Count("quote"),
        costs=Count("job", filter=costed),
        median_cost_ratio=_Median(Cast("job__cost", FloatField()) / Cast("expected", FloatField()), filter=costed),
        # A job that was given more time has had its ceiling raised on purpose.
        over_ceiling=Count("job", filter=Q(job__cost__gt=F("ceiling")) & Q(job__cost__gt=F("job__ceiling"))),
    )
    for name, parts in scores.items():
        totals[name] = Score(*(totals.pop(f"{name}_{part}") for part in parts))
    starts = _scoring("start", "job__started_at", now)
    days_seen = outcomes.filter(learned_wait).values(day=TruncDate("made_at")).annotate(**starts).order_by("day")
    by_day = [Day(day, Score(*counts)) for day, *counts in days_seen.values_list("day", *starts)]
    return Accuracy(days=days, simulated=simulated, by_day=by_day, **totals)


def visible_outcomes(actor: Actor) -> QuerySet[Outcome]:
    """Of jobs that were ordered from a quote."""
    outcomes = Outcome.objects.filter(job__project__in=allowed_projects(actor), quote__isnull=False)
    return outcomes.select_related("job__project").order_by("-job")


def _scoring(forecast: str, real: str, now: datetime, among: Q = _ALL) -> dict[str, Any]:
    earliest, latest = F(f"{forecast}_early") - LEEWAY, F(f"{forecast}_late") + LEEWAY
    # A job that is still waiting past its range has missed it. Leaving it out would flatter the figure.
    overdue = Q(**{real: None, "job__ended_at": None, f"{forecast}_late__lt": now - LEEWAY})
    error = Func(
        F(real) - F(f"{forecast}_likely"), template="date_part('epoch', %(expressions)s)", output_field=FloatField()
    )
    return {
        "early": Count("job", filter=among & Q(**{f"{real}__lt": earliest})),
        "inside": Count("job", filter=among & Q(**{f"{real}__gte": earliest, f"{real}__lte": latest})),
        "late": Count("job", filter=among & (Q(**{f"{real}__gt": latest}) | overdue)),
        "median_error_s": _Median(Abs(error), filter=among or None),
    }
