from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from portal.web.forms.governing import AccessForm, PlatformRoleForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects.access import Right, allowed_projects, audited_projects, audited_teams, managed_teams, require_operator
from projects.actor import Actor
from projects.errors import Invalid, Refusal
from projects.models import ApiToken, Project
from projects.review.people import Holding, Scope, accounts, get_scope, people, reviews_anything
from projects.review.services import finish_review, overdue_projects, platform_is_overdue, visible_reviews
from projects.services.accounts import revoke_token
from projects.services.members import get_user, remove_member, set_active
from projects.services.platform_roles import grant_platform_role, remove_platform_role

_RECENT_REVIEWS = 5


@page("GET", "POST")
def review(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        require_operator(actor)
    scope, form = _scope(actor, request.GET.get("scope", "")), PlatformRoleForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            user, role = get_user(actor, form.cleaned_data["username"]), form.cleaned_data["role"]
            grant_platform_role(actor=actor, user=user, role=role)
            messages.success(request, f"{user} has the {role} role.")
            return redirect("access")
    filters = AccessForm(request.GET, _choices(actor))
    asked = {name: filters.cleaned_data[name] for name in ("text", "flagged")} if filters.is_valid() else {}
    shown = paginate(request, accounts(actor, scope, **asked))
    where = {str(scope._meta.model_name): scope.slug} if scope else {}
    context = {
        "filters": filters,
        "filtered": any(asked.values()),
        "scope": scope,
        "page": shown,
        "rows": _rows(actor, shown),
        "flagged": accounts(actor, scope, flagged=True).count(),
        "stale_days": settings.GPUYARD_STALE_AFTER_DAYS,
        "reviews": visible_reviews(actor, scope)[:_RECENT_REVIEWS],
        "platform_is_overdue": actor.audits and scope is None and platform_is_overdue(),
        "overdue": overdue_projects(_projects_in(actor, scope)),
        "download": f"{reverse('api:access-download')}?{urlencode(asked | where)}",
    }
    return render_form(request, "governing/access.html", form, **context)


@page("POST")
def finish(request: HttpRequest, actor: Actor) -> HttpResponse:
    scope = _scope(actor, request.GET.get("scope", ""))
    note = request.POST.get("note", "").replace("\0", "")
    return _back(request, actor, lambda: finish_review(actor=actor, scope=scope, note=note), "The review is recorded.")


@page("POST")
def remove(request: HttpRequest, actor: Actor) -> HttpResponse:
    """A role: on the project or team that `place` names, or else across the platform."""
    username, role = request.POST.get("username", ""), request.POST.get("role", "")

    def act() -> None:
        if place := _scope(actor, request.POST.get("place", "")):
            remove_member(actor=actor, scope=place, username=username)
        else:
            remove_platform_role(actor=actor, user=get_user(actor, username), role=role)

    returns = " A role from a group returns unless they also leave the group." * bool(request.POST.get("group"))
    return _back(request, actor, act, f"The role of {username} is removed.{returns}")


@page("POST")
def revoke(request: HttpRequest, actor: Actor, token_id: int) -> HttpResponse:
    tokens = ApiToken.objects.all()
    token = get_object_or_404(
        tokens if actor.audits else tokens.filter(user__service_of__in=audited_projects(actor)), pk=token_id
    )
    return _back(request, actor, lambda: revoke_token(actor=actor, token=token), f"The token {token} is revoked.")


@page("POST")
def deactivate(request: HttpRequest, actor: Actor) -> HttpResponse:
    user = get_user(actor, request.POST.get("username", ""))
    return _back(request, actor, lambda: set_active(actor=actor, user=user, active=False), f"{user} is deactivated.")


def _back(request: HttpRequest, actor: Actor, act: Callable[[], object], done: str) -> HttpResponse:
    try:
        act()
        messages.success(request, done)
    except Invalid as refusal:
        messages.error(request, refusal.errors[0][1])
    try:
        _scope(actor, request.GET.get("scope", ""))
    except Refusal:  # They have removed their own role.
        return redirect("access" if reviews_anything(actor) else "projects")
    return redirect(f"{reverse('access')}?{request.GET.urlencode()}")


def _scope(actor: Actor, text: str) -> Scope:
    kind, _, slug = text.partition(":")
    return get_scope(actor, team=slug) if kind == "team" else get_scope(actor, project=slug)


def _choices(actor: Actor) -> list[tuple[str, str]]:
    teams = [(f"team:{slug}", f"Team {slug}") for slug in audited_teams(actor).values_list("slug", flat=True)]
    projects = [(f"project:{it}", f"Project {it}") for it in audited_projects(actor).values_list("slug", flat=True)]
    return [("", "The whole platform" if actor.audits else "All that you manage"), *teams, *projects]


def _projects_in(actor: Actor, scope: Scope) -> Any:
    if scope is None:
        return audited_projects(actor)
    return Project.objects.filter(pk=scope.pk) if isinstance(scope, Project) else scope.projects.all()


def _rows(actor: Actor, users: Any) -> list[dict[str, Any]]:
    projects, teams = set(allowed_projects(actor, Right.MANAGE)), set(managed_teams(actor))

    def may_remove(person: Any, held: Holding) -> bool:
        if held.project or held.team:
            return held.project in projects or held.team in teams
        return actor.is_operator and not (person.user == actor.user and held.role == "operator")

    return [
        {
            "person": person,
            "roles": [(held, may_remove(person, held)) for held in person.roles],
            "may_revoke": actor.is_operator or person.user.service_of_id in {project.pk for project in projects},
        }
        for person in people(actor, users)
    ]
