"""Webhooks hear of each alert. People hear of a kind's alerts together, and no more often than every five minutes."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db.models import Q

from projects.events import publish
from projects.models import Project, Team, User
from projects.notices.audience import managers_of, operators
from projects.notices.services import notify
from scheduler.alerts.kinds import Kind
from scheduler.alerts.models import Alert

FIRED, RESOLVED = "fired", "resolved"
# The nodes of a rack are declared lost within a few seconds of each other.
_GATHERED_FOR = timedelta(seconds=15)
_REST = timedelta(minutes=5)
_GIVEN_UP_AFTER = timedelta(days=2)
_LISTED = 10
_ONE_OF_A_KIND = (Kind.SCHEDULER_STALLED, Kind.ACCOUNTING_STALLED)

Audience = Project | Team | None


def tell(kind: str, now: datetime) -> None:
    """The caller holds the kind's lock."""
    firing = Q(resolved_at=None) & (Q(told="") | Q(published=False))
    ended = Q(resolved_at__gt=now - _GIVEN_UP_AFTER) & (~Q(told=RESOLVED) | Q(published=True))
    alerts = Alert.objects.filter(firing | ended, kind=kind, fired_at__isnull=False).select_related("project", "team")
    news: dict[Audience, list[Alert]] = defaultdict(list)
    for alert in alerts.order_by("name", "id"):
        _publish(alert)
        # A budget sends its own warning of the same forecast, once for each period.
        is_quiet = alert.is_silenced or kind == Kind.BUDGET_BURN
        if alert.resolved_at and is_quiet:
            Alert.objects.filter(pk=alert.pk).update(told=RESOLVED)
        elif not is_quiet and alert.told != (RESOLVED if alert.resolved_at else FIRED):
            news[alert.project or alert.team].append(alert)
    for audience, some in news.items():
        if _is_due(kind, some, now):
            people = list(managers_of(audience) if audience else operators())
            _notify(people, [alert for alert in some if alert.resolved_at], RESOLVED, now)
            _notify(people, [alert for alert in some if not alert.resolved_at], FIRED, now)


def _publish(alert: Alert) -> None:
    """A receiver that heard of an alert also hears of its end, even if it has been silenced since."""
    if alert.published == bool(alert.resolved_at) and (alert.published or not alert.is_silenced):
        event = "alert.resolved" if alert.resolved_at else "alert.fired"
        publish(event, partial(_facts, alert), project=alert.project, team=alert.team)
        Alert.objects.filter(pk=alert.pk).update(published=not alert.resolved_at)


def _is_due(kind: str, alerts: list[Alert], now: datetime) -> bool:
    if kind in _ONE_OF_A_KIND:
        return True
    if any(now - (alert.resolved_at or alert.fired_at or now) >= _GATHERED_FOR for alert in alerts):
        same = Alert.objects.filter(kind=kind, project=alerts[0].project_id, team=alerts[0].team_id)
        return not same.filter(told_at__gt=now - _REST).exists()
    return False


def _notify(people: Iterable[User], alerts: list[Alert], news: str, now: datetime) -> None:
    if not alerts:
        return
    first = alerts[0]
    title, lines, link = first.title, [first.detail], f"/alerts/{first.pk}/"
    if len(alerts) > 1:
        title, link = f"{first.get_kind_display()}: {first.name} and {len(alerts) - 1:,} more", "/alerts/"
        lines = [f"{alert.title}. {alert.detail}" for alert in alerts[:_LISTED]]
        lines += [f"And {len(alerts) - _LISTED:,} more."] * (len(alerts) > _LISTED)
    if news == FIRED:
        notify(people, title, "\n".join([*lines, first.advice]), link)
    else:
        names = ", ".join(alert.name for alert in alerts[:_LISTED]) + ", …" * (len(alerts) > _LISTED)
        link = link if len(alerts) == 1 else "/alerts/history/"
        notify(people, f"Resolved: {title}", f"It is over for {names}.", link)
    Alert.objects.filter(pk__in=[alert.pk for alert in alerts]).update(told=news, told_at=now)


def _facts(alert: Alert) -> dict[str, Any]:
    plain = ("id", "kind", "subject", "severity", "state", "title", "detail", "advice", "fired_at", "resolved_at")
    return {name: getattr(alert, name) for name in plain} | {
        "project": alert.project and alert.project.slug,
        "team": alert.team and alert.team.slug,
        "url": f"{settings.GPUYARD_PUBLIC_URL}/alerts/{alert.pk}/",
    }
