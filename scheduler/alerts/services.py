from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from projects import changes
from projects.access import Right, allowed_projects, managed_teams, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import Forbidden, Invalid, NotFound, Refusal, quoted, suggest, validate
from scheduler.alerts.kinds import Kind
from scheduler.alerts.models import Alert, AlertRule
from scheduler.alerts.queries import alert_rules

LONGEST_SILENCE = timedelta(days=30)


class AlreadyResolved(Refusal):
    code = "already_resolved"


def answerable_by(actor: Actor) -> Callable[[Alert], bool]:
    """Who is told of an alert may acknowledge and silence it. Asking of many alerts takes no more queries."""
    if actor.is_operator:
        return lambda alert: True
    projects = set(allowed_projects(actor, Right.MANAGE).values_list("id", flat=True))
    teams = set(managed_teams(actor).values_list("id", flat=True))
    return lambda it: (
        it.project_id in projects or it.team_id in teams or (it.kind == Kind.BUDGET_BURN and actor.keeps_books)
    )


@transaction.atomic
def acknowledge(*, actor: Actor, alerts: Sequence[Alert]) -> None:
    """Shows the others that someone has them in hand. The first to say so stays."""
    _require_right(actor, alerts)
    open_ones = Alert.objects.filter(pk__in=[alert.pk for alert in alerts], resolved_at=None)
    if len(alerts) == 1 and not open_ones.exists():
        raise AlreadyResolved(f"Alert {alerts[0].pk} is resolved, so there is nothing to acknowledge.")
    if open_ones.filter(acknowledged_at=None).update(acknowledged_at=timezone.now(), acknowledged_by=actor.name):
        _note(actor, "alert.acknowledged", alerts)


@transaction.atomic
def silence(*, actor: Actor, alerts: Sequence[Alert], for_s: int) -> None:
    """No notice or event tells of their subjects' alerts of the same kind for so long. Zero ends a silence."""
    _require_right(actor, alerts)
    if for_s > LONGEST_SILENCE.total_seconds():
        raise Invalid("A silence lasts at most 30 days. An operator can turn the rule off instead.", field="for_s")
    now = timezone.now()
    for kind in {alert.kind for alert in alerts}:
        same = Alert.objects.filter(kind=kind, subject__in=[it.subject for it in alerts if it.kind == kind])
        same.filter(Q(resolved_at=None) | Q(silenced_until__gt=now) | Q(pk__in=[it.pk for it in alerts])).update(
            silenced_until=now + timedelta(seconds=for_s) if for_s else None, silenced_by=actor.name if for_s else ""
        )
    if alerts:
        _note(actor, "alert.silenced" if for_s else "alert.unsilenced", alerts, for_s=for_s)


@transaction.atomic
def change_rule(*, actor: Actor, kind: str, **terms: Any) -> AlertRule:
    require_operator(actor)
    rules = alert_rules()
    if kind not in rules:
        raise NotFound(f"There is no kind of alert {quoted(kind)}. {suggest(kind, rules)}")
    rule = rules[kind]
    for name, value in terms.items():
        setattr(rule, name, value)
    validate(rule)
    rule.save()
    record(actor, "alertrule.changed", target=rule, values={name: str(value) for name, value in terms.items()})
    return rule


def _require_right(actor: Actor, alerts: Sequence[Alert]) -> None:
    if not all(map(answerable_by(actor), alerts)):
        raise Forbidden("Only a manager of its project or team, or an operator, can answer an alert.")


def _note(actor: Actor, action: str, alerts: Sequence[Alert], **details: Any) -> None:
    """One record for each project, as that decides who reads it."""
    for project in {alert.project for alert in alerts}:
        own = [alert for alert in alerts if alert.project == project]
        record(actor, action, target=own[0], project=project, title=own[0].title, alerts=len(own), **details)
    changes.announce(changes.ALERTS)
