from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.web.cluster import colours
from portal.web.cluster.figures import fragmentation, sum_of, use_by_model
from portal.web.cluster.grid import MOST_DRAWN, MOST_ROOMY, groups_of
from portal.web.cluster.survey import Host, survey
from portal.web.forms.clusters import offer_clusters
from portal.web.forms.text import choice, optional
from portal.web.pages import page
from projects import changes
from projects.actor import Actor
from scheduler.inventory.models import NodeState

_TROUBLES_SHOWN = 6
_WORST_FIRST = list(reversed(NodeState))
_COLOURS = {"owner": "Owner", "load": "Load", "temperature": "Temperature"}
_SHOW: dict[str, tuple[str, Callable[[Host], bool]]] = {
    "": ("All nodes", lambda host: True),
    "free": ("With free GPUs", lambda host: bool(host.free_gpus)),
    "idle": ("With idle GPUs", lambda host: any(gpu.is_idle for gpu in host.gpus)),
    "attention": ("Need attention", lambda host: host.needs_attention),
}


class GridForm(forms.Form):
    name = optional("Node or rack", "Node or rack")
    cluster = choice("Cluster")
    model = forms.ChoiceField(label="GPU model", required=False)
    show = forms.ChoiceField(label="Show", required=False, choices=[(key, it[0]) for key, it in _SHOW.items()])
    group = forms.ChoiceField(
        label="Group", required=False, choices=[("", "By model"), ("rack", "By rack"), ("cluster", "By cluster")]
    )

    def __init__(self, data: Any, hosts: Sequence[Host]) -> None:
        super().__init__(data)
        offer_clusters(self, "cluster", "Any cluster", sorted({host.cluster for host in hosts}))
        models = sorted({gpu.model for host in hosts for gpu in host.gpus})
        self.fields["model"].choices = [("", "Any model"), *zip(models, models, strict=True)]  # type: ignore[attr-defined]

    def matching(self, hosts: Sequence[Host]) -> list[Host]:
        if not self.is_valid():
            return []
        words, model, show = (self.cleaned_data[name] for name in ("name", "model", "show"))
        return [
            host
            for host in hosts
            if (words.lower() in host.name.lower() or words.lower() == host.rack.lower())
            and self.data.get("cluster") in (None, "", host.cluster)
            and (not model or any(gpu.model == model for gpu in host.gpus))
            and _SHOW[show][1](host)
        ]


@page("GET")
def cluster_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    pool = survey(actor)
    form = GridForm(request.GET, pool)
    hosts = form.matching(pool)
    colour = asked if (asked := request.GET.get("colour")) in _COLOURS else "owner"
    if colour == "owner":
        colouring = colours.by_owner(hosts, request.GET.get("owner", ""))
    else:
        colouring = colours.by_load() if colour == "load" else colours.by_temperature()
    models = use_by_model(hosts)
    troubled = sorted((host for host in hosts if host.needs_attention), key=lambda it: _WORST_FIRST.index(it.state))
    states = Counter(host.state for host in hosts)
    context = {
        "live": [changes.POOL],
        "refresh_s": 10,
        "form": form,
        "pool_size": len(pool),
        "matching": len(hosts),
        "undrawn": max(len(hosts) - MOST_DRAWN, 0),
        "is_dense": len(hosts) > MOST_ROOMY,
        "colour": colour,
        "colours": _COLOURS,
        "keys": colouring.keys,
        "groups": groups_of(hosts, form.cleaned_data.get("group") or "model", colouring),
        "has_slices": any(gpu.mig_profile for host in hosts for gpu in host.gpus),
        "use": sum_of(list(models.values())),
        "models": [(model, simulated, use) for (simulated, model), use in models.items()],
        "all_simulated": all(simulated for simulated, _ in models),
        "simulated": sum(host.simulated for host in hosts),
        "fragments": fragmentation(hosts),
        "ready": states[NodeState.READY],
        "not_ready": [(state, states[state]) for state in _WORST_FIRST[:-1] if states[state]],
        "gpus_out": sum(host.gpus_out for host in hosts),
        "troubled": troubled[:_TROUBLES_SHOWN],
        "troubled_count": len(troubled),
    }
    return render(request, "cluster/cluster.html", context)
