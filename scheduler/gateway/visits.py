"""People going into running jobs: each is checked and written to the audit trail."""

import shlex
from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from agents.protocol import Phase
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid
from projects.models import AuditRecord
from projects.services.secrets import without_secrets
from projects.wording import first_few
from scheduler.errors import CannotEnter
from scheduler.gateway.access import require_calling, require_entry
from scheduler.gateway.doors import Doorway
from scheduler.jobs.models import Job, Member
from scheduler.jobs.queries import require_rank

# A page behind a forwarded port makes dozens of connections.
_ONE_FORWARD = timedelta(minutes=10)


@transaction.atomic
def enter_job(
    *, actor: Actor, job: Job, task: int | None, rank: int, command: Sequence[str], terminal: bool
) -> Doorway:
    member = _running_member(actor, job, task, rank)
    line = shlex.join(without_secrets(job.project, command))
    details = {"command": line[:1_000] or None, "terminal": terminal, **_place(member)}
    record(actor, "job.entered", target=job, project=job.project, **details)
    return Doorway.to(member)


def leave_job(*, actor: Actor, job: Job, exit_code: int | None, seconds: float) -> None:
    record(actor, "job.left", target=job, project=job.project, exit_code=exit_code, seconds=round(seconds))


@transaction.atomic
def forward_port(*, actor: Actor, job: Job, task: int | None, rank: int, port: int) -> Doorway:
    member = _running_member(actor, job, task, rank)
    details = {"port": port, **_place(member)}
    same = {"actor": actor.name, "address": actor.address, "action": "job.port_forwarded", "target": str(job)}
    recent = AuditRecord.objects.filter(project=job.project, at__gt=timezone.now() - _ONE_FORWARD)
    if not recent.filter(**same, details=details).exists():
        record(actor, "job.port_forwarded", target=job, project=job.project, **details)
    return Doorway.to(member)


def open_job(*, actor: Actor, job: Job) -> None:
    require_calling(actor, job)
    record(actor, "job.opened", target=job, project=job.project)


def _running_member(actor: Actor, job: Job, task: int | None, rank: int) -> Member:
    require_entry(actor, job)
    require_rank(job, rank)
    if job.simulated:
        raise CannotEnter(f"Job {job.pk} is simulated, so there is nothing to enter.")
    members = Member.objects.filter(attempt__job=job, rank=rank, released=False, phase=Phase.RUNNING, exited_at=None)
    running = {it.attempt.task.index: it for it in members.select_related("node", "attempt__task")}
    if not running:
        raise CannotEnter(f"Job {job.pk} is not running: it is {job.state}. {job.message}")
    if None in running and task:
        raise Invalid(f"Job {job.pk} has only one task.", field="task")
    if None in running or (task is None and (len(running) == 1 or job.is_service)):
        member = next(iter(running.values()))
    elif task in running:
        member = running[task]
    else:
        indexes = sorted(index for index in running if index is not None)
        listed = first_few(indexes, 20)
        raise Invalid(f"Choose one of the tasks of job {job.pk} that run now: {listed}.", field="task")
    if not member.node.door:
        raise CannotEnter(f"The agent on {member.node} is too old to let anybody in. Ask an operator to upgrade it.")
    return member


def _place(member: Member) -> dict[str, object]:
    return {"node": member.node.name, "rank": member.rank, "task": member.attempt.task.index}
