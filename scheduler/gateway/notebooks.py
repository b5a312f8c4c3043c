"""Warns of a notebook that nobody uses, and then stops it."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.notices.services import notify
from scheduler.errors import CannotEnter
from scheduler.gateway import jupyter
from scheduler.gateway.access import require_entry
from scheduler.gateway.doors import Doorway
from scheduler.gateway.models import Endpoint
from scheduler.gateway.queries import is_notebook, live_endpoints, wanted_endpoints
from scheduler.jobs.models import Job
from scheduler.jobs.moves import add_event, lock_jobs
from scheduler.jobs.states import Reason
from scheduler.jobs.stopping import stop_attempt
from scheduler.jobs.units import format_duration, parse_duration_s

_LONGEST_WARNING_S = 600
_WORKING_CPUS = 0.5  # A silent program in a terminal shows in nothing else.


def idle_timeout_s(job: Job) -> float:
    asked = job.spec.get("idle_timeout")
    return parse_duration_s(asked) if asked else settings.GPUYARD_NOTEBOOK_IDLE_S


def stops_at(endpoint: Endpoint, job: Job) -> datetime | None:
    """Unless it is used. A warning that came late is still given its full time."""
    if endpoint.active_at is None:
        return None
    due = endpoint.active_at + timedelta(seconds=idle_timeout_s(job))
    return max(due, endpoint.warned_at + _warning(job)) if endpoint.warned_at else due


def note_activity(job: Job, at: datetime | None = None) -> None:
    at = at or timezone.now()
    live_endpoints().filter(Q(active_at=None) | Q(active_at__lt=at), job=job).update(active_at=at, warned_at=None)


@transaction.atomic
def keep_notebook(*, actor: Actor, job: Job) -> None:
    require_entry(actor, job)
    if not (is_notebook(job) and _notebooks().filter(job=job).exists()):
        raise CannotEnter(f"Job {job.pk} is not a running notebook.")
    note_activity(job)
    record(actor, "notebook.kept", target=job, project=job.project)


def stop_idle_notebooks() -> None:
    endpoints = list(_notebooks().select_related("job", "member__node"))
    unused = jupyter.unused_for_s({it.job_id: Doorway.to(it.member) for it in endpoints})
    now = timezone.now()
    for endpoint in endpoints:
        if endpoint.job_id not in unused:
            continue  # Unknown is not idle. Its time limit still holds.
        if endpoint.active_at is None or _is_working(endpoint):
            note_activity(endpoint.job, now)
        # Ages are in whole seconds, so the same old activity must not pass for a newer one.
        elif unused[endpoint.job_id] < max(1, (now - endpoint.active_at).total_seconds() - 2):
            note_activity(endpoint.job, now - timedelta(seconds=unused[endpoint.job_id]))
        elif (due := stops_at(endpoint, endpoint.job)) and now >= due - _warning(endpoint.job):
            _warn_or_stop(endpoint.job_id, now)


@transaction.atomic
def _warn_or_stop(job_id: int, now: datetime) -> None:
    job = lock_jobs([job_id])[job_id]
    endpoint = _notebooks().filter(job=job).first()
    if endpoint is None or (due := stops_at(endpoint, job)) is None or now < due - _warning(job):
        return
    idle, link = format_duration(idle_timeout_s(job)), f"/jobs/{job.pk}/"
    if endpoint.warned_at is None:
        if Endpoint.objects.filter(pk=endpoint.pk, active_at=endpoint.active_at).update(warned_at=now):
            message = f"It is idle, and stops in {format_duration(_warning(job).total_seconds())} unless it is used."
            add_event(job, Reason.IDLE, message)
            body = f"{message} Run a cell, or choose Keep it running on its page. Its saved files are kept either way."
            notify([job.owner], f"Your notebook {job.name} is about to stop", body, link)
    elif now >= due:
        message = f"It was stopped after being idle for {idle}. Its files are kept as its outputs."
        stop_attempt(job, endpoint.member.attempt, Reason.IDLE, message)
        record(SYSTEM, "notebook.stopped_idle", target=job, project=job.project, idle=idle)
        notify([job.owner], f"Your notebook {job.name} has stopped", message, link)


def _notebooks() -> QuerySet[Endpoint]:
    return wanted_endpoints().filter(job__spec__scenario="notebook")


def _warning(job: Job) -> timedelta:
    return timedelta(seconds=min(_LONGEST_WARNING_S, round(idle_timeout_s(job) / 2)))


def _is_working(endpoint: Endpoint) -> bool:
    readings = endpoint.member.node.telemetry.get("members", ())
    return any(it["id"] == endpoint.pk and it.get("cpus", 0) >= _WORKING_CPUS for it in readings)
