"""What people change about a running service."""

from typing import Any

from django.db import transaction

from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, quoted, suggest
from scheduler import nudges
from scheduler.errors import AlreadyEnded
from scheduler.jobs.models import Job
from scheduler.jobs.moves import add_event, lock_jobs
from scheduler.jobs.services import Submission, require_control
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.states import Reason, State
from scheduler.jobs.uploads import hold_upload
from scheduler.serving.models import Revision, Service
from scheduler.serving.queries import require_service, rollback_target
from scheduler.serving.replicas import add_revision

# These change how replicas are kept, and not what they run, so they need no new revision.
SCALING_KEYS = ("replicas", "target_load", "scale_up_after", "scale_down_after", "drain", "max_unavailable")
_FIXED_KEYS = ("time_limit", "queue", "preemptible", "max_cost", "after", "after_failure", "after_any")


@transaction.atomic
def update_service(*, actor: Actor, job: Job, submission: Submission) -> None:
    """With no upload it keeps its folder. The same file again restarts its replicas, as after a secret's change."""
    service = _locked(actor, job)
    job, spec = service.job, submission.spec.standard()
    require_same_service(job, submission)
    spec = {key: value for key, value in spec.items() if key not in _FIXED_KEYS}
    spec |= {key: job.spec[key] for key in _FIXED_KEYS if key in job.spec}

    if submission.upload:
        hold_upload(submission.upload)
    upload = submission.upload or job.upload
    only_scaled = _scaling(spec) != _scaling(job.spec) and _program(spec) == _program(job.spec) and upload == job.upload
    job.spec, job.name = spec, submission.spec.name or job.name
    if only_scaled:
        _rescale(actor, service)
        return
    job.needs, job.image, job.upload = submission.needs, submission.spec.image or job.project.image, upload
    revision = add_revision(job, actor.name)
    _move_to(service, revision, f"{actor.name} began an update to {revision}.")
    record(actor, "service.updated", target=job, project=job.project, revision=revision.number)


@transaction.atomic
def scale_service(*, actor: Actor, job: Job, changes: Any) -> None:
    """`changes` has keys of the job file's `service` section. A null one goes back to its default."""
    service = _locked(actor, job)
    if not isinstance(changes, dict) or not changes:
        raise Invalid('Say what to change, such as {"replicas": "2-4"}.')
    for key in changes:
        if key not in SCALING_KEYS:
            raise Invalid(f"The key {quoted(key)} cannot be set here. {suggest(key, SCALING_KEYS)}")
    spec = service.job.spec
    service.job.spec = parse_spec(spec | {"service": spec.get("service", {}) | changes}).standard()
    _rescale(actor, service)


@transaction.atomic
def roll_back_service(*, actor: Actor, job: Job, number: int | None = None) -> None:
    """By default, to the last other revision that served. Replicas that still run it are left alone."""
    service = _locked(actor, job)
    job = service.job
    revision = rollback_target(service) if number is None else job.revisions.filter(number=number).first()
    if revision is None:
        fault = "No other revision has served" if number is None else f"There is no revision {number}"
        kept = ", ".join(str(each) for each in job.revisions.values_list("number", flat=True)[:20])
        raise Invalid(f"{fault}. The service has: {kept}.", field="revision")
    if revision == service.revision and not revision.halted:
        raise Invalid(f"The service already runs {revision}, or is moving to it.", field="revision")
    revision.halted, revision.failures, revision.failed_at = False, 0, None
    revision.save(update_fields=["halted", "failures", "failed_at"])
    program = _program(revision.spec)
    section = program.pop("service") | _scaling(job.spec)
    job.spec = program | {key: job.spec[key] for key in ("name", "project", *_FIXED_KEYS) if key in job.spec}
    job.spec |= {"service": section} if section else {}
    job.needs, job.image, job.upload = revision.needs, revision.image, revision.upload
    _move_to(service, revision, f"{actor.name} began a rollback to {revision}.")
    record(actor, "service.rolled_back", target=job, project=job.project, revision=revision.number)


def require_change(actor: Actor, job: Job) -> None:
    require_service(job)
    require_control(actor, job, to="change this service")
    if job.has_ended or job.state == State.STOPPING:
        raise AlreadyEnded(f"Service {job.pk} has been stopped. Submit it again.")


def require_same_service(job: Job, submission: Submission) -> None:
    spec = submission.spec.standard()
    if not submission.spec.serves:
        raise Invalid("The new job file is not a service's. Say scenario: inference.", field="scenario")
    if submission.project != job.project:
        raise Invalid(f"The service is in {job.project}, and cannot move. Submit a new one.", field="project")
    for key in _FIXED_KEYS:
        if key in spec and spec[key] != (job.queue.name if key == "queue" else job.spec.get(key)):
            raise Invalid("An update cannot change this. Leave it as it was, or submit a new service.", field=key)


def _locked(actor: Actor, job: Job) -> Service:
    job = lock_jobs([job.pk])[job.pk]
    require_change(actor, job)
    return job.service


def _program(spec: dict[str, Any]) -> dict[str, Any]:
    section = {key: value for key, value in spec.get("service", {}).items() if key not in SCALING_KEYS}
    rest = {key: value for key, value in spec.items() if key not in ("name", "project", *_FIXED_KEYS)}
    return rest | {"service": section}


def _scaling(spec: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in spec.get("service", {}).items() if key in SCALING_KEYS}


def _rescale(actor: Actor, service: Service) -> None:
    job = service.job
    _save(service)
    values = _scaling(job.spec)
    said = ", ".join(f"{key}: {value}" for key, value in ({"replicas": 1} | values).items())
    add_event(job, Reason.SCALED, f"{actor.name} set {said}.")
    record(actor, "service.scaled", target=job, project=job.project, values=values)


def _move_to(service: Service, revision: Revision, message: str) -> None:
    service.revision = revision
    _save(service)
    add_event(service.job, Reason.UPDATING, message)


def _save(service: Service) -> None:
    least, most = parse_spec(service.job.spec).service_or_default.replicas
    service.wanted, service.pressure, service.pressure_since = min(max(service.wanted, least), most), None, None
    service.save()
    service.job.save(update_fields=["name", "spec", "needs", "image", "upload"])
    nudges.ask_for_tick()
