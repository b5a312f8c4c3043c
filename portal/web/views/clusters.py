from decimal import Decimal
from typing import Any

from django.contrib import messages
from django.db.models import Count, Q
from django.forms.models import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from billing.models import Meter
from billing.pricing import Item, price_at
from billing.queries import load_prices
from portal.web.forms.clusters import ClusterForm, JoinForm, NewClusterForm
from portal.web.node_pools import pools_context
from portal.web.pages import is_on_loopback, page, posted, refusals_on, render_form, server_url
from projects import changes
from projects.access import require_operator
from projects.actor import Actor
from projects.errors import InUse
from projects.models import Storage
from scheduler.clusters.joining import kubernetes_command
from scheduler.clusters.queries import Overview, get_cluster, overviews, visible_clusters, visible_moves
from scheduler.clusters.services import delete_cluster, save_cluster
from scheduler.inventory.models import Cluster, Node
from scheduler.inventory.services import create_enrolment_token, join_command

_MOVES_SHOWN = 10
_NODES_SHOWN = 12


@page("GET")
def cluster_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = {
        "live": [changes.POOL],
        "refresh_s": 15,
        "overviews": overviews(list(visible_clusters(actor))),
        "moves": list(visible_moves(actor)[:_MOVES_SHOWN]),
    }
    return render(request, "clusters/list.html", context)


@page("GET")
def one_cluster(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    cluster = get_cluster(actor, name)
    [overview] = overviews([cluster])
    nodes = Node.objects.filter(retired=False, agent__cluster=cluster).defer("telemetry", "links")
    nodes = nodes.annotate(gpu_count=Count("devices", filter=Q(devices__present=True)))
    context = {
        "live": [changes.POOL],
        "refresh_s": 15,
        "cluster": cluster,
        "overview": overview,
        "problems": overview.problems(actor),
        "prices": _prices(overview),
        "nodes": list(nodes.order_by("-lost", "-fault", "-draining", "-cordoned", "-closed", "name")[:_NODES_SHOWN]),
        "storages": Storage.objects.filter(everywhere=True).union(cluster.storages.order_by()).order_by("name"),
        "moves": list(visible_moves(actor, cluster=cluster.name)[:_MOVES_SHOWN]),
    }
    return render(request, "clusters/cluster.html", context | pools_context(actor, cluster))


@page("GET", "POST")
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_operator(actor)
    return _saved(request, actor, Cluster(), NewClusterForm(posted(request)))


@page("GET", "POST")
def change(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    require_operator(actor)
    cluster = get_cluster(actor, name)
    return _saved(request, actor, cluster, ClusterForm(posted(request), initial=model_to_dict(cluster)))


@page("POST")
def delete(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    require_operator(actor)
    try:
        delete_cluster(actor=actor, cluster=get_cluster(actor, name))
    except InUse as refusal:
        messages.error(request, str(refusal))
        return redirect("one-cluster", name)
    messages.success(request, f"Deleted the cluster {name}.")
    return redirect("clusters")


@page("GET", "POST")
def join(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    require_operator(actor)
    cluster, form = get_cluster(actor, name), JoinForm(posted(request))
    if not form.is_valid():
        agent = cluster.agents.filter(kubernetes=True, revoked_at=None).first()
        return render_form(request, "clusters/join.html", form, cluster=cluster, agent=agent)
    token, value = create_enrolment_token(actor=actor, cluster=cluster)
    is_host = form.cleaned_data["kind"] == "host"
    context = {
        "cluster": cluster,
        "token": token,
        "is_host": is_host,
        "command": (join_command if is_host else kubernetes_command)(server_url(request), value),
        "is_local": is_on_loopback(request),
    }
    return render(request, "clusters/join.html", context)


def _saved(request: HttpRequest, actor: Actor, cluster: Cluster, form: NewClusterForm) -> HttpResponse:
    name = cluster.name
    if form.is_valid():
        given = {key: value for key, value in form.cleaned_data.items() if value != form.initial.get(key)}
        with refusals_on(form):
            return redirect("one-cluster", save_cluster(actor=actor, cluster=cluster, **given).name)
    return render_form(request, "clusters/settings.html", form, name=name)


def _prices(overview: Overview) -> list[dict[str, Any]]:
    """For a job that no rate of a queue or kind applies to. `own` marks the cluster's own rates."""
    prices, now, name = load_prices(), timezone.now(), overview.cluster.name

    def row(meter: Meter, label: str, model: str = "") -> dict[str, Any]:
        price = price_at(prices, Item(meter, model, cluster=name), now)
        per_hour: Decimal | None = price.per_hour if price else None
        return {"label": label, "unit": meter.unit, "per_hour": per_hour, "own": bool(price and price.cluster)}

    gpus = [row(Meter.GPU, model, model) for model in dict.fromkeys(model for model, _ in overview.models)]
    return gpus + [row(meter, meter.noun) for meter in (Meter.CPU, Meter.RAM, Meter.EGRESS, Meter.ENERGY)]
