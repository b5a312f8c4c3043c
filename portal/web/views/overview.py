from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.web.pages import page, server_url
from portal.web.summaries import gpu_stock, job_rows, this_month, unisolated_nodes
from projects import changes
from projects.access import Right, allowed_projects, require_user
from projects.actor import Actor
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.states import ENDED, State

_ROWS = 8


@page("GET")
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    jobs = visible_jobs(actor)
    mine = jobs.filter(owner=require_user(actor))
    active = mine.exclude(state__in=ENDED)
    waiting = Q(state=State.QUEUED)
    counts = active.aggregate(
        running=Count("id", filter=~waiting),
        waiting=Count("id", filter=waiting),
        running_simulated=Count("id", filter=~waiting & Q(simulated=True)),
        waiting_simulated=Count("id", filter=waiting & Q(simulated=True)),
    )
    stock = gpu_stock(actor)
    context = {
        "live": [changes.POOL],
        "refresh_s": 15,
        "counts": counts,
        "active": job_rows(actor, active[:_ROWS]),
        "recent": job_rows(actor, jobs.exclude(pk__in=active.values("pk"))[:_ROWS]),
        "stock": stock,
        "gpus": {
            "free": sum(kind.free for kind in stock),
            "total": sum(kind.total for kind in stock),
            "free_simulated": sum(kind.free for kind in stock if kind.simulated),
        },
        "month": this_month(allowed_projects(actor)),
        "unisolated": unisolated_nodes(actor),
        "is_new": not mine.exists(),
        "may_submit": allowed_projects(actor, Right.SUBMIT).exists(),
        "server": server_url(request),
    }
    return render(request, "portal/overview.html", context)
