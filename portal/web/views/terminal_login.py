from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.identity.terminal_logins import answer_login, waiting_login
from portal.web.forms.tokens import CodeForm
from portal.web.pages import page, posted, refusals_on, render_form
from projects.actor import Actor
from projects.scopes import Scope, implied


@page("GET", "POST")
def confirm(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = CodeForm(posted(request) or (request.GET if "code" in request.GET else None))
    if form.is_valid():
        with refusals_on(form):
            login = waiting_login(actor, form.cleaned_data["code"])
            if answer := request.POST.get("answer"):
                answer_login(actor=actor, login=login, approve=answer == "approve")
            context = {
                "login": login,
                "answer": answer,
                "elsewhere": login.address != actor.address,
                "uses": _uses(login.scopes or []),
            }
            return render(request, "account/terminal_login.html", context)
    return render_form(request, "account/terminal_login.html", form)


def _uses(scopes: list[str]) -> list[str]:
    """With what they bring, such as reading. That covers the metrics."""
    shown = implied(scopes) - {Scope.METRICS} | set(scopes)
    return [scope.label for scope in Scope if scope in shown]
