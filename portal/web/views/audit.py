from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from portal.web.forms.governing import AuditForm
from portal.web.pages import PAGE_ROWS, page, refusals_on, render_form
from portal.web.views.projects import open_project
from projects.access import Right, audited_projects, require
from projects.actor import Actor
from projects.review.people import require_reviewer
from projects.trail.chain import SPAN, last_position, verify
from projects.trail.heads import kept_head
from projects.trail.search import search


@page("GET")
def trail(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_reviewer(actor, None)
    form = AuditForm(request.GET, list(audited_projects(actor).values_list("slug", flat=True)))
    return render_form(request, "governing/audit.html", form, **_found(request, actor, form))


@page("GET")
def of_project(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    context = open_project(request, actor, slug)
    require(actor, Right.MANAGE, context["project"])
    form = AuditForm(request.GET, None)
    return render_form(request, "projects/audit.html", form, **context, **_found(request, actor, form, project=slug))


@page("GET")
def chain(request: HttpRequest, actor: Actor) -> HttpResponse:
    start = max(last_position() - SPAN + 2, 1)  # Less than a span, so that the check reaches the end.
    context = {"verdict": verify(actor, start=start), "start": start, "has_head": bool(kept_head())}
    return render(request, "governing/chain.html", context)


def _found(request: HttpRequest, actor: Actor, form: AuditForm, **fixed: str) -> dict[str, Any]:
    """Pages go by id, since counting a long trail takes longer than showing it."""
    if not form.is_valid():
        return {"filtered": True}
    query, before = form.query | fixed, request.GET.get("before", "")
    with refusals_on(form):
        records = search(actor, query)
        if is_older := before.isascii() and before.isdecimal() and len(before) < 19:
            records = records.filter(pk__lt=before)
        shown = list(records[: PAGE_ROWS + 1])
        return {
            "records": shown[:PAGE_ROWS],
            "older": shown[PAGE_ROWS - 1].pk if len(shown) > PAGE_ROWS else None,
            "is_older": is_older,
            "filtered": bool(form.query),
            "download": f"{reverse('api:audit-download')}?{urlencode(query)}",
        }
    return {"filtered": True}
