from typing import Any

from django.conf import settings
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.web.budget_bars import budget_bars
from portal.web.next_steps import next_steps
from portal.web.pages import page, server_url
from portal.web.spending import daily_chart, month_so_far
from portal.web.summaries import gpu_stock, gpu_totals, job_rows, unisolated_nodes
from projects import changes
from projects.access import Right, allowed_projects, costed_projects, require_user
from projects.actor import Actor
from projects.models import Membership
from scheduler.budgets.balances import balances
from scheduler.budgets.queries import visible_budgets
from scheduler.idle.queries import savings
from scheduler.inventory.models import Node, takes_jobs
from scheduler.jobs.queries import listed_jobs
from scheduler.jobs.states import UNENDED, State

_ROWS = 6
_SPENDERS = 8
_BUDGETS = 4


@page("GET")
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Everyone gets their jobs. Those who oversee others, as a manager or as finance, get the money first."""
    projects, stock = costed_projects(actor), gpu_stock(actor)
    oversees = actor.keeps_books or allowed_projects(actor, Right.MANAGE).exists()
    month = month_so_far(projects)
    bars = budget_bars(balances(visible_budgets(actor).filter(job=None)))
    bars.sort(key=lambda bar: (not bar["verdict"], -bar["balance"].spent / (bar["balance"].amount or 1)))
    context = {
        "live": [changes.POOL if actor.is_operator else changes.MY_PROJECTS, changes.ALERTS],
        "refresh_s": 15,
        **_jobs(actor),
        "stock": stock,
        "gpus": gpu_totals(actor, stock),
        "oversees": oversees,
        "month": month,
        "spenders": month.spenders[:_SPENDERS],
        "chart": daily_chart(projects, settings.GPUYARD_CURRENCY) if oversees and month.spenders else None,
        "won_back": savings(actor, month.start).won_gpu_hours if oversees else 0,
        "budgets": bars[:_BUDGETS],
        "budget_count": len(bars),
        "steps": next_steps(actor, bars, month, oversees=oversees),
        "pool": _pool(has_gpus=bool(stock)) if actor.is_operator else None,
        "unisolated": unisolated_nodes(actor),
        "may_submit": allowed_projects(actor, Right.SUBMIT).exists(),
        "has_projects": allowed_projects(actor).exists(),
        "server": server_url(request),
    }
    return render(request, "portal/overview.html", context)


def _jobs(actor: Actor) -> dict[str, Any]:
    jobs = listed_jobs(actor)
    mine = jobs.filter(owner=require_user(actor))
    active = mine.filter(state__in=UNENDED)
    waiting = Q(state=State.QUEUED)
    counts = active.aggregate(
        running=Count("id", filter=~waiting),
        waiting=Count("id", filter=waiting),
        simulated=Count("id", filter=Q(simulated=True)),
    )
    own = list(mine.filter(ended_at__isnull=False)[:_ROWS])
    is_new = not own and not counts["running"] + counts["waiting"]
    return {
        "counts": counts,
        "active": job_rows(actor, active[:_ROWS]),
        # Whoever has run nothing sees what their projects run.
        "recent": job_rows(actor, jobs[:_ROWS] if is_new else own),
        "is_new": is_new,
    }


def _pool(*, has_gpus: bool) -> dict[str, Any]:
    nodes = Node.objects.filter(retired=False).aggregate(nodes=Count("id"), ready=Count("id", filter=takes_jobs()))
    return {**nodes, "has_gpus": has_gpus, "has_people": Membership.objects.filter(user__is_superuser=False).exists()}
