"""A plan is a proposal. It is checked again as it is written, in short batches, each gang whole or not at all."""

import logging
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import groupby

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents import journal
from projects.actor import SYSTEM
from projects.audit import record, signed_record
from projects.models import AuditRecord
from projects.sql.reads import prepared
from projects.sql.writes import insert
from scheduler import nudges
from scheduler.control.checkpoints import Storages
from scheduler.control.funding import Holds
from scheduler.control.gangs import free_host_port
from scheduler.core.types import Cause, Eviction, Start
from scheduler.inventory.models import USABLE, Device, Node, takes_jobs
from scheduler.jobs.models import Attempt, Claim, Job, Member, Task
from scheduler.jobs.moves import lock_jobs, move_task
from scheduler.jobs.resources import placed_on, things_used
from scheduler.jobs.states import Reason, State
from scheduler.jobs.stopping import stop_attempt
from scheduler.serving.replicas import end_of

log = logging.getLogger(__name__)

_STARTS_PER_BATCH = 100
_PREEMPTED: dict[Cause, str] = {
    "priority": "It was preempted for a job of a higher priority.",
    "reclaim": "It was preempted, because the owner of the quota that it borrowed needs it back.",
    "booking": "It was preempted, because the project that reserved its GPUs needs them.",
}


def apply_starts(starts: Sequence[Start], job_of: Mapping[int, int]) -> None:
    for first in range(0, len(starts), _STARTS_PER_BATCH):
        batch = starts[first : first + _STARTS_PER_BATCH]
        try:
            _start(batch, job_of)
        except IntegrityError as refusal:
            log.warning("The database refused a start: %s", refusal)
            if len(batch) > 1:  # One bad start must not hold back the others.
                for start in batch:
                    apply_starts([start], job_of)


def apply_evictions(evictions: Sequence[Eviction], job_of: Mapping[int, int]) -> None:
    """The victims of one job stop together, and only if it still waits."""
    for beneficiary, its_evictions in groupby(evictions, lambda eviction: eviction.beneficiary):
        _evict(beneficiary, {eviction.victim: eviction.cause for eviction in its_evictions}, job_of)


@transaction.atomic
def _evict(beneficiary: int, causes: Mapping[int, Cause], job_of: Mapping[int, int]) -> None:
    jobs = lock_jobs({job_of[task_id] for task_id in (beneficiary, *causes)})
    if not Task.objects.filter(pk=beneficiary, state=State.QUEUED).exists():
        return
    for attempt in Attempt.objects.filter(task__in=causes, ended_at=None, reason="").select_related("task"):
        job, cause = jobs[attempt.job_id], causes[attempt.task_id]
        stop_attempt(job, attempt, Reason.PREEMPTED, _PREEMPTED[cause])
        record(SYSTEM, "job.preempted", target=job, project=job.project, cause=cause)


@transaction.atomic
def _start(batch: Sequence[Start], job_of: Mapping[int, int]) -> None:
    jobs = lock_jobs({job_of[start.id] for start in batch})
    tasks = {task.pk: task for task in _queued([start.id for start in batch])}
    wanted = [placement for start in batch for placement in start.placements]
    nodes = {node.name: node for node in _open_nodes(list({placement.node for placement in wanted}))}
    devices = _usable_devices(list({uuid for placement in wanted for uuid in placement.gpus}))
    device_ids = {(node, uuid): device_id for node, uuid, device_id in devices}

    holds = Holds(jobs.values())
    storages = Storages()
    gangs = {job_of[start.id] for start in batch if len(start.placements) > 1}
    on_host_network = set(_on_host_network(list(gangs)) if gangs else ())

    now = timezone.now()
    attempts: list[Attempt] = []
    members: list[Member] = []
    claims: list[Claim] = []
    records: list[AuditRecord] = []
    for start in batch:
        still_there = all(
            placement.node in nodes and all((placement.node, uuid) in device_ids for uuid in placement.gpus)
            for placement in start.placements
        )
        if start.id not in tasks or not still_there or not holds.take(jobs[job_of[start.id]]):
            nudges.ask_for_tick()
            continue
        task = tasks[start.id]
        job = jobs[task.job_id]
        task.attempt_count += 1
        if job.is_service:
            job.started_at = job.started_at or now  # To the instant, as its replicas share one deadline.
        deadline = task.until or (end_of(job) if job.is_service else None) or now + timedelta(seconds=job.time_limit_s)
        attempts.append(Attempt(job=job, task=task, number=task.attempt_count, started_at=now, deadline=deadline))
        attempts[-1].cluster = nodes[start.placements[0].node].agent.cluster.name
        if not job.simulated:
            attempts[-1].storage_id = storages.choose(task, [nodes[placement.node] for placement in start.placements])
        if job.pk in on_host_network:
            attempts[-1].host_port = free_host_port(attempts)
        for rank, placement in enumerate(start.placements):
            node = nodes[placement.node]
            member = Member(attempt=attempts[-1], rank=rank, node=node, metered_until=now)
            member.cpu_milli, member.memory_mib = placement.cpu_milli, placement.memory_mib
            members.append(member)
            claims += [
                Claim(
                    member=member, device_id=device_ids[node.name, uuid], milli=placement.milli_per_gpu, claimed_at=now
                )
                for uuid in placement.gpus
            ]
            nudges.ask_to_sync(node.agent_id, node.name)
        where = start.placements[0].node if len(start.placements) == 1 else f"{len(start.placements)} nodes"
        with journal.about(node=",".join(placement.node for placement in start.placements)):
            move_task(job, task, to=State.STARTING, reason=Reason.PLACED, message=f"Placed on {where}.")
        used = (
            {"attempt": task.attempt_count, "task": task.index} | placed_on(start.placements) | things_used(job, task)
        )
        records.append(signed_record(SYSTEM, "job.placed", job, job.project_id, used))
    insert(*attempts)
    insert(*members)
    insert(*claims)
    insert(*records)


@prepared
def _queued(task_ids: list[int]) -> QuerySet[Task]:
    return Task.objects.filter(pk__in=task_ids, state=State.QUEUED)


@prepared
def _open_nodes(names: list[str]) -> QuerySet[Node]:
    nodes = Node.objects.filter(takes_jobs(), name__in=names).order_by()
    return nodes.select_related("agent__cluster").only("name", "agent__cluster__name")


@prepared
def _usable_devices(uuids: list[str]) -> QuerySet[Device, tuple[str, str, int]]:
    return Device.objects.filter(USABLE, uuid__in=uuids).order_by().values_list("node__name", "uuid", "id")


@prepared
def _on_host_network(job_ids: list[int]) -> QuerySet[Job, int]:
    return Job.objects.filter(pk__in=job_ids, project__host_network=True, simulated=False).values_list("id", flat=True)
