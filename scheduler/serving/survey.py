"""Services as they stand, for the tick and for those who look at them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from math import inf
from typing import Any

from django.db.models import Prefetch, Q, QuerySet

from scheduler.gateway.models import Endpoint
from scheduler.jobs.models import Attempt, Job, Member, Task
from scheduler.jobs.spec import ServiceSpec
from scheduler.jobs.states import ENDED, Reason, State
from scheduler.serving.models import Revision, Service
from scheduler.serving.replicas import end_of
from scheduler.serving.steering import MAX_FAILED_STARTS, Aim, Seen, Stage
from scheduler.sharing.models import Maintenance

_FRESH = timedelta(seconds=30)
_SLACK = timedelta(minutes=1)
_LONGEST_MOVE = timedelta(hours=6)


def settings_of(spec: dict[str, Any]) -> ServiceSpec:
    return ServiceSpec.model_validate(spec.get("service", {}))


def time_to_move(settings: ServiceSpec) -> timedelta:
    """How long before a replica must be gone its successor is asked for."""
    return min(timedelta(seconds=settings.start_within + settings.drain) + _SLACK, _LONGEST_MOVE)


@dataclass(frozen=True, slots=True)
class LiveReplica:
    task: Task
    attempt: Attempt | None
    endpoint: Endpoint | None
    nodes: list[str]
    load: float | None
    seen: Seen

    @property
    def detail(self) -> str:
        match self.seen.stage:
            case Stage.READY:
                return "It moves to another node once one has room." if self.seen.leaving else ""
            case Stage.DRAINING:
                return "It finishes its requests, and gets no more."
            case Stage.STARTING | Stage.UNHEALTHY if self.task.state == State.RUNNING:
                replica = self.task.replica
                return "It is healthy, and waits for the gateway." if replica.healthy else replica.health
        return self.task.message


@dataclass(frozen=True)
class Survey:
    service: Service
    stable: Revision | None  # the last that served alone
    replicas: list[LiveReplica]

    @property
    def job(self) -> Job:
        return self.service.job

    @cached_property
    def settings(self) -> ServiceSpec:
        return settings_of(self.job.spec)

    @property
    def target(self) -> Revision:
        """What new replicas run."""
        return self.stable if self.stable and self.service.revision.halted else self.service.revision

    @property
    def is_updating(self) -> bool:
        return self.stable is not None and self.target != self.stable

    @property
    def load(self) -> float | None:
        loads = [replica.load for replica in self.replicas if replica.load is not None]
        return sum(loads) if loads else None

    @property
    def aim(self) -> Aim:
        target = self.target
        return Aim(
            revision=target.number,
            wanted=self.service.wanted,
            drain_s=self.settings.drain,
            max_unavailable=self.settings.max_unavailable,
            failures=target.failures,
            failed_s=target.failed_at.timestamp() if target.failed_at else -inf,
            may_start=target == self.stable or target.failures < MAX_FAILED_STARTS,
        )

    def at(self, *stages: Stage) -> list[LiveReplica]:
        return [replica for replica in self.replicas if replica.seen.stage in stages]


def survey(services: QuerySet[Service], now: datetime) -> list[Survey]:
    """In a fixed number of queries, and in one where there is no service."""
    found = list(services.select_related("job", "revision").order_by("job"))
    if not found:
        return []
    job_ids = [service.job_id for service in found]
    served = Revision.objects.filter(job__in=job_ids, rolled_out_at__isnull=False).order_by("job", "-rolled_out_at")
    stable = {revision.job_id: revision for revision in served.distinct("job")}
    tasks: dict[int, list[Task]] = defaultdict(list)
    for task in _live_tasks(job_ids):
        tasks[task.job_id].append(task)
    windows: dict[int, datetime] = {}
    coming = Maintenance.objects.filter(ends_at__gt=now, nodes__isnull=False).order_by("-starts_at")
    windows.update(coming.values_list("nodes", "starts_at"))
    return [
        Survey(service, stable.get(service.pk), [_live(service.job, task, windows, now) for task in tasks[service.pk]])
        for service in found
    ]


def survey_of(job: Job, now: datetime) -> Survey:
    return survey(Service.objects.filter(job=job), now)[0]


def _live_tasks(job_ids: list[int]) -> QuerySet[Task]:
    members = Member.objects.select_related("node", "endpoint").defer("unfinished_lines", "node__telemetry")
    tasks = Task.objects.filter(~Q(state__in=ENDED), job__in=job_ids).select_related("replica", "revision")
    return tasks.prefetch_related(Prefetch("attempts__members", members)).order_by("index")


def _live(job: Job, task: Task, windows: dict[int, datetime], now: datetime) -> LiveReplica:
    assert task.revision is not None
    assert task.index is not None
    attempt = next(iter(task.attempts.all()), None)
    if attempt is None:
        seen = Seen(task.index, task.revision.number, Stage.WAITING, blocked=task.reason != Reason.SUBMITTED)
        return LiveReplica(task, None, None, [], None, seen)

    replica, members, settings = task.replica, list(attempt.members.all()), settings_of(task.revision.spec)
    nodes = [member.node for member in members]
    endpoint: Endpoint | None = getattr(members[0], "endpoint", None)
    is_fresh = endpoint and endpoint.reported_at and now - endpoint.reported_at < _FRESH
    load = endpoint.load if endpoint and is_fresh else None
    stage, since = _stage(task, endpoint)
    heard_s = nodes[0].last_seen_at.timestamp()

    soon, service_ends = now + time_to_move(settings), end_of(job)
    deadlines = [node.drain_by for node in nodes if node.draining and node.drain_by]
    if attempt.deadline < soon and not (service_ends and service_ends - attempt.deadline < _SLACK):
        deadlines.append(attempt.deadline)
    is_wanted_back = any(it.draining or windows.get(it.pk, soon) < min(soon, attempt.deadline) for it in nodes)
    seen = Seen(
        number=task.index,
        revision=task.revision.number,
        stage=stage,
        since_s=_seconds(since),
        overdue=not replica.ready_at and heard_s - _seconds(replica.running_since) > settings.start_within,
        heard_s=heard_s,
        load=load or 0,
        leaving=bool(deadlines) or is_wanted_back,
        leave_by_s=_seconds(min(deadlines, default=None)),
        drained=endpoint is None or endpoint.drained,
    )
    return LiveReplica(task, attempt, endpoint, [node.name for node in nodes], load, seen)


def _stage(task: Task, endpoint: Endpoint | None) -> tuple[Stage, datetime | None]:
    replica = task.replica
    if task.state == State.STOPPING:
        return Stage.STOPPING, None
    if replica.draining_since:
        return Stage.DRAINING, replica.draining_since
    if replica.unhealthy_since:
        return Stage.UNHEALTHY, replica.unhealthy_since
    if replica.healthy and endpoint and endpoint.routed:
        return Stage.READY, replica.ready_at
    return Stage.STARTING, replica.running_since


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else inf
