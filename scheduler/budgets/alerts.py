"""News of budgets. A warning comes once for a period and an amount, as an event and as a notice."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from billing.reports.outlook import Paces, carried_on
from projects.actor import Actor
from projects.audit import record
from projects.events import publish
from projects.models import Project, User
from projects.notices.audience import managers_of
from projects.notices.services import notify
from scheduler import nudges
from scheduler.budgets.balances import Balance, balances, projects_under
from scheduler.budgets.models import Budget, BudgetWarning
from scheduler.budgets.queries import keepers_of, project_of
from scheduler.budgets.wording import day, money
from scheduler.jobs.models import Job
from scheduler.jobs.states import State

OVER_BUDGET = "over_budget"  # why a job waits
_FORECAST, _EXHAUSTED = "forecast", "exhausted"
_AFTER_A_JOB = timedelta(hours=1)


def warn_at_thresholds() -> None:
    now = timezone.now()
    for balance in balances(_watched(now), now):
        if balance.spent <= 0:
            continue
        reached = [str(it) for it in balance.budget.warn_at if balance.spent * 100 >= balance.amount * it]
        if balance.budget.hard and not balance.unspent:
            reached.append(_EXHAUSTED)
        if due := [kind for kind in reached if not _was_given(balance, kind)]:
            _warn_of_spending(balance, due)


def warn_of_overruns() -> None:
    now = timezone.now()
    for balance in balances(_watched(now).filter(job=None), now):
        if balance.unspent and not _was_given(balance, _FORECAST):
            expected = expected_spend(balance, now)
            if expected is not None and expected > balance.amount:
                _warn_of_overrun(balance, expected)


def tell_owners_of_unfunded_jobs() -> None:
    """Once a month for each person and project, however many jobs wait."""
    stuck = Job.objects.filter(state=State.QUEUED, reason=OVER_BUDGET).select_related("owner", "project")
    for job in stuck.order_by("owner_id", "project_id", "id").distinct("owner_id", "project_id"):
        title = f"Job {job.pk} ({job.name}) waits for more budget in {job.project}"
        key = f"unfunded:{job.project_id}:{timezone.localdate():%Y%m}"
        notify([job.owner], title, job.message, f"/jobs/{job.pk}/", key=key)


def expected_spend(balance: Balance, now: datetime) -> Decimal | None:
    return expected_spends([balance], now)[0]


def expected_spends(found: Sequence[Balance], now: datetime) -> list[Decimal | None]:
    """By each period's end, at the recent pace. None for a one-off budget, which has no end, and for a job's."""
    covered = projects_under([it.budget for it in found if it.renews_at])
    paces = Paces(Project.objects.filter(pk__in={pk for projects in covered.values() for pk in projects}), now)
    return [
        carried_on(it.spent, paces.per_day(set(covered[it.budget])), it.start, it.end, now).expected
        if it.budget in covered
        else None
        for it in found
    ]


def note_change(actor: Actor, action: str, budget: Budget) -> None:
    terms: dict[str, Any] = {"amount": f"{budget.amount.normalize():f}", "period": budget.period, "hard": budget.hard}
    record(actor, action, target=budget, project=project_of(budget.owner), **terms)
    announce("budget.changed", budget, deleted=action == "budget.deleted", by=actor.name)
    nudges.ask_for_tick()


def announce(event: str, budget: Budget, **more: Any) -> None:
    project = project_of(budget.owner)
    data = {
        "id": budget.pk,
        "team": budget.team and budget.team.slug,
        "project": project and project.slug,
        "job": budget.job_id,
        "amount": f"{budget.amount_at(timezone.now()):.10f}",
        "currency": settings.GPUYARD_CURRENCY,
        "period": budget.period,
        "hard": budget.hard,
    }
    publish(event, data | more, project=project, team=budget.team)


def _watched(now: datetime) -> QuerySet[Budget]:
    recent = Q(job=None) | Q(job__ended_at=None) | Q(job__ended_at__gt=now - _AFTER_A_JOB)
    return Budget.objects.filter(recent).select_related("team", "project", "job").prefetch_related("warnings")


def _was_given(balance: Balance, kind: str) -> bool:
    given = {(it.period_start, it.amount, it.kind) for it in balance.budget.warnings.all()}
    return (balance.start, balance.amount, kind) in given


def _is_first(balance: Balance, kind: str) -> bool:
    """The row's lock keeps out another worker's same warning, and the budget's removal."""
    if not Budget.objects.filter(pk=balance.budget.pk).select_for_update(no_key=True).values_list("id"):
        return False
    key: dict[str, Any] = {
        "budget": balance.budget,
        "period_start": balance.start,
        "amount": balance.amount,
        "kind": kind,
    }
    return BudgetWarning.objects.get_or_create(**key)[1]


@transaction.atomic
def _warn_of_spending(balance: Balance, kinds: list[str]) -> None:
    """Each threshold is an event, but people hear only of the highest."""
    budget, kinds = balance.budget, [kind for kind in kinds if _is_first(balance, kind)]
    for kind in kinds:
        if kind == _EXHAUSTED:
            announce("budget.exhausted", budget, **_figures(balance))
        else:
            announce("budget.threshold_reached", budget, threshold=int(kind), **_figures(balance))
    if kinds:
        state = "is used up" if kinds[-1] == _EXHAUSTED else f"has reached {kinds[-1]}%"
        _tell(balance, f"The {budget} {state}", f"{money(balance.spent)} of {money(balance.amount)} is spent.")


@transaction.atomic
def _warn_of_overrun(balance: Balance, expected: Decimal) -> None:
    if _is_first(balance, _FORECAST):
        announce("budget.overrun_forecast", balance.budget, forecast=f"{expected:.10f}", **_figures(balance))
        _tell(
            balance,
            f"The {balance.budget} will not last the {balance.budget.period}",
            f"At the recent pace, spending would reach {money(expected)}, against {money(balance.amount)}. "
            f"So far, {money(balance.spent)} is spent.",
        )


def _figures(balance: Balance) -> dict[str, Any]:
    amounts = {"spent": f"{balance.spent:.10f}", "held": f"{balance.held:.10f}"}
    return amounts | {"period_start": balance.start, "period_end": balance.renews_at}


def _tell(balance: Balance, title: str, facts: str) -> None:
    budget = balance.budget
    owner = budget.owner
    people: list[User] = [owner.owner] if isinstance(owner, Job) else list(managers_of(owner))
    effect = "It is soft, so it stops nothing."
    if budget.hard:
        effect = "The job stops when it is used up." if budget.job_id else "A job must fit in what is left."
    renewal = f" It renews on {day(balance.renews_at)}." if balance.renews_at else ""
    notify([*people, *keepers_of(budget)], title, f"{facts} {effect}{renewal}", f"/costs/budgets/{budget.pk}/")
