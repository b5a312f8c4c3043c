"""Hard budgets in a pass: what the core is told of them, and the last check as a start is written."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

from django.db.models import Count, Q, QuerySet

from projects.sql.reads import prepared
from scheduler.budgets.alerts import OVER_BUDGET
from scheduler.budgets.balances import Balance, balances, projects_under
from scheduler.budgets.ceilings import HOLD_AHEAD, Tariff
from scheduler.budgets.guard import Purse
from scheduler.budgets.models import Budget
from scheduler.budgets.wording import day, money
from scheduler.control.requests import Waiting
from scheduler.core.types import Node, Snapshot, Wait
from scheduler.inventory.queries import load_pool
from scheduler.jobs.models import Job, Task
from scheduler.jobs.states import State


def with_budgets(
    snapshot: Snapshot, pool: Sequence[Node], waiting: Sequence[Waiting], now: datetime
) -> tuple[Snapshot, dict[int, Wait]]:
    """The snapshot with headrooms and costs, and apart from it the tasks that would not fit even with no holds."""
    if not (slugs := {request.project for request in snapshot.waiting}):
        return snapshot, {}
    teams = {snapshot.projects[slug].team for slug in slugs & snapshot.projects.keys()}
    if not (found := balances(_hard_budgets(list(slugs), list(teams - {""})), now)):
        return snapshot, {}

    projects, teams_now = dict(snapshot.projects), dict(snapshot.teams)
    tightest: dict[int, Balance] = {}
    covered = projects_under([balance.budget for balance in found])
    for balance in sorted(found, key=lambda it: it.unspent):
        budget = balance.budget
        if budget.project and budget.project.slug in projects:
            projects[budget.project.slug] = replace(projects[budget.project.slug], headroom=balance.headroom)
        elif budget.team and budget.team.slug in teams_now:
            teams_now[budget.team.slug] = replace(teams_now[budget.team.slug], headroom=balance.headroom)
        for project in covered[budget]:
            tightest.setdefault(project, balance)

    unspent = {project: balance.unspent for project, balance in tightest.items()}
    hours = _first_hours(
        {it.job_id for it in waiting if it.is_new and not it.costed and it.project_id in unspent}, pool
    )
    reruns = _unfunded_reruns(found, covered)
    funded, unfunded = [], {}
    for job_id, request, project, is_new, costed, _ in waiting:
        if is_new and project in unspent:
            request = costed or replace(request, cost=hours[job_id])
            if request.cost > unspent[project]:
                unfunded[request.id] = _over_budget(request.cost, tightest[project])
                continue
        if request.id in reruns:
            unfunded[request.id] = reruns[request.id]
        else:
            funded.append(request)
    return replace(snapshot, waiting=tuple(funded), projects=projects, teams=teams_now), unfunded


class Holds:
    """For one transaction of starts, whose jobs are locked. A budget may have changed since the snapshot."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        new = [job for job in jobs if job.started_at is None]
        self._purse = Purse({job.project_id for job in new})
        unbounded = [job.pk for job in new if job.ceiling is None and self._purse.tightest(job.project_id)]
        self._first_hours = _first_hours(unbounded, load_pool()) if unbounded else {}

    def take(self, job: Job) -> bool:
        """A job holds from its first start to its end, for all its tasks and attempts."""
        if job.started_at is not None:
            return True
        if job.pk not in self._first_hours:
            return self._purse.take(job.project_id, job.ceiling or Decimal(0))
        if taken := self._purse.take(job.project_id, self._first_hours[job.pk]):
            Job.objects.filter(pk=job.pk).update(funded_to=self._first_hours[job.pk])
        return taken


def _first_hours(job_ids: Collection[int], pool: Sequence[Node]) -> dict[int, Decimal]:
    """For services, and for jobs that were ordered before there were ceilings."""
    if not job_ids:
        return {}
    tariff, hour_s = Tariff(pool), HOLD_AHEAD.total_seconds()
    jobs = Job.objects.filter(pk__in=job_ids).select_related("queue")
    queued = jobs.filter(is_service=True, tasks__state=State.QUEUED).values_list("id").annotate(Count("tasks"))
    replicas = Counter(dict(queued))
    return {job.pk: tariff.most_for(job, min(hour_s, job.time_limit_s) * max(1, replicas[job.pk])) for job in jobs}


def _unfunded_reruns(found: Sequence[Balance], covered: Mapping[Budget, list[int]]) -> dict[int, Wait]:
    """A credit for lost work adds to its job's hold. If that work lay in an earlier period, it frees nothing here."""
    waits: dict[int, Wait] = {}
    for balance in found:
        if balance.headroom < 0:
            lost = Task.objects.filter(state=State.QUEUED, losses__gt=0, job__project__in=covered[balance.budget])
            tasks = lost.filter(job__started_at__lt=balance.start).values_list("id", flat=True)
            message = f"it must do its lost work again, and the {balance.budget} cannot hold that beside the rest"
            waits |= dict.fromkeys(tasks, Wait(OVER_BUDGET, message))
    return waits


def _over_budget(needed: Decimal, balance: Balance) -> Wait:
    # What is left is not named, since it moves with every metering.
    lacks = f"it may cost {money(needed)}, more than is left of the {balance.budget}"
    if balance.renews_at and needed <= balance.budget.amount:
        return Wait(OVER_BUDGET, f"{lacks}; it waits until that renews on {day(balance.renews_at)}, or is raised")
    return Wait(OVER_BUDGET, f"{lacks}, and cannot start unless that is raised. Ask for more, or cancel it")


@prepared
def _hard_budgets(projects: list[str], teams: list[str]) -> QuerySet[Budget]:
    concerned = Budget.objects.filter(Q(project__slug__in=projects) | Q(team__slug__in=teams), hard=True)
    return concerned.select_related("project", "team")
