"""Booked GPUs and maintenance."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from portal.web.forms.sharing import MaintenanceForm, ReservationForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from portal.web.summaries import gpu_stock
from portal.web.timeline import SPANS, Axis
from projects import changes
from projects.access import Right, allowed_projects, get_project, require_operator
from projects.actor import Actor
from projects.errors import Forbidden
from scheduler.control.reservations import cancel_window, create_maintenance, create_reservation
from scheduler.errors import AlreadyEnded
from scheduler.inventory.models import Node
from scheduler.jobs.models import Job, Member
from scheduler.sharing.models import Maintenance, Reservation, not_over
from scheduler.sharing.queries import pool_policy, visible_maintenance, visible_reservations


class _RunningJobs:
    """What runs on some nodes, read once for any number of windows."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        members = Member.objects.filter(attempt__ended_at=None, released=False, node__in=set(nodes))
        self._runs = list(members.values_list("node", "attempt__job", "attempt__deadline"))

    def reaching(self, nodes: Iterable[Node], starts_at: datetime) -> list[int]:
        ids = {node.pk for node in nodes}
        return sorted({job for node, job, deadline in self._runs if node in ids and deadline > starts_at})


@page("GET")
def reservation_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    still_open = not_over(timezone.now())
    windows: list[Any] = [
        *visible_reservations(actor).filter(still_open),
        *visible_maintenance(actor).filter(still_open),
    ]
    shown = paginate(request, sorted(windows, key=lambda window: (window.starts_at, str(window))))
    axis = Axis.covering((window.ends_at for window in shown), request.GET.get("days", ""))
    managed = set(allowed_projects(actor, Right.MANAGE).values_list("pk", flat=True))
    outages = [window for window in shown if isinstance(window, Maintenance) and actor.is_operator]
    running = _RunningJobs(node for window in outages for node in window.nodes.all())

    def row(window: Reservation | Maintenance) -> dict[str, Any]:
        common = {"window": window, "place": axis.place(window.starts_at, window.ends_at)}
        if isinstance(window, Reservation):
            nodes = [placement["node"] for placement in window.placements]
            return common | {"kind": "reservation", "nodes": nodes, "may_cancel": window.project_id in managed}
        return common | {
            "kind": "maintenance",
            "nodes": list(window.nodes.all()),
            "may_cancel": actor.is_operator,
            "in_the_way": running.reaching(window.nodes.all(), window.starts_at),
        }

    context = {
        "live": [changes.POOL],
        "page": shown,
        "rows": [row(window) for window in shown],
        "axis": axis,
        "spans": SPANS,
        "may_book": bool(managed) and (actor.is_operator or bool(pool_policy().max_reservation_s)),
    }
    return render(request, "sharing/reservations.html", context)


@page("GET", "POST")
def book(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not (projects := list(allowed_projects(actor, Right.MANAGE).values_list("slug", flat=True))):
        raise Forbidden("GPUs are booked by a project's managers. Ask one of them.")
    stock = gpu_stock(actor)
    form = ReservationForm(posted(request), projects=projects, stock=stock)
    if form.is_valid():
        with refusals_on(form):
            reservation = create_reservation(
                actor=actor,
                project=get_project(actor, form.cleaned_data["project"]),
                resources=form.resources(),
                simulated=form.cleaned_data.get("simulated"),
                **form.window(),
            )
            messages.success(request, f"The GPUs are booked. Any job of {reservation.project} can use them then.")
            return redirect("reservations")
    longest_s = None if actor.is_operator else pool_policy().max_reservation_s
    return render_form(request, "sharing/book.html", form, stock=stock, longest_s=longest_s)


@page("GET", "POST")
def plan_maintenance(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_operator(actor)
    form = MaintenanceForm(posted(request))
    if not form.is_valid():
        return render_form(request, "sharing/maintenance.html", form)
    nodes = form.cleaned_data["nodes"]
    if "check" not in request.POST:
        with refusals_on(form):
            create_maintenance(actor=actor, nodes=nodes, **form.window())
            messages.success(request, "The maintenance is booked. No job starts there that would run into it.")
            return redirect("reservations")
    job_ids = _RunningJobs(nodes).reaching(nodes, form.cleaned_data["starts_at"] or timezone.now())
    jobs = Job.objects.filter(pk__in=job_ids).select_related("project", "owner").order_by("id")
    return render_form(request, "sharing/maintenance.html", form, checked=nodes, jobs=jobs)


@page("POST")
def cancel(request: HttpRequest, actor: Actor, window_id: int, kind: str) -> HttpResponse:
    windows: Any = visible_reservations(actor) if kind == "reservation" else visible_maintenance(actor)
    try:
        cancel_window(actor=actor, window=get_object_or_404(windows, pk=window_id))
        messages.success(request, f"The {kind} is cancelled.")
    except AlreadyEnded as refusal:
        messages.error(request, str(refusal))
    return redirect("reservations")
