"""What the core is told of clusters: their policies, what tasks cost in each, and which tasks could migrate."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from django.db.models import Exists, F, Max, Min, OuterRef, Q, QuerySet, Sum

from billing.pricing import Price
from billing.queries import load_prices
from projects.sql.reads import prepared
from scheduler.budgets.ceilings import Tariff
from scheduler.clusters.models import Move, is_under_way
from scheduler.core import types as core
from scheduler.inventory.models import Cluster
from scheduler.isolation.queries import limited_projects
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.states import Reason
from scheduler.sharing.loading import PLACEMENTS

# The cause may be the cluster's, such as an image that only the hosts of another have.
NOT_STARTED = (Reason.IMAGE_UNAVAILABLE, Reason.START_FAILED)


class _Terms(NamedTuple):
    queue: str
    preemptible: bool
    allowance: float | None


class Pricer:
    """While nothing goes by price or moves, tasks get no prices, and are placed as if the pool were one cluster."""

    def __init__(self, pool: Sequence[core.Node], policies: Mapping[str, core.ClusterPolicy], now: datetime) -> None:
        self._pool, self._now = pool, now
        self._prices: list[Price] = load_prices()
        self.for_all = any(price.cluster for price in self._prices) or any(
            it.migrates or it.move_waiting_at is not None for it in policies.values()
        )

    @cached_property
    def tariff(self) -> Tariff:
        return Tariff(self._pool, self._prices, self._now)

    def wants(self, shape: core.Shape) -> bool:
        return self.for_all or shape.choose == "cheapest"


def has_several_clusters(pool: Sequence[core.Node]) -> bool:
    return len({node.cluster for node in pool}) > 1


def booking_prices(snapshot: core.Snapshot, shape: core.Shape) -> tuple[core.Offer, ...]:
    if not has_several_clusters(snapshot.nodes):
        return ()
    pricer = Pricer(snapshot.nodes, snapshot.clusters, datetime.fromtimestamp(snapshot.now_s, UTC))
    return pricer.tariff.offers(shape, "", preemptible=False) if pricer.for_all else ()


def load_moves() -> tuple[core.Move, ...]:
    rows = (
        Move.objects.filter(is_under_way())
        .order_by("id")
        .values_list("task", "source", "target", "cause", "placements")
    )
    return tuple(
        core.Move(task, source, target, cause, "", PLACEMENTS.validate_python(held))  # type: ignore[arg-type]
        for task, source, target, cause, held in rows
    )


def some_job_may_migrate() -> bool:
    names = _migrating()
    return bool(names) and _resumable(names).exists()


def with_clusters(
    snapshot: core.Snapshot, nodes: Sequence[core.Node], job_of: Mapping[int, int], now: datetime, by_hand: int | None
) -> core.Snapshot:
    policies = {cluster.name: _policy(cluster) for cluster in Cluster.objects.all()}
    pricer = Pricer(nodes, policies, now)
    movers = Attempt.objects.filter(task=by_hand, ended_at=None) if by_hand else Attempt.objects.none()
    if migrating := [name for name, policy in policies.items() if policy.migrates]:
        movers = Attempt.objects.filter(pk__in=_resumable(migrating).values("pk")) | movers
    rows = movers.order_by().values_list("task", "storage__name").annotate(Min("members__metered_until"))
    marks = {task: (storage, metered_until) for task, storage, metered_until in rows}
    running = marks.keys() & {it.request.id for it in snapshot.running}
    wanted = running | {it.id for it in snapshot.waiting if pricer.wants(it.shape) or it.id == by_hand}
    if not wanted:
        return replace(snapshot, clusters=policies)
    terms = _terms({job_of[task] for task in wanted}, Counter(job_of.values()))
    pasts = _pasts({job_of[task] for task in wanted})
    limited = set(limited_projects().values_list("slug", flat=True)) if running else set()

    def priced(request: core.Request) -> core.Request:
        queue, preemptible, allowance = terms[job_of[request.id]]
        moved_s, ran_s = pasts.get(request.id, (None, 0))
        prices = pricer.tariff.offers(request.shape, queue, preemptible)
        return replace(request, prices=prices, allowance=allowance, moved_s=moved_s, ran_s=ran_s)

    def movable(run: core.Running) -> core.Running:
        request, (storage, metered_until) = run.request, marks[run.request.id]
        storages = request.shape.storages | ({storage} if storage else set())
        shape = replace(request.shape, storages=storages, needs_filter=request.project in limited)
        request = priced(replace(request, shape=shape, resumable=True))
        queue, preemptible, allowance = terms[job_of[request.id]]
        per_hour = float(pricer.tariff.holding(run.placements, shape.mig_profile, queue, preemptible))
        if allowance is not None:
            request = replace(request, allowance=allowance - per_hour * (now - metered_until).total_seconds() / 3600)
        return replace(run, request=request, per_hour=per_hour)

    return replace(
        snapshot,
        clusters=policies,
        waiting=tuple(priced(it) if it.id in wanted else it for it in snapshot.waiting),
        running=tuple(movable(it) if it.request.id in running else it for it in snapshot.running),
    )


def _policy(cluster: Cluster) -> core.ClusterPolicy:
    def share(percent: int | None) -> float | None:
        return None if percent is None else percent / 100

    return core.ClusterPolicy(
        overflow=cluster.overflow,
        takes_moves=cluster.takes_moves,
        move_waiting_at=share(cluster.move_waiting_at),
        move_waiting_after_s=cluster.move_waiting_after_s,
        migrate_at=share(cluster.migrate_at),
        migrate_to_save=share(cluster.migrate_to_save),
        min_run_s=cluster.min_run_s,
        cool_down_s=cluster.cool_down_s,
    )


def _resumable(clusters: Sequence[str]) -> QuerySet[Attempt]:
    """A task that has reported a checkpoint is known to keep its work. Someone is using a service or a notebook."""
    own = Attempt.objects.filter(task=OuterRef("task"))
    is_safe = Exists(own.filter(checkpoint_at__isnull=False)) & ~Exists(own.filter(reason__in=NOT_STARTED))
    live = Attempt.objects.filter(is_safe, ended_at=None, reason="", cluster__in=clusters, storage__isnull=False)
    staying = Q(job__spec__contains={"rerun": False}) | Q(job__spec__contains={"scenario": "notebook"})
    return live.filter(running_at__isnull=False, job__is_service=False).exclude(staying)


def _terms(job_ids: set[int], tasks: Mapping[int, int]) -> dict[int, _Terms]:
    """An array's tasks have equal parts of what its ceiling leaves."""
    columns = "id", "queue__name", "preemptible", "is_service", "cost", "ceiling", "max_cost"
    terms = {}
    for pk, queue, preemptible, serves, cost, *limits in Job.objects.filter(pk__in=job_ids).values_list(*columns):
        limit = None if serves else min((each for each in limits if each is not None), default=None)
        terms[pk] = _Terms(queue, preemptible, None if limit is None else float(limit - cost) / tasks[pk])
    return terms


def _pasts(job_ids: set[int]) -> dict[int, tuple[float, float]]:
    """Of the tasks that have moved: when they last did, and how long they had run."""
    moved = dict(Move.objects.filter(job__in=job_ids).values_list("task").annotate(Max("at")))
    before = Attempt.objects.filter(task__in=moved, reason=Reason.MOVED, ended_at__isnull=False).order_by()
    ran = dict(before.values_list("task").annotate(ran=Sum(F("ended_at") - F("started_at"))))
    return {task: (at.timestamp(), ran[task].total_seconds() if task in ran else 0) for task, at in moved.items()}


@prepared
def _migrating() -> QuerySet[Cluster, str]:
    migrating = Cluster.objects.filter(Q(migrate_at__isnull=False) | Q(migrate_to_save__isnull=False))
    return migrating.values_list("name", flat=True)
