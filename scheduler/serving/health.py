"""What agents say of replicas' health."""

from collections.abc import Mapping
from datetime import datetime

from agents.protocol import Health
from scheduler import nudges
from scheduler.gateway.models import Endpoint
from scheduler.jobs.models import Job
from scheduler.serving.models import Replica


def record_health(reports: Mapping[int, Health], now: datetime) -> None:
    """By member. The caller has checked that they are its node's."""
    member = "task__attempts__members"
    known = Replica.objects.filter(**{f"{member}__in": list(reports)}).order_by(member)
    for member_id, job_id, task_id, *stored in known.values_list(member, "task__job", "task", "healthy", "health"):
        report = reports[member_id]
        if stored == [report.passing, report.detail]:
            continue
        # This comes after a sync's other locks, and so must not wait. The agent repeats its news.
        if Job.objects.filter(pk=job_id).select_for_update(skip_locked=True, no_key=True).values_list("id").first():
            _record(Replica.objects.get(pk=task_id), report, now)
            Endpoint.objects.filter(pk=member_id).update(ready=report.passing)
            nudges.ask_for_tick()


def _record(replica: Replica, report: Health, now: datetime) -> None:
    replica.healthy, replica.health = report.passing, report.detail
    if report.passing:
        replica.ready_at, replica.unhealthy_since = replica.ready_at or now, None
    elif replica.ready_at:
        replica.unhealthy_since = replica.unhealthy_since or now
    replica.save(update_fields=["healthy", "health", "ready_at", "unhealthy_since"])
