"""How much of a budget is spent, held and left.

No hold is stored. It is what a job that has started may still cost, so it shrinks in the transaction that posts a
charge, ends with the job, passes into the next period, and counts against a budget that is set later.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db.models import DecimalField, F, Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone

from billing.models import Charge
from billing.queries import share_inside
from billing.reports.sums import Selection, spends_by_project
from projects.models import Project
from projects.sql.reads import prepared
from scheduler.budgets.bookings import booked_costs
from scheduler.budgets.models import Budget, Period
from scheduler.budgets.periods import period_of
from scheduler.jobs.models import Job
from scheduler.jobs.states import UNENDED

ZERO = Decimal(0)
_JOBS_PER_QUERY = 200
_Span = tuple[datetime, datetime]
_HOLD = Greatest(Coalesce("ceiling", "funded_to", "cost") - F("cost"), Value(ZERO), output_field=DecimalField())


@dataclass(frozen=True, slots=True)
class Balance:
    budget: Budget
    start: datetime
    end: datetime
    amount: Decimal  # with this period's top-up
    spent: Decimal
    held_by_jobs: Decimal = ZERO
    booked: Decimal = ZERO  # what is left of this period's reservations
    booked_next: Decimal = ZERO

    @property
    def renews_at(self) -> datetime | None:
        return None if self.budget.period == Period.ONCE else self.end

    @property
    def held(self) -> Decimal:
        return self.held_by_jobs + self.booked

    @property
    def unspent(self) -> Decimal:
        return max(self.amount - self.spent, ZERO)

    @property
    def headroom(self) -> Decimal:
        """Below zero if the budget was lowered. A job may run into the next period, so it must fit there too."""
        now = self.amount - self.spent - self.held
        return min(now, self.budget.amount - self.held_by_jobs - self.booked_next) if self.booked_next else now

    @property
    def available(self) -> Decimal:
        return max(self.headroom, ZERO)


def budgets_over(projects: Sequence[int]) -> QuerySet[Budget]:
    """Those of the projects, and of their teams."""
    teams = Project.objects.filter(pk__in=projects).values("team")
    return Budget.objects.filter(Q(project__in=projects) | Q(team__in=teams)).select_related("team", "project")


@prepared
def hard_budgets_over(projects: list[int], *, lock: bool = False) -> QuerySet[Budget]:
    hard = budgets_over(projects).filter(hard=True).order_by("id")
    return hard.select_for_update(no_key=True, of=["self"]) if lock else hard


def balances_for(project: Project) -> list[Balance]:
    """The project's own and its team's: the hard ones first, and of those the one with less left."""
    return sorted(balances(budgets_over([project.pk])), key=lambda it: (not it.budget.hard, it.available))


def balance_of(budget: Budget, now: datetime | None = None) -> Balance:
    return balances([budget], now)[0]


def balances(budgets: Iterable[Budget], now: datetime | None = None) -> list[Balance]:
    if not (budgets := list(budgets)):
        return []
    now = now or timezone.now()
    covered = projects_under(budgets)
    everyone = {project for projects in covered.values() for project in projects}
    periods = {budget: period_of(budget, now) for budget in covered}
    # Holds are read first: a charge that is posted in between then counts twice for a moment, and is never missed.
    held = _held_by_jobs(everyone)
    booked = booked_costs(everyone)
    spent = _spent_by_projects(covered, periods)
    spent_by_jobs = _spent_by_jobs([budget for budget in budgets if budget.job_id], now)

    def balance(budget: Budget) -> Balance:
        start, end = period_of(budget, now)
        if budget.job_id:
            return Balance(budget, start, end, budget.amount_at(now), spent_by_jobs[str(budget.job_id)])
        projects = covered[budget]
        bookings = [booking for project in projects for booking in booked[project]]
        return Balance(
            budget,
            start,
            end,
            amount=budget.amount_at(now),
            spent=sum((spent[start, end].get(project, ZERO) for project in projects), ZERO),
            held_by_jobs=sum((held.get(project, ZERO) for project in projects), ZERO),
            booked=sum((booking.cost_in(start, end) for booking in bookings), ZERO),
            booked_next=sum((booking.cost_in(end, period_of(budget, end)[1]) for booking in bookings), ZERO),
        )

    return list(map(balance, budgets))


def projects_under(budgets: Sequence[Budget]) -> dict[Budget, list[int]]:
    """It leaves out the budgets of single jobs."""
    of_team: dict[int | None, list[int]] = defaultdict(list)
    if teams := [budget.team_id for budget in budgets if budget.team_id]:
        for project_id, team_id in Project.objects.filter(team__in=teams).values_list("id", "team"):
            of_team[team_id].append(project_id)
    return {it: [it.project_id] if it.project_id else of_team[it.team_id] for it in budgets if not it.job_id}


def holding_jobs(projects: Iterable[int]) -> QuerySet[Job]:
    """With `hold` on each, the largest first. A job keeps its hold while it waits to run again."""
    live = Job.objects.filter(project__in=projects, state__in=UNENDED, started_at__isnull=False)
    return live.annotate(hold=_HOLD).order_by("-hold", "id")


def _held_by_jobs(projects: set[int]) -> dict[int, Decimal]:
    return dict(holding_jobs(projects).order_by().values_list("project").annotate(held=Sum(_HOLD)))


def _spent_by_projects(
    covered: dict[Budget, list[int]], periods: dict[Budget, _Span]
) -> dict[_Span, dict[int, Decimal]]:
    """Each one-off budget has a period of its own."""
    projects: dict[_Span, set[int]] = defaultdict(set)
    for budget, period in periods.items():
        projects[period].update(covered[budget])
    selections = [Selection(Project.objects.filter(pk__in=ids), *period) for period, ids in projects.items()]
    return dict(zip(projects, spends_by_project(selections), strict=True))


def _spent_by_jobs(budgets: Sequence[Budget], now: datetime) -> dict[str, Decimal]:
    """By the job's id."""
    spent: dict[str, Decimal] = {}
    for first in range(0, len(budgets), _JOBS_PER_QUERY):
        references, sums = [], {}
        for budget in budgets[first : first + _JOBS_PER_QUERY]:
            start, end = period_of(budget, now)
            references.append(Job(pk=budget.job_id).reference)
            inside = Q(reference=references[-1], ended_at__gt=start, started_at__lt=end)
            sums[str(budget.job_id)] = Sum(share_inside("amount", start, end), filter=inside, default=ZERO)
        spent |= Charge.objects.filter(reference__in=references).aggregate(**sums)
    return spent
