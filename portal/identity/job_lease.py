"""A job's token holds for a few minutes past its nodes' last report.

A job keeps the token in its environment, so it cannot be handed a new one. Each report renews this lease instead, and
costs nothing more for it.
"""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from scheduler.control import health
from scheduler.control.models import Heartbeat
from scheduler.jobs.models import Attempt

_LEASE_S = 300


def is_leased(attempt: Attempt) -> bool:
    since = timezone.now() - timedelta(seconds=max(_LEASE_S, settings.GPUYARD_NODE_LOST_AFTER_S))
    if attempt.members.filter(released=False, node__last_seen_at__gt=since).exists():
        return True
    # After our own outage no node could report, so only the time that we were listening counts.
    return not (health.is_working(health.WEB) and Heartbeat.objects.filter(name=health.WEB, since__lt=since).exists())
