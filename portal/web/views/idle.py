from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.db.models import Count, Sum
from django.db.models.functions import TruncDate
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from billing.days import day_of, start_of
from billing.reports.sums import Selection, add_up
from marketplace.resuming import resume_job
from portal.idempotency import once
from portal.web.charts import Chart, Series
from portal.web.formats import day_label
from portal.web.forms.watching import IdlePolicyForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects import changes
from projects.access import Right, allowed_projects, require_operator, require_user
from projects.actor import Actor
from scheduler.idle import queries
from scheduler.idle.models import IdlePolicy
from scheduler.idle.services import keep_idle_job, remove_policy, set_policy
from scheduler.jobs.queries import get_job
from scheduler.sharing.queries import get_queue, visible_queues

_STOPS_LISTED = 10


@page("GET")
def idle_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    now = timezone.now()
    days = [day_of(now) - timedelta(days=back) for back in reversed(range(queries.LATELY.days))]
    since, flagged = start_of(days[0]), queries.flagged(actor)
    shown = paginate(request, flagged.order_by("-idle_s", "pk"))
    managed = set(allowed_projects(actor, Right.MANAGE).values_list("id", flat=True))
    own = set(allowed_projects(actor, Right.SUBMIT).values_list("id", flat=True))
    rows = [
        (it, queries.outlook_of(it), it.job.project_id in (own if it.job.owner == actor.user else managed))
        for it in shown
    ]
    # Whole days come from the daily sums, and so need no reading of today's lines.
    period = Selection(allowed_projects(actor), since, start_of(days[-1] + timedelta(days=1)))
    ledger = add_up(period, ["gpu_seconds", "busy_gpu_seconds", "idle_gpu_seconds"], by=["day"])
    measured = {it["day"]: it for it in ledger if it["busy_gpu_seconds"] or it["idle_gpu_seconds"]}
    held_s, idle_s = (sum(row[name] or 0 for row in ledger) for name in ("gpu_seconds", "idle_gpu_seconds"))
    stops = queries.stopped(actor, since)
    won = dict(stops.annotate(day=TruncDate("stopped_at")).values_list("day").annotate(Sum("won_gpu_seconds")))
    series = [
        Series("Held and idle", [_hours(measured.get(day, {}).get("idle_gpu_seconds")) for day in days], tone="amber"),
        Series("Won back", [_hours(won.get(day, 0)) for day in days], "line", "green"),
    ]
    context = {
        "page": shown,
        "rows": rows,
        "now": flagged.aggregate(jobs=Count("job", distinct=True), gpus=Sum("gpus", default=0)),
        "idle_s": idle_s if measured else None,
        "idle_share": float(idle_s / held_s) if held_s else 0,
        "savings": queries.savings(actor, since),
        "chart": (measured or won) and Chart("By day", list(map(day_label, days)), series, "GPU-hours"),
        "stops": stops.order_by("-stopped_at")[:_STOPS_LISTED],
        "queues": visible_queues(actor).select_related("idle_policy"),
        "live": [changes.MY_PROJECTS],
        "refresh_s": 15,
    }
    return render(request, "idle/idle.html", context)


@page("GET", "POST")
def policy_page(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    require_operator(actor)
    queue = get_queue(actor, name)
    policy = IdlePolicy.objects.filter(queue=queue).first() or IdlePolicy()
    initial: dict[str, Any] = {field: getattr(policy, field) for field in IdlePolicyForm.base_fields}
    form = IdlePolicyForm(posted(request), initial=initial if policy.pk else initial | {"action": "off"})
    if form.is_valid():
        with refusals_on(form):
            if form.cleaned_data["action"] == "off":
                remove_policy(actor=actor, queue=queue)
            else:
                set_policy(actor=actor, queue=queue, **form.cleaned_data)
            messages.success(request, f"The idle policy of {queue} is saved.")
            return redirect("idle")
    return render_form(request, "idle/policy.html", form, queue=queue)


@page("POST")
def keep(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    job = get_job(actor, job_id)

    def ask() -> None:
        keep_idle_job(actor=actor, job=job)

    # A double click must not spend two extensions.
    if seen := request.POST.get("seen"):
        once(require_user(actor), key=f"{request.path} {seen}", fingerprint=request.path, act=ask)
    else:
        ask()
    messages.success(request, f"Job {job.pk} has more time.")
    return redirect("idle") if "listed" in request.POST else redirect("job", job_id)


@page("POST")
def resume(request: HttpRequest, actor: Actor, job_id: int) -> HttpResponse:
    return redirect("job", resume_job(actor=actor, job=get_job(actor, job_id)).pk)


def _hours(seconds: Any) -> float | None:
    return None if seconds is None else round(float(seconds) / 3600, 2)
