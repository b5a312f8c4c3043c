from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from billing.queries import visible_charges
from portal.web.arrays import progress_of
from portal.web.job_advice import advice_context
from portal.web.job_charges import job_charges
from portal.web.job_figures import figures_of
from portal.web.job_forecast import forecast_context
from portal.web.job_readings import load_now, readings_of
from portal.web.job_text import job_file_text
from portal.web.job_timeline import timeline_of, with_waits
from portal.web.pages import page, paginate
from portal.web.reach import reach_of
from portal.web.views.service import service_context
from projects import changes
from projects.access import Right, may
from projects.actor import Actor
from scheduler.clusters.queries import cluster_names
from scheduler.errors import AlreadyEnded
from scheduler.jobs.expiry import JobDeleted, expiries_of, require_outputs
from scheduler.jobs.log_chunks import MAX_SEARCH_CHARS, count_errors
from scheduler.jobs.logs import cap_notice
from scheduler.jobs.models import Attempt, Job, JobLog
from scheduler.jobs.moves import task_counts
from scheduler.jobs.queries import get_job, resources_of, with_members
from scheduler.jobs.services import cancel_job, may_cancel
from scheduler.jobs.states import Reason

_ROWS = 10
_EVENTS = 20
_READINGS_EVERY_S = 15


@page("GET")
def job_page(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    try:
        job = get_job(actor, job_id)
    except JobDeleted as gone:
        has_charges = visible_charges(actor).filter(reference=str(gone.remains)).exists()
        return render(request, "jobs/deleted.html", {"job": gone.remains, "has_charges": has_charges}, status=410)
    charges, latest = job_charges(actor, job), list(with_waits(_attempts(job))[:_ROWS])
    several = len(cluster_names()) > 1
    context = {
        **({} if job.has_ended else {"live": [changes.job_topic(job.pk)], "refresh_s": _READINGS_EVERY_S}),
        "job": job,
        **forecast_context(job),
        **advice_context(job),
        "figures": figures_of(job, latest),
        "load": load_now(job, latest),
        "timeline": timeline_of(job, latest),
        "resources": resources_of(job),
        "ranks": range(resources_of(job)["nodes"]),
        "tasks": sorted(task_counts(job).items()),
        "array": progress_of(job),
        **service_context(actor, job),
        "attempts": latest,
        "unisolated": any(member.node.runtime == "process" for each in latest[:1] for member in each.members.all()),
        "attempt_count": job.attempts.count(),
        "preemptions": job.attempts.filter(reason=Reason.PREEMPTED).count(),
        "several_clusters": several,
        "moves": list(job.moves.select_related("task").order_by("-id")[:_ROWS]) if several else [],
        "may_move": several and actor.is_operator and not (job.has_ended or job.is_service),
        "events": job.events.order_by("-id")[:_EVENTS],
        "event_count": job.events.count(),
        "outputs": job.outputs.all()[:_ROWS],
        "output_count": job.outputs.count(),
        "charges": charges,
        "retention": expiries_of(job),
        "log": JobLog.objects.get(job=job),
        "error_count": count_errors(job.pk),
        "max_search_chars": MAX_SEARCH_CHARS,
        "cap_notice": cap_notice(),
        "job_file": job_file_text(job),
        "reach": reach_of(actor, job),
        "may_cancel": not job.has_ended and may_cancel(actor, job),
        "may_submit": may(actor, Right.SUBMIT, job.project),
    }
    return render(request, "jobs/job.html", context)


@page("GET")
def readings(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    period, part = (request.GET.get(name, "") for name in ("period", "part"))
    return JsonResponse(readings_of(get_job(actor, job_id), period=period, part=part))


@page("GET")
def outputs(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    require_outputs(job)
    return render(request, "jobs/outputs.html", {"job": job, "page": paginate(request, job.outputs.all())})


@page("GET")
def attempts(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    return render(request, "jobs/attempts.html", {"job": job, "page": paginate(request, _attempts(job))})


@page("POST")
def cancel(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    try:
        cancel_job(actor=actor, job=get_job(actor, job_id))
    except AlreadyEnded as refusal:
        messages.error(request, str(refusal))
    return redirect("job", job_id)


def _attempts(job: Job) -> QuerySet[Attempt]:
    return with_members(job.attempts.select_related("task").order_by("-id"))
