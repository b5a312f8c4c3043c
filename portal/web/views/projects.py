from typing import Any

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from portal.web.budget_bars import budget_bars
from portal.web.forms.projects import ProjectForm, ProjectSettingsForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from portal.web.summaries import job_rows, this_month
from projects.access import Right, allowed_projects, get_project, granted_projects, managed_teams, may, require
from projects.actor import Actor
from projects.errors import Forbidden
from projects.models import Role
from projects.services.projects import change_project, create_project
from scheduler.budgets.balances import balances_for
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.states import UNENDED

_RECENT_JOBS = 8
_ROLE_BY_RIGHT = ((Right.VIEW, Role.VIEWER), (Right.SUBMIT, Role.MEMBER), (Right.MANAGE, Role.MANAGER))


def open_project(request: HttpRequest, actor: Actor, slug: str, to_post: Right = Right.MANAGE) -> dict[str, Any]:
    """What every tab of a project shows. A form sent without the right is refused before it is read."""
    project = get_project(actor, slug)
    if request.method == "POST":
        require(actor, to_post, project)
    return {
        "project": project,
        "may_manage": may(actor, Right.MANAGE, project),
        "may_submit": may(actor, Right.SUBMIT, project),
    }


@page("GET", "POST")
def project_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    teams = managed_teams(actor)
    may_create = actor.is_operator or teams.exists()
    if request.method == "POST" and not may_create:
        raise Forbidden("Projects are made by operators, or by a team's managers inside that team.")
    form = ProjectForm(posted(request), teams=teams, team_required=not actor.is_operator)
    if form.is_valid():
        with refusals_on(form):
            project = create_project(actor=actor, **form.cleaned_data)
            messages.success(request, f"The project {project} is ready. Add its members here.")
            return redirect("members", project.slug)
    shown = paginate(request, allowed_projects(actor).select_related("team"))
    roles = {
        pk: role.label
        for right, role in _ROLE_BY_RIGHT
        for pk in granted_projects(actor.user, right).values_list("pk", flat=True)
    }
    live = visible_jobs(actor).filter(state__in=UNENDED)
    active = dict(live.order_by().values_list("project").annotate(Count("id")))
    rows = [(project, roles.get(project.pk, "Operator"), active.get(project.pk, 0)) for project in shown]
    return render_form(request, "projects/list.html", form, page=shown, rows=rows, may_create=may_create)


@page("GET", "POST")
def project_page(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    context = open_project(request, actor, slug)
    project = context["project"]
    form = ProjectSettingsForm(posted(request), initial={"name": project.name, "default_image": project.default_image})
    if form.is_valid():
        with refusals_on(form):
            # A copy, so that a refused value shows in the form and nowhere else.
            change_project(actor=actor, project=get_project(actor, slug), **form.cleaned_data)
            messages.success(request, "The settings are saved.")
            return redirect("project", project.slug)
    context["month"] = this_month(allowed_projects(actor).filter(pk=project.pk))
    context["budget_bars"] = budget_bars(balances_for(project), with_forecast=False)
    context["rows"] = job_rows(actor, visible_jobs(actor).filter(project=project)[:_RECENT_JOBS])
    return render_form(request, "projects/project.html", form, **context)
