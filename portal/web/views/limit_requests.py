from typing import Any

from django.contrib import messages
from django.db.models import Case, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from portal.web.forms.budgets import AnswerForm, AskForm, plain
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects.access import Right, allowed_projects
from projects.actor import Actor
from projects.errors import Forbidden
from projects.models import Project
from scheduler.budgets import requests
from scheduler.budgets.balances import balances
from scheduler.budgets.models import Budget, LimitRequest
from scheduler.budgets.queries import (
    decidable_requests,
    get_request,
    may_decide,
    project_of,
    visible_budgets,
    visible_requests,
)
from scheduler.sharing.models import Quota
from scheduler.sharing.queries import visible_quotas


@page("GET", "POST")
def request_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST" and not allowed_projects(actor, Right.SUBMIT).exists():
        raise Forbidden("A project's members ask for more. Ask one of them.")
    limits = _limits(actor)
    form = _ask_form(posted(request), limits, request.GET.get("limit", ""))
    if form.is_valid():
        with refusals_on(form):
            limit, project = limits[form.cleaned_data.pop("limit")]
            requests.ask_for_more(actor=actor, project=project, limit=limit, **form.cleaned_data)
            messages.success(request, "Your request is sent. You will get a notice of the answer.")
            return redirect("limit-requests")
    return _show(request, actor, form)


@page("POST")
def answer(request: HttpRequest, actor: Actor, request_id: int) -> HttpResponse:
    asked = get_request(actor, request_id)
    form = AnswerForm(request.POST, auto_id=f"request-{request_id}-%s")
    if not may_decide(actor, asked):
        raise Forbidden(f"Only someone who can change the {asked.limit_name} answers this.")
    if form.is_valid():
        with refusals_on(form):
            if "decline" in request.POST:
                asked = requests.decline_request(actor=actor, request=asked, answer=form.cleaned_data["answer"])
            else:
                asked = requests.approve_request(actor=actor, request=asked, **form.cleaned_data)
            messages.success(request, f"The request is {asked.state}, and {asked.asked_by} has been told.")
            return redirect("limit-requests")
    if asked.state != LimitRequest.State.OPEN:
        messages.error(request, f"This request has already been {asked.state}.")
        return redirect("limit-requests")
    response = _show(request, actor, _ask_form(None, _limits(actor)), {request_id: form})
    response.status_code = 400
    return response


@page("POST")
def withdraw(request: HttpRequest, actor: Actor, request_id: int) -> HttpResponse:
    try:
        requests.withdraw_request(actor=actor, request=get_request(actor, request_id))
    except requests.AlreadyDecided as refusal:
        messages.error(request, str(refusal))
    return redirect("limit-requests")


def _show(
    request: HttpRequest, actor: Actor, form: AskForm, answers: dict[int, AnswerForm] | None = None
) -> HttpResponse:
    open_first = Case(When(state=LimitRequest.State.OPEN, then=0), default=1)
    shown = paginate(request, visible_requests(actor).order_by(open_first, "-id"))
    still_open = [it for it in shown if it.state == LimitRequest.State.OPEN]
    standing = {it.budget.pk: it for it in balances({it.budget for it in still_open if it.budget})}
    decidable = set(decidable_requests(actor).filter(pk__in=[it.pk for it in still_open]).values_list("id", flat=True))
    forms = {
        it.pk: AnswerForm(initial={"more": plain(it.more)}, auto_id=f"request-{it.pk}-%s")
        for it in still_open
        if it.pk in decidable
    } | (answers or {})
    rows = [
        {
            "request": it,
            "more": requests.amount_in_words(it, it.more),
            "granted": it.granted and it.granted != it.more and requests.amount_in_words(it, it.granted),
            "balance": standing.get(it.budget_id) if it in still_open else None,
            "form": forms.get(it.pk),
        }
        for it in shown
    ]
    may_ask = bool(form.fields["limit"].choices)  # type: ignore[attr-defined]
    return render_form(request, "budgets/requests.html", form, page=shown, rows=rows, may_ask=may_ask)


def _limits(actor: Actor) -> dict[str, tuple[Budget | Quota, Project]]:
    """Each with a project of the actor's that it binds. A quota's first grant stands for them all."""
    projects = {project.pk: project for project in allowed_projects(actor, Right.SUBMIT)}
    of_team = {project.team_id: project for project in projects.values() if project.team_id}
    found: dict[str, tuple[Budget | Quota, Project]] = {}
    for budget in visible_budgets(actor).filter(job__ended_at=None):
        own = project_of(budget.owner)
        if project := projects.get(own.pk) if own else of_team.get(budget.team_id or 0):
            found[f"budget:{budget.pk}"] = budget, project
    for quota in {str(quota): quota for quota in visible_quotas(actor).order_by("-id")}.values():
        if project := projects.get(quota.project_id or 0) or of_team.get(quota.team_id or 0):
            found[f"quota:{quota.pk}"] = quota, project
    return found


def _ask_form(data: Any, limits: dict[str, tuple[Budget | Quota, Project]], chosen: str = "") -> AskForm:
    names = {key: str(limit) for key, (limit, _) in limits.items()}
    return AskForm(data, [(key, name[0].upper() + name[1:]) for key, name in names.items()], chosen)
