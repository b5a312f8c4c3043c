from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme

from portal.web.cluster import colours, history
from portal.web.cluster.figures import sum_of, use_by_model
from portal.web.cluster.survey import Host, survey
from portal.web.formats import percent
from portal.web.pages import page
from projects import changes
from projects.access import require_operator
from projects.actor import Actor
from projects.errors import Invalid, NotFound
from scheduler.inventory import upkeep
from scheduler.inventory.kubernetes import problems_for
from scheduler.inventory.models import Device, Node
from scheduler.inventory.services import change_node
from scheduler.inventory.telemetry import gpu_reading, node_reading
from scheduler.jobs.models import Attempt, Job, Member
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.states import ENDED
from scheduler.sharing.models import not_over

_JOBS_SHOWN = 50
_PAST_JOBS_SHOWN, _PAST_JOBS_READ = 5, 200
_GPUS_AT_A_GLANCE = 16
_LINK_KINDS = {"NV": "nv", "PI": "near", "PX": "near", "PH": "far", "NO": "far", "SY": "far"}


class UpkeepForm(forms.Form):
    reason = forms.CharField(max_length=200, required=False, help_text="Every user can read it.")
    within_s = forms.TypedChoiceField(
        label="Running jobs",
        required=False,
        coerce=int,
        empty_value=None,
        choices=[
            ("", "May finish"),
            (4 * 3600, "Stop in 4 hours"),
            (3600, "Stop in an hour"),
            (600, "Stop in 10 minutes"),
            (0, "Stop now"),
        ],
        help_text="A drain queues the jobs that it stops again. A cordon stops none.",
    )

    def checked(self) -> dict[str, Any]:
        if not self.is_valid():
            raise Invalid(" ".join(f"{self[name].label}: {errors[0]}" for name, errors in self.errors.items()))
        return self.cleaned_data


@page("GET")
def node_page(request: HttpRequest, actor: Actor, node_id: int) -> HttpResponse:
    if not (hosts := survey(actor, node_id)):
        raise NotFound(f"The pool has no node {node_id}.")
    [host], node = hosts, Node.objects.get(pk=node_id)
    jobs = visible_jobs(actor).in_bulk({holder.job_id for holder in host.holders if holder.job_id})
    gpus = _gpu_rows(node, host, jobs)
    context: dict[str, Any] = {"node": node, "host": host, "gpus": gpus}
    if "glance" in request.GET:
        unlisted = max(len(gpus) - _GPUS_AT_A_GLANCE, 0)
        return render(
            request, "cluster/parts/glance.html", context | {"gpus": gpus[:_GPUS_AT_A_GLANCE], "more": unlisted}
        )

    span = asked if (asked := request.GET.get("span")) in history.SPANS else "1h"
    charted = next((row["device"] for row in gpus if row["device"].uuid == request.GET.get("gpu")), None)
    context |= {
        "live": [changes.POOL],
        "refresh_s": 10,
        "use": sum_of(list(use_by_model(hosts).values())),
        "reading": node_reading(node),
        "cpu_milli_held": sum(holder.cpu_milli for holder in host.holders),
        "memory_mib_held": sum(holder.memory_mib for holder in host.holders),
        "problems": [it for it in problems_for(actor, node.agent) if it.node == node.name] if host.has_slots else [],
        "holders": _holder_rows(host, jobs)[:_JOBS_SHOWN],
        "past": _latest_ended(actor, node),
        "topology": _topology(node.links),
        "spans": history.SPANS,
        "span": span,
        "charted": charted,
        "charts": history.charts_of(node, span, charted.uuid if charted else ""),
        "events": history.events_of(actor, node),
        "maintenance": node.maintenance.filter(not_over(timezone.now())).order_by("starts_at")[:3],
        "form": UpkeepForm(),
    }
    return render(request, "cluster/node.html", context)


@page("POST")
def drain(request: HttpRequest, actor: Actor, node_id: int) -> HttpResponse:
    node, given = _operated(actor, node_id), UpkeepForm(request.POST).checked()
    upkeep.drain_node(actor=actor, node=node, **given)
    fate = "finishes its jobs" if given["within_s"] is None else "will stop the jobs that do not finish in time,"
    return _done(request, node, f"{node} {fate} and takes no new ones.")


@page("POST")
def cordon(request: HttpRequest, actor: Actor, node_id: int) -> HttpResponse:
    node = _operated(actor, node_id)
    upkeep.cordon_node(actor=actor, node=node, reason=UpkeepForm(request.POST).checked()["reason"])
    return _done(request, node, f"{node} keeps its jobs and takes no new ones.")


@page("POST")
def return_to_service(request: HttpRequest, actor: Actor, node_id: int) -> HttpResponse:
    node = _operated(actor, node_id)
    upkeep.return_node(actor=actor, node=node)
    trouble = "is still lost" if node.lost else "is still unhealthy" if node.fault else ""
    trouble = trouble or ("is still closed in Kubernetes" if node.closed else "")
    words = f"is no longer held back, but it {trouble}" if trouble else "is back in service"
    return _done(request, node, f"{node} {words}.")


@page("POST")
def mark_degraded(request: HttpRequest, actor: Actor, node_id: int) -> HttpResponse:
    node, degraded = _operated(actor, node_id), "degraded" in request.POST
    change_node(actor=actor, node=node, degraded=degraded)
    return _done(request, node, f"{node} is used {'only when no other has room' if degraded else 'like any other'}.")


@page("POST")
def withdraw_gpu(request: HttpRequest, actor: Actor, node_id: int, device_id: int) -> HttpResponse:
    node = _operated(actor, node_id)
    device = get_object_or_404(node.devices, pk=device_id)
    upkeep.cordon_gpu(actor=actor, device=device)
    return _done(request, node, f"GPU {device.index} gets no new job.")


@page("POST")
def return_gpu(request: HttpRequest, actor: Actor, node_id: int, device_id: int) -> HttpResponse:
    node = _operated(actor, node_id)
    device = get_object_or_404(node.devices, pk=device_id)
    upkeep.return_gpu(actor=actor, device=device)
    fate = "stays out while its agent reports a fault" if device.fault else "is back in service"
    return _done(request, node, f"GPU {device.index} {fate if device.present else 'is no longer expected back'}.")


def _operated(actor: Actor, node_id: int) -> Node:
    require_operator(actor)
    return get_object_or_404(Node, pk=node_id, retired=False)


def _done(request: HttpRequest, node: Node, message: str) -> HttpResponse:
    """Back to the page whose button it was."""
    messages.success(request, message)
    back = request.POST.get("next", "")
    is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
    return redirect(back if is_ours else reverse("node", args=[node.pk]))


def _gpu_rows(node: Node, host: Host, jobs: dict[int, Job]) -> list[dict[str, Any]]:
    devices = Device.objects.in_bulk([gpu.id for gpu in host.gpus])
    rows = []
    for gpu in host.gpus:
        device = devices[gpu.id]
        reading = gpu_reading(node, device.uuid)
        memory = (reading.get("memory_used_mib") or 0) / (device.memory_mib or 1)
        rows.append(
            {
                "gpu": gpu,
                "device": device,
                "reading": reading,
                "claims": [(jobs.get(holder.job_id or 0), milli / 1000) for milli, holder in gpu.claims],
                "load_width": percent(gpu.load or 0),
                "memory_width": percent(memory),
                "is_hot": (gpu.temperature_c or 0) >= colours.HOT_C,
            }
        )
    return rows


def _holder_rows(host: Host, jobs: dict[int, Job]) -> list[dict[str, Any]]:
    """The reader's own first."""
    rows = [
        {
            "holder": holder,
            "job": jobs.get(holder.job_id or 0),
            "gpus": [gpu.index for gpu in host.gpus if any(it is holder for _, it in gpu.claims)],
        }
        for holder in host.holders
    ]
    return sorted(rows, key=lambda row: (row["job"] is None, row["gpus"]))


def _latest_ended(actor: Actor, node: Node) -> list[Job]:
    # Read first, or the database would walk all jobs backwards in search of these.
    attempts = sorted(Member.objects.filter(node=node, released=True).order_by().values_list("attempt", flat=True))
    latest = list(Attempt.objects.filter(pk__in=attempts[-_PAST_JOBS_READ:]).values_list("job", flat=True))
    return list(visible_jobs(actor).filter(pk__in=latest, state__in=ENDED)[:_PAST_JOBS_SHOWN])


def _topology(links: list[list[str]]) -> list[list[tuple[str, str]]]:
    if not any(link not in ("", "X") for row in links for link in row):
        return []
    return [[(link, _LINK_KINDS.get(link[:2], "")) for link in row] for row in links]
