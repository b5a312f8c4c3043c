"""Opens, fires and resolves alerts. Any number of processes may do so at once."""

import logging
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.utils import timezone

from projects import changes
from scheduler.alerts.conditions import CONDITIONS, Finding, Findings, Question
from scheduler.alerts.kinds import Kind
from scheduler.alerts.models import Alert, AlertRule
from scheduler.alerts.queries import alert_rules
from scheduler.alerts.telling import tell

log = logging.getLogger(__name__)

# These read the ledger or ask other servers, and change slowly.
SLOW = (Kind.IDLE_RISING, Kind.BUDGET_BURN, Kind.CERTIFICATE_ENDING)
QUICK = tuple(kind for kind in CONDITIONS if kind not in SLOW)
_LOCKS = 0x616C_6572
_KEPT_FOR = timedelta(days=400)
_FOLLOWED = ("name", "title", "detail", "fired_at", "clear_since", "resolved_at")


def watch(kinds: Iterable[str]) -> bool:
    """Whether all went well. A kind that fails does not keep the others from being watched."""
    rules, all_well = alert_rules(), True
    for kind in kinds:
        try:
            _watch(rules[kind])
        except Exception:
            log.exception("The alerts of the kind %s could not be checked", kind)
            all_well = False
    return all_well


def forget_old_alerts() -> None:
    Alert.objects.filter(resolved_at__lt=timezone.now() - _KEPT_FOR).delete()


@transaction.atomic
def _watch(rule: AlertRule) -> None:
    with connection.cursor() as cursor:
        # A process that freezes in here loses the lock, so that another can tell of it.
        cursor.execute(
            "SELECT pg_try_advisory_xact_lock(%s, hashtext(%s)),"
            " set_config('idle_in_transaction_session_timeout', '30s', true)",
            [_LOCKS, rule.kind],
        )
        if not cursor.fetchone()[0]:
            return
    now = timezone.now()
    alerts = {alert.subject: alert for alert in Alert.objects.filter(kind=rule.kind, resolved_at=None)}
    fired = {subject for subject, alert in alerts.items() if alert.fired_at}
    findings = CONDITIONS[rule.kind](Question(now, rule.threshold or 0, fired)) if rule.enabled else {}
    _follow(rule, alerts, findings, now)
    tell(rule.kind, now)


def _follow(rule: AlertRule, alerts: dict[str, Alert], findings: Findings, now: datetime) -> None:
    changed, passed, has_news = [], [], False
    for subject, alert in alerts.items():
        before = [getattr(alert, name) for name in _FOLLOWED]
        if finding := findings.get(subject):
            _holds(rule, alert, finding, now)
        elif not alert.fired_at:
            passed.append(alert.pk)
        elif subject in findings:
            alert.clear_since = None
        else:
            alert.clear_since = alert.clear_since or now
            if not rule.enabled or now - alert.clear_since >= timedelta(seconds=rule.clear_s):
                alert.resolved_at = now
        if before != [getattr(alert, name) for name in _FOLLOWED]:
            changed.append(alert)
            has_news |= bool(alert.fired_at)
    new = _opened(rule, {subject: it for subject, it in findings.items() if it and subject not in alerts}, now)
    Alert.objects.filter(pk__in=passed).delete()
    Alert.objects.bulk_update(changed, _FOLLOWED, batch_size=200)
    Alert.objects.bulk_create(new, batch_size=1000)
    if has_news or any(alert.fired_at for alert in new):
        changes.announce(changes.ALERTS)


def _holds(rule: AlertRule, alert: Alert, finding: Finding, now: datetime) -> None:
    alert.name, alert.title, alert.detail = finding.name[:200], finding.title[:300], finding.detail
    alert.clear_since = None
    if not alert.fired_at and now - alert.began_at >= timedelta(seconds=rule.for_s):
        alert.fired_at = now


def _opened(rule: AlertRule, findings: dict[str, Finding], now: datetime) -> list[Alert]:
    if not findings:
        return []
    silences = {it.subject: it for it in Alert.objects.filter(kind=rule.kind, silenced_until__gt=now)}
    alerts = []
    for subject, finding in findings.items():
        alert = Alert(kind=rule.kind, subject=subject, severity=rule.nature.severity, began_at=now, **asdict(finding))
        if earlier := silences.get(subject):
            alert.silenced_until, alert.silenced_by = earlier.silenced_until, earlier.silenced_by
        _holds(rule, alert, finding, now)
        alerts.append(alert)
    return alerts
