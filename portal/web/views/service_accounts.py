from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from portal.web.forms.tokens import ServiceAccountForm, ServiceTokenForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form, server_url
from portal.web.views.projects import open_project
from projects.access import get_managed_project
from projects.actor import Actor
from projects.models import ApiToken, Project
from projects.queries import service_accounts_of
from projects.services.accounts import create_service_account, create_token, retire_service_account, revoke_token


@page("GET", "POST")
def account_list(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    project, form = get_managed_project(actor, slug), ServiceAccountForm(posted(request))
    if form.is_valid():
        with refusals_on(form, {"username": "name", "expires_at": "days"}):
            name, role = form.cleaned_data["name"], form.cleaned_data["role"]
            _, token = create_service_account(actor=actor, project=project, name=name, role=role, **form.limits())
            return _show_accounts(request, actor, project, ServiceAccountForm(), token)
    return _show_accounts(request, actor, project, form)


@page("GET", "POST")
def add_token(request: HttpRequest, actor: Actor, slug: str, user_id: int) -> HttpResponse:
    project, form = get_managed_project(actor, slug), ServiceTokenForm(posted(request))
    account = get_object_or_404(project.service_accounts, pk=user_id)
    if form.is_valid():
        with refusals_on(form, {"expires_at": "days"}):
            name = form.cleaned_data["name"] or account.username.partition("@")[0]
            _, token = create_token(actor=actor, user=account, name=name, **form.limits())
            return _show_accounts(request, actor, project, ServiceAccountForm(), token)
    context = open_project(request, actor, slug)
    return render_form(request, "projects/service_token.html", form, account=account, **context)


@page("POST")
def revoke(request: HttpRequest, actor: Actor, slug: str, token_id: int) -> HttpResponse:
    project = get_managed_project(actor, slug)
    token = get_object_or_404(ApiToken, pk=token_id, user__service_of=project)
    revoke_token(actor=actor, token=token)
    messages.success(request, f"The token {token} is revoked.")
    return redirect("service-accounts", project.slug)


@page("POST")
def retire(request: HttpRequest, actor: Actor, slug: str, user_id: int) -> HttpResponse:
    account = get_object_or_404(get_managed_project(actor, slug).service_accounts, pk=user_id)
    retire_service_account(actor=actor, account=account)
    messages.success(request, f"{account} is retired, and its tokens are revoked.")
    return redirect("service-accounts", slug)


def _show_accounts(
    request: HttpRequest, actor: Actor, project: Project, form: ServiceAccountForm, new_token: str | None = None
) -> HttpResponse:
    context = open_project(request, actor, project.slug)
    accounts = paginate(request, service_accounts_of(project))
    context |= {"page": accounts, "new_token": new_token, "server": server_url(request)}
    return render_form(request, "projects/service_accounts.html", form, **context)
