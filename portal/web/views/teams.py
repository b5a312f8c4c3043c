from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from portal.web.forms.governing import TeamForm
from portal.web.forms.projects import MemberForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects.access import allowed_projects, get_team, managed_teams, require_manager, require_operator, visible_teams
from projects.actor import Actor
from projects.models import Team
from projects.queries import memberships_of
from projects.services.members import add_member
from projects.services.records import save_setting
from projects.services.roles import remove_role


@page("GET", "POST")
def team_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        require_operator(actor)
    form = TeamForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            save_setting(actor=actor, item=(team := Team(**form.cleaned_data)))
            messages.success(request, f"The team {team} is ready. Add its members here.")
            return redirect("team", team.slug)
    teams = visible_teams(actor).annotate(people=Count("memberships__user", distinct=True)).order_by("slug")
    return render_form(request, "governing/teams.html", form, page=paginate(request, teams))


@page("GET", "POST")
def team_page(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    team, form = get_team(actor, slug), MemberForm(posted(request))
    if request.method == "POST":
        require_manager(actor, team)
    if form.is_valid():
        with refusals_on(form):
            membership = add_member(actor=actor, scope=team, **form.cleaned_data)
            messages.success(request, f"{membership.user} is a {membership.role} of {team}.")
            return redirect("team", team.slug)
    context = {
        "team": team,
        "projects": allowed_projects(actor).filter(team=team),
        "may_manage": managed_teams(actor).contains(team),
        "page": paginate(request, memberships_of(team)),
    }
    return render_form(request, "governing/team.html", form, **context)


@page("POST")
def remove_member(request: HttpRequest, actor: Actor, slug: str, user_id: int) -> HttpResponse:
    require_manager(actor, team := get_team(actor, slug))
    user = get_object_or_404(team.memberships.filter(user=user_id)[:1]).user
    remove_role(actor=actor, user=user, scope=team)
    messages.success(request, f"{user} no longer has a role in the team {team}.")
    return redirect("team", team.slug) if visible_teams(actor).contains(team) else redirect("teams")
