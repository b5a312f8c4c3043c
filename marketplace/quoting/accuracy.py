"""How quotes have turned out. The figures cover the whole pool, so they are counts and ratios and nothing more."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any

from django.db import connection, transaction
from django.db.models import Aggregate, Case, Count, F, FloatField, Func, IntegerField, Min, Q, QuerySet, Value, When
from django.db.models.functions import Abs, Cast, TruncDate
from django.utils import timezone

from marketplace.quoting.models import Outcome
from projects.access import allowed_projects, require_user
from projects.actor import Actor
from scheduler.jobs.states import State

# A pass and a sync lie between room coming free and a start, so no forecast is finer than this.
LEEWAY = timedelta(seconds=15)
MAX_DAYS = 366
MEDIANS_OF = 5_000  # jobs. More would be slow to sort, and would hardly move a median.
_SUCCEEDED = Q(job__state=State.SUCCEEDED)
_LEARNED_WAIT = Q(starts_now=False, learned=True)
_COSTED = _SUCCEEDED & Q(expected__gt=0)
_SUMS = {
    "jobs": Count("job"),
    "ordered_from_quotes": Count("quote"),
    "costs": Count("job", filter=_COSTED),
    # A job that was given more time has had its ceiling raised on purpose.
    "over_ceiling": Count("job", filter=Q(job__cost__gt=F("ceiling")) & Q(job__cost__gt=F("job__ceiling"))),
}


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


@transaction.atomic
def accuracy(actor: Actor, *, days: int = 30, simulated: bool | None = None) -> Accuracy:
    """Real jobs by default, unless there were only simulated ones."""
    require_user(actor)
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL work_mem = '32MB'")  # A month's jobs then fit in memory.
    now = timezone.now()
    recent = Outcome.objects.filter(made_at__gte=now - timedelta(days=days))
    if simulated is None:
        simulated = not recent.filter(job__simulated=False).exists() and recent.exists()
    first_job = recent.aggregate(first=Min(F("job") + 0, default=0))["first"]  # The sum keeps it to the index of times.
    # PostgreSQL carries no range across a join, and would read all the jobs that there ever were.
    outcomes = recent.filter(job__simulated=simulated).extra(where=["scheduler_job.id >= %s"], params=[first_job])
    counts = _counts(outcomes, now)
    medians = _medians(outcomes, every=math.ceil(sum(row.jobs for row in counts) / MEDIANS_OF))

    def score(name: str, forecast: str, rows: Iterable[Any]) -> Score:
        verdicts = Counter[str | None]()
        for row in rows:
            verdicts[getattr(row, forecast)] += row.jobs
        return Score(verdicts["early"], verdicts["inside"], verdicts["late"], medians.get(name))

    learned_waits = sorted((row for row in counts if row.learned and not row.starts_now), key=attrgetter("day"))
    return Accuracy(
        days=days,
        simulated=simulated,
        **{name: sum(getattr(row, name) for row in counts) for name in _SUMS},
        immediate_starts=score("immediate_starts", "started", (row for row in counts if row.starts_now)),
        starts=score("starts", "started", learned_waits),
        starts_by_limits=score("starts_by_limits", "started", (r for r in counts if not (r.starts_now or r.learned))),
        finishes=score("finishes", "finished", (row for row in counts if row.learned)),
        median_cost_ratio=medians["cost_ratio"],
        by_day=[Day(day, score("", "started", rows)) for day, rows in groupby(learned_waits, attrgetter("day"))],
    )


def visible_outcomes(actor: Actor) -> QuerySet[Outcome]:
    """Of jobs that were ordered from a quote."""
    outcomes = Outcome.objects.filter(job__project__in=allowed_projects(actor), quote__isnull=False)
    return outcomes.select_related("job__project").order_by("-job")


def _counts(outcomes: QuerySet[Outcome], now: datetime) -> list[Any]:
    """By day, kind of forecast and verdict. It is one pass with no sort, as a month may have 100,000 jobs."""
    groups = {
        "day": Case(When(_LEARNED_WAIT, TruncDate("made_at"))),
        "started": _verdict("start", "job__started_at", now),
        "finished": Case(When(_SUCCEEDED, _verdict("finish", "job__ended_at", now))),
    }
    rows = outcomes.order_by().values("starts_now", "learned", **groups).annotate(**_SUMS)
    return list(rows.values_list("starts_now", "learned", *groups, *_SUMS, named=True))


def _verdict(forecast: str, real: str, now: datetime) -> Case:
    earliest, latest = F(f"{forecast}_early") - LEEWAY, F(f"{forecast}_late") + LEEWAY
    # A job that is still waiting past its range has missed it. Leaving it out would flatter the figure.
    overdue = Q(**{real: None, "job__ended_at": None, f"{forecast}_late__lt": now - LEEWAY})
    return Case(
        When(Q(**{f"{real}__lt": earliest}), Value("early")),
        When(Q(**{f"{real}__lte": latest}), Value("inside")),
        When(Q(**{f"{real}__gt": latest}) | overdue, Value("late")),
    )


def _medians(outcomes: QuerySet[Outcome], *, every: int) -> dict[str, float | None]:
    """Of one job in `every`, chosen by a hash so that no rhythm of submissions shows."""
    if every > 1:
        outcomes = outcomes.alias(lot=Func("job", function="hashint8", output_field=IntegerField()) % every).filter(
            lot=0
        )
    start, finish = _error_s("start", "job__started_at"), _error_s("finish", "job__ended_at")
    return outcomes.aggregate(
        immediate_starts=_Median(start, filter=Q(starts_now=True)),
        starts=_Median(start, filter=_LEARNED_WAIT),
        starts_by_limits=_Median(start, filter=Q(starts_now=False, learned=False)),
        finishes=_Median(finish, filter=_SUCCEEDED & Q(learned=True)),
        cost_ratio=_Median(Cast("job__cost", FloatField()) / Cast("expected", FloatField()), filter=_COSTED),
    )


def _error_s(forecast: str, real: str) -> Abs:
    seconds = "date_part('epoch', %(expressions)s)"
    return Abs(Func(F(real) - F(f"{forecast}_likely"), template=seconds, output_field=FloatField()))
