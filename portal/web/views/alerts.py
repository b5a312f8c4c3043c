from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.web import formats
from portal.web.forms.watching import AlertRuleForm, SilenceForm
from portal.web.pages import page, paginate, refusals_on
from projects import changes
from projects.access import require_operator
from projects.actor import Actor
from projects.errors import Invalid
from scheduler.alerts import services
from scheduler.alerts.kinds import Kind
from scheduler.alerts.models import Alert
from scheduler.alerts.queries import alert_rules, firing_alerts, get_alert, visible_alerts

_LISTED = 8
_SILENCES = [(3600, "1 hour"), (8 * 3600, "8 hours"), (86_400, "1 day"), (7 * 86_400, "1 week")]
_LIVE = {"live": [changes.ALERTS], "silences": _SILENCES}


@dataclass(frozen=True, slots=True)
class Group:
    """The firing alerts of one kind, which share their advice."""

    first: Alert
    count: int
    listed: list[tuple[Alert, bool]]  # each with whether the reader may answer it
    may_answer: bool
    all_acknowledged: bool


@page("GET")
def firing(request: HttpRequest, actor: Actor) -> HttpResponse:
    may_answer, groups = services.answerable_by(actor), []
    for _, same in groupby(firing_alerts(actor).order_by("severity", "kind", "-id"), attrgetter("kind")):
        alerts = sorted(same, key=lambda alert: bool(alert.acknowledged_at or alert.is_silenced))
        listed = [(alert, may_answer(alert)) for alert in alerts[:_LISTED]]
        handled = all(alert.acknowledged_at for alert in alerts)
        groups.append(Group(alerts[0], len(alerts), listed, all(map(may_answer, alerts)), handled))
    return render(request, "alerts/firing.html", {"groups": groups} | _LIVE)


@page("GET")
def history(request: HttpRequest, actor: Actor) -> HttpResponse:
    alerts, kind = visible_alerts(actor), request.GET.get("kind")
    shown = paginate(request, alerts.filter(kind=kind) if kind in Kind.values else alerts)
    return render(request, "alerts/history.html", {"page": shown, "kinds": Kind.choices, "kind": kind} | _LIVE)


@page("GET")
def alert_page(request: HttpRequest, actor: Actor, alert_id: int) -> HttpResponse:
    alert = get_alert(actor, alert_id)
    others = visible_alerts(actor).filter(kind=alert.kind, subject=alert.subject).exclude(pk=alert.pk)[:10]
    context = {"alert": alert, "others": others, "may_answer": services.answerable_by(actor)(alert)}
    return render(request, "alerts/alert.html", context | _LIVE)


@page("POST")
def answer(request: HttpRequest, actor: Actor, alert_id: int) -> HttpResponse:
    """With `all`, also for the others of its kind that fire."""
    alert = get_alert(actor, alert_id)
    alerts = list(firing_alerts(actor).filter(kind=alert.kind)) if "all" in request.POST else [alert]
    subject = "The alert is" if len(alerts) == 1 else f"{len(alerts):,} alerts are"
    if "for_s" not in request.POST:
        services.acknowledge(actor=actor, alerts=alerts)
        messages.success(request, f"{subject} acknowledged.")
    elif (form := SilenceForm(request.POST)).is_valid():
        services.silence(actor=actor, alerts=alerts, for_s=(for_s := form.cleaned_data["for_s"]))
        messages.success(request, f"{subject} {f'silenced for {formats.duration(for_s)}' if for_s else 'heard again'}.")
    else:
        raise Invalid("Give the length of the silence in seconds.")
    return redirect("alert", alert.pk) if "alone" in request.POST else redirect("alerts")


@page("GET", "POST")
def rules(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        require_operator(actor)
    rows = []
    for kind, rule in alert_rules().items():
        form = AlertRuleForm(request.POST if request.POST.get("kind") == kind else None, rule)
        if form.is_valid():
            with refusals_on(form):
                services.change_rule(actor=actor, kind=kind, **form.cleaned_data)
                messages.success(request, f"The rule “{rule.get_kind_display()}” is saved.")
                return redirect("alert-rules")
        rows.append((rule, form))
    return render(request, "alerts/rules.html", {"rows": rows}, status=400 if request.method == "POST" else 200)
