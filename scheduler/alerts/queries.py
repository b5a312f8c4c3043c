from django.db.models import Q, QuerySet

from projects.access import allowed_projects, costed_projects, costed_teams, require_user
from projects.actor import Actor
from projects.errors import NotFound
from scheduler.alerts.kinds import NATURES, Kind
from scheduler.alerts.models import Alert, AlertRule


def visible_alerts(actor: Actor) -> QuerySet[Alert]:
    """Those that have fired, newest first. The pool's own are for operators."""
    fired = Alert.objects.filter(fired_at__isnull=False).select_related("project", "team").order_by("-id")
    if actor.is_operator:
        return fired
    require_user(actor)
    of_money = Q(kind=Kind.BUDGET_BURN) & (Q(project__in=costed_projects(actor)) | Q(team__in=costed_teams(actor)))
    return fired.filter(Q(project__in=allowed_projects(actor)) | of_money)


def firing_alerts(actor: Actor) -> QuerySet[Alert]:
    """The worst first."""
    return visible_alerts(actor).filter(resolved_at=None).order_by("severity", "-fired_at", "-id")


def get_alert(actor: Actor, alert_id: int) -> Alert:
    if alert := visible_alerts(actor).filter(pk=alert_id).first():
        return alert
    raise NotFound(f"There is no alert {alert_id} that you can see.")


def alert_rules() -> dict[str, AlertRule]:
    """One for each kind."""
    stored = AlertRule.objects.in_bulk()
    return {
        str(kind): stored.get(kind) or AlertRule(kind=kind, threshold=it.threshold, for_s=it.for_s, clear_s=it.clear_s)
        for kind, it in NATURES.items()
    }
