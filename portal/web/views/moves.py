from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from portal.web.forms.clusters import MoveForm
from portal.web.pages import page, posted, refusals_on, render_form
from projects.access import require_operator
from projects.actor import Actor
from scheduler.clusters.queries import get_cluster, overviews, visible_clusters
from scheduler.control.moving import move_job
from scheduler.jobs.queries import get_job


@page("GET", "POST")
def move(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    require_operator(actor)
    job = get_job(actor, job_id)
    attempt = job.attempts.filter(ended_at=None).first() if job.task_count == 1 else None
    others = overviews([it for it in visible_clusters(actor) if not attempt or it.name != attempt.cluster])
    form = MoveForm(posted(request), others=others, is_array=job.task_count > 1)
    if form.is_valid():
        given = form.cleaned_data
        with refusals_on(form):
            cluster = get_cluster(actor, given["cluster"], field="cluster")
            move_job(actor=actor, job=job, cluster=cluster, index=given.get("task"), reason=given["reason"])
            messages.success(request, f"It is moving to {cluster}.")
            return redirect("job", job.pk)
    return render_form(request, "clusters/move.html", form, job=job, attempt=attempt)
