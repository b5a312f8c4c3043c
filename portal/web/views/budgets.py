from datetime import timedelta
from decimal import Decimal
from itertools import accumulate
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from billing.days import day_of
from billing.reports.sums import Selection, add_up
from portal.web.budget_bars import budget_bars
from portal.web.charts import Chart, Series
from portal.web.formats import day_label
from portal.web.forms.budgets import BudgetForm, ExtensionForm, NewBudgetForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects.access import (
    Right,
    allowed_projects,
    budgeted_projects,
    costed_projects,
    costed_teams,
    get_project,
    get_team,
    managed_teams,
    may,
)
from projects.actor import Actor
from projects.errors import Forbidden
from projects.models import Project
from scheduler.budgets.alerts import OVER_BUDGET
from scheduler.budgets.balances import Balance, balance_of, balances, balances_for, holding_jobs, projects_under
from scheduler.budgets.models import Budget, Period
from scheduler.budgets.queries import budget_of, get_budget, level_over, may_change, visible_budgets
from scheduler.control.budgets import delete_budget, set_budget
from scheduler.control.extending import extend_job, is_extendable
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job
from scheduler.jobs.services import require_control
from scheduler.jobs.states import Reason, State
from scheduler.jobs.units import format_duration

_ROWS = 20


@page("GET", "POST")
def budget_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    teams = (
        (costed_teams if actor.keeps_books else managed_teams)(actor).filter(budget=None).values_list("slug", flat=True)
    )
    projects = budgeted_projects(actor).filter(budget=None).values_list("slug", flat=True)
    owners = [
        (f"{kind}:{slug}", f"{kind.capitalize()} {slug}")
        for kind, slugs in (("project", projects), ("team", teams))
        for slug in slugs
    ]
    if request.method == "POST" and not budgeted_projects(actor).exists() and not teams:
        raise Forbidden("Budgets are set by managers, finance and operators.")
    form = NewBudgetForm(posted(request), owners, owner=request.GET.get("for", ""))
    if form.is_valid():
        with refusals_on(form):
            kind, _, slug = form.cleaned_data.pop("owner").partition(":")
            owner = get_team(actor, slug, costed_teams) if kind == "team" else get_project(actor, slug, costed_projects)
            return _saved(request, set_budget(actor=actor, owner=owner, **form.cleaned_data))
    live = visible_budgets(actor).filter(job__ended_at=None)
    shown = paginate(request, live.order_by(F("job").asc(nulls_first=True), "team__slug", "project__slug"))
    return render_form(
        request, "budgets/list.html", form, page=shown, bars=budget_bars(balances(shown)), may_set=bool(owners)
    )


@page("GET", "POST")
def budget_page(request: HttpRequest, actor: Actor, budget_id: int) -> HttpResponse:
    budget = get_budget(actor, budget_id)
    changeable = may_change(actor, budget)
    if request.method == "POST" and not changeable:
        raise Forbidden(f"This budget was set by {budget.get_level_display()}. Ask for more instead.")
    form = BudgetForm(posted(request), budget)
    if form.is_valid():
        with refusals_on(form):
            return _saved(request, set_budget(actor=actor, owner=budget.owner, **form.cleaned_data))
    balance = balance_of(budget)
    [bar] = budget_bars([balance])
    covered = projects_under([budget]).get(budget, [])
    seen = list(allowed_projects(actor).filter(pk__in=covered).values_list("pk", flat=True))
    waiting = Job.objects.filter(project__in=seen, state=State.QUEUED, reason__in=(Reason.BUDGET, OVER_BUDGET))
    context = {
        "bar": bar,
        "balance": balance,
        "budget": budget,
        "overheld": max(balance.spent + balance.held - balance.amount, 0) if budget.hard and balance.held else 0,
        "chart": _chart(balance, covered, bar["forecast"]) if covered and balance.renews_at else None,
        "holders": holding_jobs(seen).select_related("owner", "project")[:_ROWS],
        "waiting": waiting.select_related("owner", "project").order_by("id")[:_ROWS],
        "waiting_count": waiting.count(),
        "may_change": changeable,
        "sees_job": budget.job and may(actor, Right.VIEW, budget.job.project),
        "may_ask": allowed_projects(actor, Right.SUBMIT)
        .filter(pk__in=[budget.job.project_id] if budget.job else covered)
        .exists(),
    }
    return render_form(request, "budgets/budget.html", form, **context)


@page("POST")
def remove(request: HttpRequest, actor: Actor, budget_id: int) -> HttpResponse:
    budget = get_budget(actor, budget_id)
    delete_budget(actor=actor, owner=budget.owner)
    messages.success(request, f"The {budget} is removed.")
    return redirect("budgets")


@page("GET", "POST")
def job_limits(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    """More time, and a budget of the job's own."""
    job = get_job(actor, job_id)
    require_control(actor, job, to="change this job's limits")
    extending = "by" in request.POST
    own = budget_of(job).first()
    time_form = ExtensionForm(posted(request) if extending else None)
    form = BudgetForm(None if extending else posted(request), own, period=Period.ONCE)
    if time_form.is_valid():
        with refusals_on(time_form, otherwise="by"):
            limit_s = extend_job(actor=actor, job=job, more_s=time_form.cleaned_data["by"]).time_limit_s
            messages.success(request, f"Its time limit is now {format_duration(limit_s)}.")
            return redirect("job", job.pk)
    if form.is_valid():
        with refusals_on(form):
            return _saved(request, set_budget(actor=actor, owner=job, **form.cleaned_data))
    over_it = [*balances([own] if own else []), *balances_for(job.project)]
    context = {
        "job": job,
        "time_form": time_form,
        "budget_form": form,
        "extendable": is_extendable(job),
        "deadline": job.attempts.filter(ended_at=None).order_by("deadline").values_list("deadline", flat=True).first(),
        "may_set": not job.has_ended and (own is None or level_over(actor, job) >= own.level),
        "bars": budget_bars(over_it, with_forecast=False),
    }
    return render_form(request, "budgets/job.html", time_form if extending else form, **context)


def _saved(request: HttpRequest, budget: Budget) -> HttpResponse:
    messages.success(request, f"The {budget} is set.")
    return redirect("budget", budget.pk)


def _chart(balance: Balance, projects: list[int], forecast: Decimal | None) -> Chart:
    first, today = day_of(balance.start), day_of(timezone.now())
    days = [first + timedelta(days=n) for n in range((day_of(balance.end) - first).days)]
    selection = Selection(Project.objects.filter(pk__in=projects), balance.start, balance.end)
    daily = {row["day"]: row["cost"] or 0 for row in add_up(selection, ["cost"], by=["day"])}
    spent: list[Any] = list(accumulate(daily.get(day, 0) for day in days if day <= today))
    ahead = len(days) - len(spent)
    series = [Series("Spent", spent + [None] * ahead, "line")]
    if forecast is not None and ahead:
        rising = [spent[-1] + (forecast - spent[-1]) * n / ahead for n in range(ahead + 1)]
        series.append(Series("Forecast", [None] * (len(spent) - 1) + rising, "dashes", "amber"))
    series.append(Series("Budget", [balance.amount] * len(days), "dashes", "red"))
    labels = list(map(day_label, days))
    return Chart(f"Spent so far this {balance.budget.period}", labels, series, unit=settings.GPUYARD_CURRENCY)
