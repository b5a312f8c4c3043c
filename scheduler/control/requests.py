"""Tasks and attempts as the scheduling core sees them. A request's id is its task's."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from projects.sql.digests import digest_of_rows
from projects.sql.reads import prepared
from projects.sql.running import run
from scheduler.control.known_rows import KnownRows
from scheduler.core.types import ENDLESS_S, Placement, Request, Running
from scheduler.isolation.queries import limited_projects
from scheduler.jobs.models import Attempt, Claim, Member, Task
from scheduler.jobs.needs import shape_of
from scheduler.jobs.states import ON_NODES, State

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
_RUN_FIELDS = (
    *("started_at", "ended_at", "reason", "checkpoint_at", "job__is_service", "task"),
    *(name if name.startswith("job") else f"task__{name}" for name in _JOB_FIELDS),
)


class Waiting(NamedTuple):
    job_id: int
    request: Request
    project_id: int
    is_new: bool  # its job has never started, and so holds nothing of a budget yet
    costed: Request | None  # with a new job's ceiling as its cost
    until: datetime | None


class Run(NamedTuple):
    attempt_id: int
    job_id: int
    running: Running
    ended_at: datetime | None
    reason: str
    is_replica: bool = False


def _waiting_tasks(now: datetime) -> QuerySet[Task]:
    # The job's state changes nothing, but lets the database keep away from the jobs that have ended.
    live = Task.objects.filter(job__held=False, job__state__in=(State.QUEUED, *ON_NODES))
    return live.filter(Q(not_before=None) | Q(not_before__lte=now), state=State.QUEUED)


_OF_WAITING = "job__project", "job__state", "job__started_at", "job__ceiling"
_waiting: KnownRows[Waiting] = KnownRows(
    _waiting_tasks,
    fields=("checkpoint_storage__name", *_OF_WAITING, *_JOB_FIELDS),
    watched=("checkpoint_storage", "revision", "until", *_OF_WAITING, "job__time_limit_s", "job__submitted_at"),
)
# Its members and claims never change, and an extension of its job moves its deadline.
_live: KnownRows[Run] = KnownRows(
    lambda: Attempt.objects.filter(ended_at=None), fields=_RUN_FIELDS, watched=("reason", "checkpoint_at", "deadline")
)
# All else that requests are made of is settled at submission, but for these.
_NAMES = f"""
SELECT (SELECT {digest_of_rows("id, slug")} FROM projects_project),
  (SELECT {digest_of_rows("id, username")} FROM projects_user),
  (SELECT {digest_of_rows("id, name")} FROM projects_storage),
  (SELECT {digest_of_rows("id, priority, service_priority")} FROM scheduler_queue),
  (SELECT {digest_of_rows("id, time_limit_s, open_ended, preemptible, queue_id")} FROM scheduler_job
    WHERE is_service AND ended_at IS NULL)
"""


def waiting_tasks() -> QuerySet[Task]:
    return _waiting_tasks(timezone.now())


def some_task_waits() -> bool:
    return bool(_one_waiting(timezone.now()))


def load_waiting(models: frozenset[str]) -> list[Waiting]:
    now, limited = timezone.now(), frozenset(_limited_slugs())

    def waiting(row: Any) -> Waiting:
        task_id, storage, project_id, state, started_at, ceiling, job_id, *job = row
        request = _filtered(limited, _near(storage, _request(models, now, task_id, job_id, *job)))
        is_new = state == State.QUEUED and started_at is None
        costed = replace(request, cost=ceiling) if is_new and ceiling is not None else None
        return Waiting(job_id, request, project_id, is_new, costed, until=job[-1])

    found = _waiting.read(lambda rows: list(map(waiting, rows)), lambda: (limited, _setting(models)), now)
    return [_shortened(it, it.until, now) if it.until else it for it in found]


def load_live_runs(models: frozenset[str]) -> list[Run]:
    return _live.read(partial(_runs, models), partial(_setting, models))


def _setting(models: frozenset[str]) -> Hashable:
    return models, settings.GPUYARD_GRACE_S, run(_NAMES)[0]


def load_requests(tasks: QuerySet[Task], models: frozenset[str]) -> list[Request]:
    """In whatever state they are."""
    now = timezone.now()
    return [_request(models, now, *row) for row in tasks.order_by("id").values_list("id", *_JOB_FIELDS)]


def load_runs(attempts: QuerySet[Attempt], models: frozenset[str]) -> list[Run]:
    """The attempts are chosen once, so that one that ends meanwhile is still read whole."""
    return _runs(models, list(attempts.values_list("id", *_RUN_FIELDS)))


def load_ended_runs(attempt_ids: list[int], models: frozenset[str]) -> list[Run]:
    """In the order of their ends."""
    return _runs(models, _ended(attempt_ids)) if attempt_ids else []


def _runs(models: frozenset[str], rows: list[Any]) -> list[Run]:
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


def _shortened(waiting: Waiting, until: datetime, now: datetime) -> Waiting:
    """A replica that must end by some time has less left in each pass."""
    limit_s = _seconds_to(until, now) + settings.GPUYARD_GRACE_S
    costed = waiting.costed and replace(waiting.costed, limit_s=limit_s)
    return waiting._replace(request=replace(waiting.request, limit_s=limit_s), costed=costed)


def _seconds_to(until: datetime, since: datetime) -> int:
    return max(math.ceil((until - since).total_seconds()), 1)


def _near(storage: str | None, request: Request) -> Request:
    """A task that has left a checkpoint needs nodes that reach it."""
    if storage is None:
        return request
    return replace(request, shape=replace(request.shape, storages=request.shape.storages | {storage}))


def _filtered(limited: frozenset[str], request: Request) -> Request:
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
        limit_s = _seconds_to(until, since)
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
    for member_id, uuid, milli in _claims_in(attempt_ids):
        gpus[member_id].append(uuid)
        milli_per_gpu[member_id] = milli
    placements: dict[int, list[Placement]] = defaultdict(list)
    for member_id, attempt_id, node, *host in _members_in(attempt_ids):
        placements[attempt_id].append(Placement(node, tuple(gpus[member_id]), milli_per_gpu.get(member_id, 0), *host))
    return placements


@prepared
def _one_waiting(now: datetime) -> QuerySet[Task, Any]:
    return _waiting_tasks(now).order_by("id").values_list("id")[:1]


@prepared
def _limited_slugs() -> QuerySet[Any, str]:
    return limited_projects().values_list("slug", flat=True)


@prepared
def _ended(attempt_ids: list[int]) -> QuerySet[Attempt, Any]:
    return Attempt.objects.filter(pk__in=attempt_ids).order_by("ended_at").values_list("id", *_RUN_FIELDS)


@prepared
def _claims_in(attempt_ids: list[int]) -> QuerySet[Claim, Any]:
    return Claim.objects.filter(member__attempt__in=attempt_ids).values_list("member", "device__uuid", "milli")


@prepared
def _members_in(attempt_ids: list[int]) -> QuerySet[Member, Any]:
    members = Member.objects.filter(attempt__in=attempt_ids)
    return members.values_list("id", "attempt", "node__name", "cpu_milli", "memory_mib")
