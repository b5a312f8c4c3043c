"""A service's part of its job's page, and the forms that change it."""

import shlex
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from marketplace.updates import order_update
from portal.web.forms.text import TextArea
from portal.web.job_text import job_file_text
from portal.web.pages import page, posted, refusals_on, render_form
from projects.actor import Actor
from projects.errors import Invalid
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job
from scheduler.jobs.services import may_cancel
from scheduler.jobs.states import State
from scheduler.serving.queries import show_service
from scheduler.serving.services import require_change, roll_back_service, scale_service
from scheduler.serving.survey import settings_of


class ScaleForm(forms.Form):
    replicas = forms.CharField(help_text="A number, or a range such as 1-4 to scale with load.")
    target_load = forms.CharField(help_text="The requests in flight that one replica should carry.")
    max_unavailable = forms.CharField(
        help_text="With no spare GPU, this many old replicas may stop first, to make room for an update."
    )


class UpdateForm(forms.Form):
    job_file = TextArea(
        rows=16,
        help_text="The uploaded folder stays as it is. To send a new one, use gpuyard service update.",
    )


def service_context(actor: Actor, job: Job) -> dict[str, Any]:
    if not job.is_service:
        return {}
    service = show_service(job)
    path = job.spec.get("service", {}).get("health", "/").removeprefix("/")
    example = shlex.quote(f"{service.url}{path}")
    return {
        "service": service,
        "service_call": f'curl -H "Authorization: Bearer $GPUYARD_TOKEN" {example}',
        "may_change_service": not job.has_ended and job.state != State.STOPPING and may_cancel(actor, job),
    }


@page("GET", "POST")
def scale(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    require_change(actor, job)
    now = settings_of(job.spec)
    initial = {"replicas": str(now.replicas), "target_load": f"{now.target_load:g}"}
    form = ScaleForm(posted(request), initial=initial | {"max_unavailable": now.max_unavailable})
    if form.is_valid():
        try:
            scale_service(actor=actor, job=job, changes=form.cleaned_data)
            return redirect("job", job_id)
        except Invalid as refusal:
            for path, message in refusal.errors:
                name = path.removeprefix("service.")
                form.add_error(name if name in form.fields else None, message)
    return render_form(request, "jobs/change_service.html", form, job=job, verb="Scale")


@page("GET", "POST")
def update(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    require_change(actor, job)
    form = UpdateForm(posted(request), initial={"job_file": job_file_text(job)})
    if form.is_valid():
        with refusals_on(form, otherwise="job_file"):
            order_update(actor=actor, job=job, document=read_job_file(form.cleaned_data["job_file"].encode()))
            return redirect("job", job_id)
    return render_form(request, "jobs/change_service.html", form, job=job, verb="Update")


@page("POST")
def roll_back(request: HttpRequest, actor: Actor, job_id: int, number: int) -> HttpResponse:
    try:
        roll_back_service(actor=actor, job=get_job(actor, job_id), number=number)
    except Invalid as refusal:
        messages.error(request, " ".join(message for _, message in refusal.errors))
    return redirect("job", job_id)
