from collections import Counter

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from portal.web.forms.node_pools import NewPoolForm, PoolForm
from portal.web.node_pools import size_chart
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects import changes
from projects.access import require_operator
from projects.actor import Actor
from projects.errors import InUse
from scheduler.clusters.queries import get_cluster
from scheduler.scaling import services
from scheduler.scaling.likeness import sample_in
from scheduler.scaling.machines import live_machines
from scheduler.scaling.models import NodePool
from scheduler.scaling.queries import get_node_pool, tallies_of, usual_joining, why_kept
from scheduler.scaling.troubles import troubles_of

_MACHINES_SHOWN = 50


@page("GET")
def one_pool(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    return _show(request, get_node_pool(actor, name))


@page("GET", "POST")
def add(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    require_operator(actor)
    cluster = get_cluster(actor, name)
    form = NewPoolForm(posted(request), NodePool(joining=usual_joining(cluster)))
    if form.is_valid():
        form.cleaned_data["joining"] = form.cleaned_data["joining"] or usual_joining(cluster)
        with refusals_on(form):
            return _saved(request, *services.create_pool(actor=actor, cluster=cluster.name, **form.cleaned_data))
    return render_form(request, "scaling/settings.html", form, cluster=cluster)


@page("GET", "POST")
def change(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    pool = get_node_pool(actor, name)
    form = PoolForm(posted(request), pool)
    if form.is_valid():
        with refusals_on(form):
            return _saved(request, *services.change_pool(actor=actor, pool=pool, **form.cleaned_data))
    return render_form(request, "scaling/settings.html", form, cluster=pool.cluster, pool=pool)


@page("POST")
def replace_secret(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    pool = get_node_pool(actor, name)
    return _show(request, pool, services.replace_secret(actor=actor, pool=pool))


@page("POST")
def retry(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    services.retry_provider(actor=actor, pool=get_node_pool(actor, name))
    messages.success(request, "The provider is asked again in a moment, if a node is still wanted or due to go.")
    return redirect("node-pool", name)


@page("POST")
def mark_gone(request: HttpRequest, actor: Actor, name: str, machine_id: int) -> HttpResponse:
    services.forget_machine(actor=actor, pool=get_node_pool(actor, name), machine_id=machine_id)
    return redirect("node-pool", name)


@page("POST")
def delete(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    pool = get_node_pool(actor, name)
    try:
        services.delete_pool(actor=actor, pool=pool)
    except InUse as refusal:
        messages.error(request, str(refusal))
        return redirect("node-pool", name)
    messages.success(request, f"Deleted the node pool {name}.")
    return redirect("one-cluster", pool.cluster.name)


def _saved(request: HttpRequest, pool: NodePool, secret: str) -> HttpResponse:
    return _show(request, pool, secret) if secret else redirect("node-pool", pool.name)


def _show(request: HttpRequest, pool: NodePool, secret: str = "") -> HttpResponse:
    now, sample = timezone.now(), sample_in(pool)
    machines = list(live_machines(pool).order_by("-fault", "-moved_at", "id")[:_MACHINES_SHOWN])
    kept, tally = why_kept(pool, machines), tallies_of([pool], now)[pool]
    context = {
        "live": [changes.POOL] if request.method == "GET" else None,
        "refresh_s": 15,
        "pool": pool,
        "secret": secret,
        "tally": tally,
        "hourly": pool.hourly_cost * live_machines(pool).filter(paid_from__isnull=False).count(),
        "sample": sample,
        "sample_gpus": sorted(Counter(it.mig_profile or it.model for it in sample.gpus).items()) if sample else [],
        "machines": [(machine, kept.get(machine.pk)) for machine in machines],
        "provider_troubles": troubles_of([pool]),
        "chart": size_chart(pool, now),
        "page": paginate(request, pool.decisions.order_by("-id")),
    }
    return render(request, "scaling/pool.html", context)
