"""Keeps jobs that have an egress policy away from where it would not be enforced."""

from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from agents.protocol import NO_FIREWALL
from projects.sql.reads import prepared
from scheduler.isolation.queries import is_limited, limited_projects
from scheduler.jobs.models import Attempt, Member
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import Reason
from scheduler.jobs.stopping import stop_attempt

ON_HOST_NETWORK = (
    "Its project has an egress policy, which cannot be enforced on the hosts' own network. "
    "Ask an operator to lift one of the two."
)


def unguarded_members() -> QuerySet[Member]:
    no_firewall = Q(node__filters_traffic=False) | Q(node__reported_faults__contains=[{"code": NO_FIREWALL}])
    members = Member.objects.filter(
        is_limited("attempt__job__project__"), released=False, attempt__job__simulated=False
    )
    return members.filter(no_firewall | Q(attempt__host_port__isnull=False))


def stop_unguarded_attempts() -> None:
    """For those that were running when the policy came, or when their node's firewall failed."""
    if not _a_limited_project():
        return
    for attempt_id, job_id, node in _unguarded_and_not_stopping():
        with transaction.atomic():
            job = lock_jobs([job_id])[job_id]
            attempt = Attempt.objects.filter(pk=attempt_id, ended_at=None).first()
            if attempt and attempt.host_port:  # Its next attempt would be there again.
                stop_attempt(job, attempt, Reason.START_FAILED, ON_HOST_NETWORK)
            elif attempt:
                message = f"Its project has an egress policy, which the node {node} cannot enforce."
                stop_attempt(job, attempt, Reason.DRAINED, message)


@prepared
def _unguarded_and_not_stopping() -> QuerySet[Member, tuple[int, int, str]]:
    return unguarded_members().filter(attempt__reason="").values_list("attempt", "attempt__job", "node__name")


@prepared
def _a_limited_project() -> QuerySet[Any, tuple[int]]:
    return limited_projects().order_by().values_list("id")[:1]
