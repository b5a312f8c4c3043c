from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from marketplace.retries import retry_failed
from portal.web.arrays import progress_of, tiles_of
from portal.web.pages import page, paginate
from projects import changes
from projects.access import Right, may
from projects.actor import Actor
from projects.errors import Forbidden, Refusal
from scheduler.jobs.arrays import latest_tasks, with_last_attempt
from scheduler.jobs.previews import preview
from scheduler.jobs.queries import get_job
from scheduler.jobs.states import State


@page("GET")
def task_list(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    if not (progress := progress_of(job)):
        return redirect("job", job_id)
    tasks, state = latest_tasks(job), request.GET.get("state")
    if state in State.values:
        tasks = tasks.filter(state=state)
    shown = paginate(request, with_last_attempt(tasks))
    as_pictures = progress["is_render"] and state in (None, State.SUCCEEDED)
    context = {
        "job": job,
        "array": progress | {"tiles": tiles_of(job, shown) if as_pictures else []},
        "page": shown,
        "state": state,
        "may_submit": may(actor, Right.SUBMIT, job.project),
        "live": [changes.job_topic(job.pk)] if progress["under_way"] else None,
    }
    return render(request, "jobs/tasks.html", context)


@page("POST")
def retry(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)
    try:
        job = retry_failed(actor=actor, job=job)
    except Forbidden:
        raise
    except Refusal as refusal:
        messages.error(request, str(refusal))
    return redirect("job", job.pk)


@page("GET", cached=True)
def picture(request: HttpRequest, actor: Actor, job_id: int, output_id: int) -> HttpResponse:
    output = get_object_or_404(get_job(actor, job_id).outputs, pk=output_id)
    drawn = preview(output, "large" if "large" in request.GET else "small")
    return HttpResponse(drawn, content_type="image/webp", headers={"Cache-Control": "private, max-age=86400"})
