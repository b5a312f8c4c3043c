import json
import re
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from billing.models import Meter
from billing.queries import rates_in_force
from marketplace.orders import place_order
from portal.idempotency import once
from portal.web.forms.jobs import JobFileForm, JobForm, OrderForm
from portal.web.job_text import job_file_text
from portal.web.pages import page, refusals_on
from portal.web.summaries import gpu_stock, unisolated_nodes
from projects.access import Right, allowed_projects, require, require_user
from projects.actor import Actor
from projects.errors import NotFound, quoted
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job, visible_jobs
from scheduler.sharing.queries import pool_policy, visible_queues


@page("GET", "POST")
def submit(request: HttpRequest, actor: Actor) -> HttpResponse:
    projects, stock, earlier = (
        list(allowed_projects(actor, Right.SUBMIT)),
        gpu_stock(actor),
        _earlier_job(request, actor),
    )
    initial: dict[str, Any] = {
        "project": request.GET.get("project") or _last_project(actor),
        "gpus": 1 if any(not (kind.simulated or kind.mig_profile) for kind in stock) else 0,
    }
    if earlier:
        initial |= {"project": earlier.project.slug, "job_file": job_file_text(earlier), "upload": earlier.upload_id}
    sent = request.method == "POST"
    as_file = "job_file" in request.POST if sent else bool(earlier) or request.GET.get("tab") == "file"
    form = JobForm(
        request.POST if sent and not as_file else None,
        initial=initial,
        projects=projects,
        stock=stock,
        queues=list(visible_queues(actor)),
        share_gpus=pool_policy().share_gpus,
    )
    file_form = JobFileForm(
        request.POST if sent and as_file else None, initial=initial, projects=projects, auto_id="file_%s"
    )
    used = file_form if as_file else form
    if used.is_valid():
        with refusals_on(used, otherwise="job_file" if as_file else None):
            return redirect("job", _order(actor, used))
    context = {
        "form": form,
        "file_form": file_form,
        "as_file": as_file,
        "earlier": earlier,
        "may_submit": bool(projects),
        "stock": stock,
        "host_rates": [rate for rate in rates_in_force() if rate.meter in (Meter.CPU, Meter.RAM)],
        "unisolated": unisolated_nodes(actor),
    }
    return render(request, "jobs/submit.html", context, status=400 if used.errors else 200)


def _order(actor: Actor, form: OrderForm) -> int:
    given = form.cleaned_data

    def place() -> int:
        return place_order(
            actor=actor, document=form.document(), project=given["project"], upload=given.get("upload", "")
        ).pk

    # The key covers what was typed, so a form that is edited and sent again makes a job of its own.
    key = "submit-form:" + json.dumps(given, sort_keys=True)
    return once(require_user(actor), key=key, fingerprint=key, act=place) if given["nonce"] else place()


def _earlier_job(request: HttpRequest, actor: Actor) -> Job | None:
    if not (job_id := request.GET.get("again")):
        return None
    if not re.fullmatch(r"[0-9]{1,18}", job_id):
        raise NotFound(f"There is no job {quoted(job_id)} in your projects.")
    job = get_job(actor, int(job_id))
    require(actor, Right.SUBMIT, job.project)
    return job


def _last_project(actor: Actor) -> str | None:
    return visible_jobs(actor).filter(owner=require_user(actor)).values_list("project__slug", flat=True).first()
