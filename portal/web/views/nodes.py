from collections import Counter
from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from billing.queries import gpu_prices
from portal.web.forms.clusters import offer_clusters
from portal.web.forms.text import choice, optional
from portal.web.pages import is_on_loopback, page, paginate, posted, render_form, server_url
from portal.web.summaries import unisolated_nodes
from projects import changes
from projects.access import require_operator
from projects.actor import Actor
from scheduler.inventory.models import Cluster
from scheduler.inventory.queries import visible_nodes
from scheduler.inventory.services import create_enrolment_token, join_command
from scheduler.inventory.upgrades import is_behind


class SearchForm(forms.Form):
    name = optional("Node name", "Find a node")
    cluster = choice("Cluster")


class HostForm(forms.Form):
    cluster = forms.ModelChoiceField(
        Cluster.objects.order_by("name"),
        required=False,
        empty_label="The default cluster",
        help_text="A job on several nodes stays inside one cluster.",
    )


@page("GET")
def node_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = SearchForm(request.GET)
    offer_clusters(form, "cluster", "Any cluster")
    # Docker and process sort before simulated, so real nodes come first.
    nodes = visible_nodes(actor).order_by("runtime", "name")
    if form.is_valid() and (cluster := form.cleaned_data.get("cluster")):
        nodes = nodes.filter(agent__cluster__name=cluster)
    shown = paginate(
        request, nodes.filter(name__icontains=form.cleaned_data["name"]) if form.is_valid() else nodes.none()
    )
    prices = gpu_prices({(gpu.model, node.cluster) for node in shown for gpu in node.gpus})
    context = {
        "live": [changes.POOL],
        "refresh_s": 15,
        "form": form,
        "page": shown,
        "rows": [_row(node, prices) for node in shown],
        "unisolated": unisolated_nodes(actor),
    }
    return render(request, "nodes/list.html", context)


@page("GET", "POST")
def add_host(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_operator(actor)
    form = HostForm(posted(request))
    if not form.is_valid():
        return render_form(request, "nodes/add.html", form)
    token, value = create_enrolment_token(actor=actor, cluster=form.cleaned_data["cluster"])
    context = {
        "token": token,
        "command": join_command(server_url(request), value),
        "is_local": is_on_loopback(request),
    }
    return render(request, "nodes/add.html", context)


def _row(node: Any, prices: dict[tuple[str, str], Decimal | None]) -> dict[str, Any]:
    kinds = Counter((gpu.model, gpu.mig_profile) for gpu in node.gpus)
    return {
        "node": node,
        "agent_is_behind": is_behind(node.agent_version),
        "cpu_milli_free": max(0, node.cpu_milli_left - node.cpu_milli_used),
        "memory_mib_free": max(0, node.memory_mib_left - node.memory_mib_used),
        "withdrawn": [gpu for gpu in (*node.gpus, *node.missing_gpus) if gpu.reason],
        "taken": sum(gpu.taken and not gpu.claimed_milli for gpu in node.gpus),
        "is_held_back": node.draining or node.cordoned,
        "kinds": [
            {"count": count, "model": model, "mig_profile": profile, "per_hour": prices[model, node.cluster]}
            for (model, profile), count in kinds.items()
        ],
    }
