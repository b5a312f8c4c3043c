from urllib.parse import urlencode

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render

from marketplace.notebooks import reopen_notebook
from portal.gateway.origins import origin_for
from portal.gateway.passes import ENTRANCE, Pass
from portal.idempotency import once
from portal.identity.headers import with_inline_styles
from portal.web.pages import page
from projects.access import require_user
from projects.actor import Actor
from projects.errors import NotFound
from scheduler.control import health
from scheduler.errors import NoGateway
from scheduler.gateway.access import require_calling, require_entry
from scheduler.gateway.notebooks import keep_notebook, note_activity
from scheduler.gateway.queries import is_notebook, serves
from scheduler.gateway.visits import open_job
from scheduler.jobs.models import Member
from scheduler.jobs.queries import get_job

_PLACES = 200


@page("GET")
def open_in_browser(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    require_calling(actor, job)
    if not serves(job):
        raise NotFound(f"Job {job.pk} serves no port. Give it one with `port:` in its job file.")
    if job.has_ended:
        return redirect("job", job.pk)
    if not (settings.GPUYARD_GATEWAY_URL and health.is_working(health.GATEWAY)):
        raise NoGateway("The gateway is not running. Tell an operator, or use gpuyard port-forward.")
    origin = origin_for(job, request.get_host())
    open_job(actor=actor, job=job)
    if is_notebook(job):
        note_activity(job)
    path = request.GET.get("path", "")
    usable = path.startswith("/") and path.isprintable() and len(path) < 2_000 and not path.startswith(ENTRANCE)
    ticket = Pass(job.pk, request.session.session_key or "", path if usable else "/").seal("ticket")
    return HttpResponseRedirect(f"{origin}{ENTRANCE}?{urlencode({'ticket': ticket})}")


@page("GET")
def shell(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    require_entry(actor, job)
    members = Member.objects.filter(attempt__job=job, released=False, phase="running")
    places = members.values("rank", "node__name", "attempt__task__index")[:_PLACES]
    return with_inline_styles(render(request, "gateway/shell.html", {"job": job, "places": places}))


@page("POST")
def keep(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    keep_notebook(actor=actor, job=get_job(actor, job_id))
    messages.success(request, "It keeps running, and its idle time starts afresh.")
    return redirect("job", job_id)


@page("POST")
def reopen(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)

    def order() -> int:
        new, left_out = reopen_notebook(actor=actor, job=job)
        if left_out:
            messages.error(request, f"{left_out:,} of its files were too large to bring. Job {job.pk} still has them.")
        return new.pk

    key = request.POST.get("key")
    return redirect("job", once(require_user(actor), key=key, fingerprint=request.path, act=order) if key else order())
