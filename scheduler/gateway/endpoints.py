"""Keeps endpoints up with what agents and the proxy tell."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from agents.protocol import Traffic
from projects.sql.reads import prepared
from scheduler.gateway.models import Endpoint
from scheduler.gateway.queries import wanted_endpoints
from scheduler.jobs.models import Member


def open_endpoint(member: Member, *, ready: bool) -> None:
    """A launch may be sent many times."""
    endpoint = Endpoint(member=member, job_id=member.attempt.job_id, ready=ready)
    Endpoint.objects.bulk_create([endpoint], ignore_conflicts=True)


def record_traffic(reports: Mapping[int, Traffic], now: datetime) -> None:
    for member_id, traffic in sorted(reports.items()):
        latest = {} if traffic.quiet_s is None else {"last_request_at": now - timedelta(seconds=traffic.quiet_s)}
        Endpoint.objects.filter(pk=member_id).update(
            reported_at=now,
            listening=traffic.listening,
            open_requests=traffic.open_requests,
            load=traffic.load,
            **latest,
        )


def offer_endpoints() -> QuerySet[Endpoint]:
    """Those to tell the proxy of. They are marked first, so that none that it may have can pass for drained."""
    # Here and below, one row at a time, which cannot deadlock with a sync that holds several.
    for member_id in _not_offered():
        Endpoint.objects.filter(pk=member_id, draining=False).update(offered_at=timezone.now())
    return wanted_endpoints().exclude(offered_at=None)


@prepared
def _not_offered() -> QuerySet[Endpoint, int]:
    return wanted_endpoints().filter(offered_at=None).values_list("pk", flat=True)


def confirm_routes(member_ids: Collection[int], *, as_of: datetime) -> None:
    """The proxy now sends requests to these members, which are all that it was offered at that time."""
    for member_id, routed in Endpoint.objects.filter(offered_at__lte=as_of).values_list("pk", "routed"):
        if member_id not in member_ids:
            Endpoint.objects.filter(pk=member_id).update(routed=False, offered_at=None, dropped_at=timezone.now())
        elif not routed:
            Endpoint.objects.filter(pk=member_id).update(routed=True)
