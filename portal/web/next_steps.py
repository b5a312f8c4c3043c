"""What the home page asks its reader to do, the most pressing first."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.urls import reverse
from django.utils import timezone

from portal.web import formats
from portal.web.spending import Month
from projects.access import require_user
from projects.actor import Actor
from scheduler.alerts.queries import firing_alerts
from scheduler.budgets.models import LimitRequest
from scheduler.budgets.queries import decidable_requests
from scheduler.idle.queries import flagged
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.states import State

_MOST_OF_A_KIND = 4
_WASTEFUL_SHARE, _WASTEFUL_GPU_S = 0.25, 10 * 3600


class Step(NamedTuple):
    tone: str
    symbol: str
    title: str
    advice: str
    link: str
    action: str


def next_steps(actor: Actor, budgets: Sequence[dict[str, Any]], month: Month, *, oversees: bool) -> list[Step]:
    steps = list(_alerts(actor))
    alerted = {step.link for step in steps}
    steps += [*_own_jobs(actor), *_requests(actor), *(step for step in _budgets(budgets) if step.link not in alerted)]
    if oversees:
        steps += _waste(month)
    return sorted(steps, key=lambda step: ("red", "amber", "blue").index(step.tone))


def _alerts(actor: Actor) -> Iterator[Step]:
    unanswered = firing_alerts(actor).filter(acknowledged_at=None).exclude(silenced_until__gt=timezone.now())
    alerts = list(unanswered[: _MOST_OF_A_KIND + 1])
    for alert in alerts[:_MOST_OF_A_KIND]:
        tone = "red" if alert.severity == "critical" else "amber"
        yield Step(tone, "alert-octagon", alert.title, alert.advice, alert.link or reverse("alerts"), "Look into it")
    if alerts[_MOST_OF_A_KIND:]:
        yield Step("amber", "alert-octagon", "More alerts are firing", "", reverse("alerts"), "See all")


def _own_jobs(actor: Actor) -> Iterator[Step]:
    user = require_user(actor)
    idle = {watch.job for watch in flagged(actor).filter(job__owner=user).order_by("-idle_s")[:2]}
    for job in sorted(idle, key=lambda job: job.pk):
        advice = "Cancel it if it is stuck or done, or ask for more time."
        yield Step("amber", "zzz", f"Your job {job.name} holds idle GPUs", advice, _job_url(job.pk), "Open it")
    lately = visible_jobs(actor).filter(ended_at__gt=timezone.now() - timedelta(days=1))
    for job in lately.filter(owner=user, state=State.FAILED).order_by("-ended_at")[:1]:
        yield Step("amber", "alert-triangle", f"Your job {job.name} failed", job.message, _job_url(job.pk), "See why")


def _requests(actor: Actor) -> Iterator[Step]:
    pending = decidable_requests(actor).filter(state=LimitRequest.State.OPEN).exclude(asked_by=actor.user)
    if count := pending.count():
        title = "A request waits for your answer" if count == 1 else f"{count:,} requests wait for your answer"
        yield Step("blue", "wallet", title, "They ask for more budget or quota.", reverse("limit-requests"), "Answer")


def _budgets(bars: Sequence[dict[str, Any]]) -> Iterator[Step]:
    for bar in [bar for bar in bars if bar["verdict"]][:2]:
        budget, balance = bar["budget"], bar["balance"]
        if not balance.unspent:
            tone, state = "red" if budget.hard else "amber", "is used up"
            advice = "No job starts until it is raised or renews." if budget.hard else "It is soft, so jobs go on."
        elif (bar["forecast"] or 0) > balance.amount:
            tone, state, advice = "amber", "is heading for an overrun", "See what spends it, or ask for more."
        else:
            continue
        title = f"The budget of {budget.owner_name} {state}"
        yield Step(tone, "wallet", title, advice, reverse("budget", args=[budget.pk]), "Open it")


def _waste(month: Month) -> Iterator[Step]:
    wasteful = [
        it
        for it in month.spenders
        if (it.spend.idle_share or 0) >= _WASTEFUL_SHARE and it.spend.idle_gpu_seconds >= _WASTEFUL_GPU_S
    ]
    if worst := max(wasteful, key=lambda it: it.spend.idle_cost, default=None):
        share = formats.share(worst.spend.idle_share or 0)
        title = f"{worst.kind.capitalize()} {worst.slug} left {share} of its GPU time idle"
        advice = "Find the jobs that hold GPUs without using them, and ask their owners to request less."
        yield Step("blue", "bulb", title, advice, f"{reverse('costs')}?{worst.kind}={worst.slug}", "See its costs")


def _job_url(job_id: int) -> str:
    return reverse("job", args=[job_id])
