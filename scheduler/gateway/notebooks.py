"""When a notebook counts as idle."""

from django.utils import timezone

from scheduler.gateway.queries import live_endpoints
from scheduler.jobs.models import Job


def note_activity(job: Job) -> None:
    live_endpoints().filter(job=job).update(active_at=timezone.now(), warned_at=None)
