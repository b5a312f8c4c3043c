"""Tasks and attempts as the scheduling core sees them. A request's id is its task's."""

import math
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from scheduler.core.types import ENDLESS_S, Placement, Request, Running
from scheduler.isolation.queries import limited_projects
from scheduler.jobs.models import Attempt, Claim, Member, Task
from scheduler.jobs.needs import shape_of
from scheduler.jobs.states import State

_JOB_FIELDS = (
    "job",
    "job__project__slug",
    "job__owner__username",
    "job__needs",
    "revision__needs",
    "job__submitted_at",
    "job__time_limit_s",
    "job__queue__priority",
    "job__preemptible",
    "job__task_count",
    "job__max_parallel",
    "job__open_ended",
    "job__queue__service_priority",
    "until",
)


class Run(NamedTuple):
    attempt_id: int
    job_id: int
    running: Running
    ended_at: datetime | None
    reason: str
    is_replica: bool = False


def waiting_tasks() -> QuerySet[Task]:
    return Task.objects.filter(state=State.QUEUED, job__held=False).exclude(not_before__gt=timezone.now())


def load_waiting(models: frozenset[str]) -> list[tuple[int, Request]]:
    """Each with its job's id."""
    rows = waiting_tasks().order_by("id").values_list("checkpoint_storage__name", "id", *_JOB_FIELDS)
    now = timezone.now()
    limited = set(limited_projects().values_list("slug", flat=True))
    return [(row[1], _filtered(limited, _near(storage, _request(models, now, *row)))) for storage, *row in rows]


def load_requests(tasks: QuerySet[Task], models: frozenset[str]) -> list[Request]:
    """In whatever state they are."""
    now = timezone.now()
    return [_request(models, now, *row) for row in tasks.order_by("id").values_list("id", *_JOB_FIELDS)]


def load_runs(attempts: QuerySet[Attempt], models: frozenset[str]) -> list[Run]:
    """The attempts are chosen once, so that one that ends meanwhile is still read whole."""
    own = "id", "started_at", "ended_at", "reason", "checkpoint_at", "job__is_service", "task"
    rows = list(
        attempts.values_list(*own, *(name if name.startswith("job") else f"task__{name}" for name in _JOB_FIELDS))
    )
    placements = _placements([row[0] for row in rows]) if rows else {}
    return [
        Run(
            attempt_id,
            task[1],
            Running(
                _request(models, started_at, *task),
                tuple(placements[attempt_id]),
                started_at.timestamp(),
                stopping=bool(reason),
                checkpoint_s=checkpoint_at and checkpoint_at.timestamp(),
            ),
            ended_at,
            reason,
            is_replica,
        )
        for attempt_id, started_at, ended_at, reason, checkpoint_at, is_replica, *task in rows
    ]


def _near(storage: str | None, request: Request) -> Request:
    """A task that has left a checkpoint needs nodes that reach it."""
    if storage is None:
        return request
    return replace(request, shape=replace(request.shape, storages=request.shape.storages | {storage}))


def _filtered(limited: set[str], request: Request) -> Request:
    return replace(request, shape=replace(request.shape, needs_filter=True)) if request.project in limited else request


def _request(
    models: frozenset[str],
    since: datetime,
    task_id: int,
    job_id: int,
    project: str,
    user: str,
    needs: str,
    replica_needs: str | None,
    submitted_at: datetime,
    limit_s: int,
    priority: int,
    preemptible: bool,
    task_count: int,
    max_parallel: int | None,
    open_ended: bool,
    service_priority: int,
    until: datetime | None,
) -> Request:
    if until:
        limit_s = max(math.ceil((until - since).total_seconds()), 1)
    elif open_ended:
        limit_s = ENDLESS_S
    return Request(
        id=task_id,
        project=project,
        user=user,
        shape=shape_of(replica_needs or needs, models),
        submitted_s=submitted_at.timestamp(),
        limit_s=limit_s + settings.GPUYARD_GRACE_S,
        priority=priority + service_priority if replica_needs else priority,
        preemptible=preemptible,
        group=str(job_id) if task_count > 1 or replica_needs else "",
        group_limit=max_parallel if task_count > 1 else None,
    )


def _placements(attempt_ids: list[int]) -> dict[int, list[Placement]]:
    gpus: dict[int, list[str]] = defaultdict(list)
    milli_per_gpu: dict[int, int] = {}
    claims = Claim.objects.filter(member__attempt__in=attempt_ids)
    for member_id, uuid, milli in claims.values_list("member", "device__uuid", "milli"):
        gpus[member_id].append(uuid)
        milli_per_gpu[member_id] = milli
    placements: dict[int, list[Placement]] = defaultdict(list)
    members = Member.objects.filter(attempt__in=attempt_ids)
    for member_id, attempt_id, node, *host in members.values_list(
        "id", "attempt", "node__name", "cpu_milli", "memory_mib"
    ):
        placements[attempt_id].append(Placement(node, tuple(gpus[member_id]), milli_per_gpu.get(member_id, 0), *host))
    return placements
