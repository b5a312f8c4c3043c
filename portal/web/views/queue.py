from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Count
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from marketplace.quoting.forecasts import current_forecast, with_forecasts
from portal.web.formats import percent
from portal.web.guarantees import guaranteed_gpus
from portal.web.pages import page, paginate
from portal.web.queue_plan import SPANS, Waiting, gpus_in, plan_ahead
from portal.web.summaries import Stock, gpu_stock, job_rows
from projects import changes
from projects.access import Right, allowed_projects, require_user
from projects.actor import Actor
from scheduler.control.standings import Standing, visible_standings
from scheduler.jobs.models import Job
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.states import UNENDED, State
from scheduler.sharing.models import not_over
from scheduler.sharing.queries import visible_maintenance, visible_queues

_WINDOWS = 5
_SHARES = 8


@page("GET")
def queue_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    waiting, user_id = _in_order(), require_user(actor).pk
    seen = set(allowed_projects(actor).values_list("id", flat=True))
    ours = [(place, job) for place, job in enumerate(waiting, 1) if job.project_id in seen]
    lists = {
        "": list(enumerate(waiting, 1)),
        "all": ours,
        "mine": [(place, job) for place, job in ours if job.owner_id == user_id],
    }
    whose = asked if (asked := request.GET.get("whose")) in lists else ""
    span = asked if (asked := request.GET.get("span")) in SPANS else "24h"
    shown = paginate(request, lists[whose])
    counts, oldest = _job_counts(), min((job.submitted_at for job in waiting), default=None)
    shares = _shares(visible_standings(actor), gpu_stock(actor))
    context = {
        "live": [changes.POOL],
        "refresh_s": 15,
        "whose": whose,
        "may_submit": allowed_projects(actor, Right.SUBMIT).exists(),
        "totals": {name or "pool": len(jobs) for name, jobs in lists.items()},
        "asked_gpus": sum(gpus_in(job.needs) for job in waiting),
        "running": sum(count for (_, waits), count in counts.items() if not waits),
        "oldest_s": oldest and (timezone.now() - oldest).total_seconds(),
        "next_of_mine": next(iter(_rows(actor, lists["mine"][:1])), None),
        "page": shown,
        "rows": _rows(actor, shown),
        "spans": SPANS,
        "plan": plan_ahead(actor, waiting, span),
        "shares": shares[:_SHARES],
        "more_shares": len(shares[_SHARES:]),
        "queues": [(queue, counts[queue.pk, True], counts[queue.pk, False]) for queue in visible_queues(actor)],
        "maintenance": visible_maintenance(actor).filter(not_over(timezone.now())).order_by("starts_at")[:_WINDOWS],
    }
    return render(request, "sharing/queue.html", context)


def _in_order() -> list[Waiting]:
    """The whole pool's, the likeliest to start first."""
    soonest = Coalesce("forecast__start_likely", "start_by").asc(nulls_last=True)
    rows = Job.objects.filter(state=State.QUEUED).order_by(soonest, "-queue__priority", "id")
    own = "id", "project", "owner", "needs", "time_limit_s", "submitted_at", "start_by"
    forecast = "forecast__made_at", "forecast__start_likely", "forecast__finish_likely"
    return list(map(Waiting._make, rows.values_list(*own, *forecast)))


def _rows(actor: Actor, listed: Sequence[tuple[int, Waiting]]) -> list[dict[str, Any]]:
    """Of another project's job, a row has only its size and its times."""
    jobs = with_forecasts(visible_jobs(actor)).filter(pk__in=[job.id for _, job in listed])
    known = {row.job.pk: row for row in job_rows(actor, jobs)}
    now = timezone.now()
    return [
        {"place": place, "job": row.job, "preemptions": row.preemptions, "forecast": current_forecast(row.job)}
        if (row := known.get(job.id))
        else {"place": place, "gpus": gpus_in(job.needs), "since": job.submitted_at, "start": job.likely_start(now)}
        for place, job in listed
    ]


def _job_counts() -> Counter[tuple[int, bool]]:
    """By queue and by whether they wait. These cover the whole pool, so they are counts and nothing more."""
    counts: Counter[tuple[int, bool]] = Counter()
    jobs = Job.objects.filter(state__in=UNENDED)
    for queue_id, state, count in jobs.values_list("queue", "state").annotate(Count("id")):
        counts[queue_id, state == State.QUEUED] += count
    return counts


def _shares(standings: Sequence[Standing], stock: Sequence[Stock]) -> list[dict[str, Any]]:
    """Teams, and projects that have none, on one scale. A team is guaranteed at least what its projects are."""
    of_projects: dict[str | None, list[tuple[float, float]]] = defaultdict(list)
    for it in standings:
        if it.team and it.project:
            of_projects[it.team].append(guaranteed_gpus(it, stock))
    rows = []
    for it in standings:
        if not (it.team and it.project):
            (guarantee, own), parts, used = guaranteed_gpus(it, stock), of_projects[it.team], it.holdings[0].used
            guarantee, own = max(guarantee, sum(part[0] for part in parts)), max(own, sum(part[1] for part in parts))
            rows.append((it, used, guarantee, used - own if guarantee else 0))
    most_gpus = max((max(used, guarantee + borrowed) for _, used, guarantee, borrowed in rows), default=0) or 1
    most_share = 1.1 * max((max(it.recent_share, it.entitled_share) for it, *_ in rows), default=0) or 1
    return [
        {
            "standing": it,
            "used": used,
            "guarantee": guarantee,
            "borrowed": round(borrowed, 3),
            "is_over": it.recent_share > it.entitled_share,
            "widths": {
                "own": percent((used - borrowed) / most_gpus),
                "guarantee": percent(guarantee / most_gpus),
                "borrowed": percent(borrowed / most_gpus),
                "recent": percent(it.recent_share / most_share),
                "entitled": percent(it.entitled_share / most_share),
            },
        }
        for it, used, guarantee, borrowed in sorted(rows, key=lambda row: (-row[1], -row[2]))
    ]
