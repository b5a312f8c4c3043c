from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from billing.queries import visible_charges
from portal.web.pages import page
from portal.web.summaries import this_month
from projects.actor import Actor


@page("GET")
def report(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "costs/report.html", {"month": this_month(visible_charges(actor))})
