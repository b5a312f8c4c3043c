from collections import Counter

from django.db.models import Count
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from marketplace.quoting.forecasts import current_forecast, with_forecasts
from portal.web.pages import page, paginate
from portal.web.summaries import job_rows
from projects import changes
from projects.access import require_user
from projects.actor import Actor
from scheduler.jobs.models import Job
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.states import ON_NODES, State
from scheduler.sharing.models import not_over
from scheduler.sharing.queries import visible_maintenance, visible_queues

_WINDOWS = 5


@page("GET")
def queue_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    waiting = with_forecasts(visible_jobs(actor)).filter(state=State.QUEUED)
    if not (everyone := request.GET.get("whose") == "all"):
        waiting = waiting.filter(owner=require_user(actor))
    soonest = Coalesce("forecast__start_likely", "start_by").asc(nulls_last=True)
    shown = paginate(request, waiting.order_by(soonest, "-queue__priority", "id"))
    counts = _job_counts()
    context = {
        "live": [changes.POOL],
        "refresh_s": 15,
        "everyone": everyone,
        "page": shown,
        "rows": [(row, current_forecast(row.job)) for row in job_rows(actor, shown)],
        "queues": [(queue, counts[queue.pk, True], counts[queue.pk, False]) for queue in visible_queues(actor)],
        "maintenance": visible_maintenance(actor).filter(not_over(timezone.now())).order_by("starts_at")[:_WINDOWS],
    }
    return render(request, "sharing/queue.html", context)


def _job_counts() -> Counter[tuple[int, bool]]:
    """By queue and by whether they wait. These cover the whole pool, so they are counts and nothing more."""
    counts: Counter[tuple[int, bool]] = Counter()
    jobs = Job.objects.filter(state__in=(State.QUEUED, *ON_NODES))
    for queue_id, state, count in jobs.values_list("queue", "state").annotate(Count("id")):
        counts[queue_id, state == State.QUEUED] += count
    return counts
