from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.roles import roster
from portal.web.pages import page
from projects.access import require_operator
from projects.actor import Actor

_PILLS = {
    roster.LEADS: ("Leads", "green"),
    roster.WORKS: ("Works", "green"),
    roster.STANDBY: ("Stands by", "blue"),
    roster.GONE: ("Gone", "red"),
}


@page("GET")
def processes(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_operator(actor)
    entries = roster.processes()
    context = {"rows": [(it, *_PILLS[it.state]) for it in entries], "troubles": roster.troubles(entries)}
    return render(request, "alerts/control_plane.html", context)
