"""The tick's care of services: it carries out what `steering` and `scaling` decide."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from django.db import transaction
from django.db.models import QuerySet

from projects.actor import SYSTEM
from projects.audit import record
from projects.events import publish
from projects.notices.services import notify
from projects.sql.reads import prepared
from scheduler.gateway.models import Endpoint
from scheduler.jobs.models import Job
from scheduler.jobs.moves import add_event, lock_jobs, move_service, move_task
from scheduler.jobs.states import Reason, State
from scheduler.jobs.stopping import stop_attempt, stop_job
from scheduler.jobs.units import format_duration
from scheduler.serving.models import Service
from scheduler.serving.replicas import add_replicas, end_of
from scheduler.serving.scaling import Bounds, Scale, rescale
from scheduler.serving.status import status_of
from scheduler.serving.steering import MAX_FAILED_STARTS, UNHEALTHY_FOR_S, Cause, Stage, Steps, steer
from scheduler.serving.survey import LiveReplica, Survey, settings_of, survey

log = logging.getLogger(__name__)

_ROUNDS = 6
_WHY = {
    Cause.REPLACED: "A replica of another revision takes its place.",
    Cause.SCALED: "The service needs fewer replicas.",
    Cause.DRAINED: "Its node is being drained, or its time there is up.",
}


def steer_services(now: datetime) -> None:
    """Most ticks change nothing, so a service is locked and read again only once a first look has found work."""
    if not _any_service():
        return
    live = Service.objects.filter(job__is_service=True, job__ended_at=None, job__held=False)
    live = live.exclude(job__state=State.STOPPING)
    for glance in survey(live, now):
        try:
            if _next_move(glance, now) is None:
                continue
            with transaction.atomic():
                lock_jobs([glance.job.pk])
                for _ in range(_ROUNDS):
                    found = survey(live.filter(pk=glance.job.pk), now)
                    if not found or (move := _next_move(found[0], now)) is None:
                        break
                    move()
        except Exception:  # One service must not stop the scheduler.
            log.exception("Cannot steer %s", glance.job)


def _next_move(found: Survey, now: datetime) -> Callable[[], None] | None:
    job, asked = found.job, found.service.revision
    if (end := end_of(job)) and now >= end:
        message = f"It served for its time limit of {format_duration(job.time_limit_s)}."
        return partial(stop_job, job, Reason.TIME_LIMIT, message)
    if _is_rolled_out(found):
        return partial(_finish_update, found, now)
    if asked.failures >= MAX_FAILED_STARTS and found.is_updating:
        return partial(_halt_update, found)
    if asked.failures >= MAX_FAILED_STARTS and not found.stable and not found.at(Stage.STARTING, Stage.READY):
        message = f"No replica came up in {asked.failures} tries. {asked.failure}"
        return partial(stop_job, job, Reason.UNHEALTHY, message)
    if (scale := _rescaled(found, now)) != _scale_of(found.service):
        return partial(_set_scale, found, scale)
    if steps := steer(found.aim, [replica.seen for replica in found.replicas], now.timestamp()):
        return partial(_take, found, steps, now)
    if (status := status_of(found, now)) != (job.state, job.reason, job.message):
        return partial(move_service, job, *status)
    return None


def _is_rolled_out(found: Survey) -> bool:
    """Once no other revision serves, and so there is nothing to go back to without a restart."""
    if found.target == found.stable:
        return False
    serving = {replica.seen.revision for replica in found.at(Stage.READY, Stage.UNHEALTHY)}
    return serving == {found.target.number} and bool(found.at(Stage.READY))


def _finish_update(found: Survey, now: datetime) -> None:
    job, revision = found.job, found.target
    revision.rolled_out_at = now
    revision.save(update_fields=["rolled_out_at"])
    if found.stable:
        add_event(job, Reason.UPDATING, f"The update to {revision} is complete.")
        publish("service.updated", _facts(found), project=job.project_id)


def _halt_update(found: Survey) -> None:
    job, revision = found.job, found.service.revision
    revision.halted = True
    revision.save(update_fields=["halted"])
    message = f"Its replicas failed {revision.failures} times, so {found.stable} goes on serving. {revision.failure}"
    add_event(job, Reason.UPDATE_HALTED, f"The update to {revision} was halted. {message}")
    record(SYSTEM, "service.update_halted", target=job, project=job.project, revision=revision.number)
    publish("service.update_halted", _facts(found) | {"message": message}, project=job.project_id)
    notify([job.owner], f"The update of service {job.pk} was halted: {job.name}", message, f"/jobs/{job.pk}/")


def _facts(found: Survey) -> dict[str, object]:
    job = found.job
    return {"id": job.pk, "name": job.name, "project": job.project.slug, "revision": found.service.revision.number}


def _scale_of(service: Service) -> Scale:
    since = service.pressure_since
    return Scale(service.wanted, service.pressure, since.timestamp() if since else None)


def _rescaled(found: Survey, now: datetime) -> Scale:
    settings = found.settings
    bounds = Bounds(*settings.replicas, settings.target_load, settings.scale_up_after, settings.scale_down_after)
    # What a draining replica is finishing is load too, but with none ready there is no telling what callers want.
    load = found.load if found.at(Stage.READY) else None
    return rescale(_scale_of(found.service), bounds, load, now.timestamp())


def _set_scale(found: Survey, scale: Scale) -> None:
    service = found.service
    if scale.wanted != service.wanted:
        message = f"Scaled from {service.wanted} to {scale.wanted}, at {found.load or 0:.1f} requests in flight."
        add_event(found.job, Reason.SCALED, message)
    service.wanted, service.pressure = scale.wanted, scale.pressure
    service.pressure_since = None if scale.since_s is None else datetime.fromtimestamp(scale.since_s, UTC)
    service.save(update_fields=["wanted", "pressure", "pressure_since"])


def _take(found: Survey, steps: Steps, now: datetime) -> None:
    # Endpoints are locked in the order in which a sync locks them.
    for live in sorted(found.replicas, key=lambda it: it.endpoint.pk if it.endpoint else 0):
        number, replica = live.seen.number, live.task.replica
        if cause := steps.drain.get(number):
            replica.draining_since, replica.drain_reason = now, cause
            replica.save(update_fields=["draining_since", "drain_reason"])
            Endpoint.objects.filter(member__attempt=live.attempt).update(draining=True)
        elif cause := Cause(replica.drain_reason) if number in steps.drained else steps.stop.get(number):
            message = _WHY.get(cause) or _why_unhealthy(live)
            if live.attempt:
                live.attempt.task = live.task
                stop_attempt(found.job, live.attempt, cause.value, message)
            else:
                move_task(found.job, live.task, to=State.CANCELLED, reason=cause.value, message=message)
    if steps.start:
        add_replicas(found.service, found.target, steps.start)


def _why_unhealthy(live: LiveReplica) -> str:
    replica, revision = live.task.replica, live.task.revision
    assert revision is not None
    if replica.ready_at:
        return f"It failed its health checks for {UNHEALTHY_FOR_S} s. {replica.health}"
    if not replica.health:
        return f"The agent of {live.nodes[0]} reported no health check. Ask an operator to upgrade it."
    allowance = format_duration(settings_of(revision.spec).start_within)
    return f"It passed no health check within {allowance}. {replica.health} If it is slow, raise service.start_within."


@prepared
def _any_service() -> QuerySet[Job, tuple[int]]:
    return Job.objects.filter(is_service=True, ended_at=None).values_list("id")[:1]
