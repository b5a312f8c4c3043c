"""Events for other systems. They are written with the change itself, so none is lost and none tells of a rollback."""

import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Q, QuerySet
from django.utils import timezone

from projects.models import Project, Team
from projects.sql.reads import prepared_and_kept
from projects.webhooks.models import Delivery, Webhook

# docs/notices.md gives each one's data.
EVENT_TYPES = (
    "job.submitted",
    "job.started",
    "job.requeued",
    "job.succeeded",
    "job.failed",
    "job.cancelled",
    "job.idle_warned",
    "job.idle_stopped",
    "service.updated",
    "service.update_halted",
    "budget.threshold_reached",
    "budget.overrun_forecast",
    "budget.exhausted",
    "budget.changed",
    "budget.requested",
    "budget.request_decided",
    "statement.closed",
    "alert.fired",
    "alert.resolved",
)
Data = Mapping[str, Any]


def publish(
    type: str, data: Data | Callable[[], Data], *, project: Project | int | None = None, team: Team | int | None = None
) -> None:
    """Call it in the transaction of the change. Data that is dear to gather may be given as a function."""
    if type not in EVENT_TYPES:
        raise ValueError(f"{type} is not in EVENT_TYPES")
    wanted = {"*", type, f"{type.partition('.')[0]}.*"}
    hooks = _hooks_over(getattr(project, "pk", project), getattr(team, "pk", team))
    if listeners := {hook_id for hook_id, events in hooks if not events or wanted.intersection(events)}:
        event_id, body = compose(type, data() if callable(data) else data)
        Delivery.objects.bulk_create(
            Delivery(webhook_id=hook_id, event_id=event_id, type=type, body=body) for hook_id in sorted(listeners)
        )


@prepared_and_kept
def _hooks_over(project_id: Any, team_id: Any) -> QuerySet[Webhook, tuple[int, Any]]:
    scope = Q(project=None, team=None) | Q(project=project_id) | Q(team__projects=project_id) | Q(team=team_id)
    return Webhook.objects.filter(scope, enabled=True).order_by().values_list("id", "events")


def compose(type: str, data: Data) -> tuple[str, str]:
    """A new event's id and body."""
    event = {"type": type, "timestamp": timezone.now(), "data": data}
    return f"msg_{uuid.uuid4().hex}", json.dumps(event, cls=DjangoJSONEncoder, separators=(",", ":"))
