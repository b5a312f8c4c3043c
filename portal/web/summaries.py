"""Sums that several pages show, each in a fixed number of queries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from billing.models import Kind, Meter
from billing.months import month_of
from billing.queries import gpu_prices, visible_charges
from billing.reports.report import totals_of
from billing.reports.sums import Selection
from projects.access import require_user
from projects.actor import Actor
from projects.models import Project
from scheduler.inventory.models import USABLE, Device, Node, takes_jobs
from scheduler.inventory.slices import slice_weights
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.states import Reason

_IS_FREE = Q(claimed_milli=0) & USABLE & takes_jobs("node__")


@dataclass(frozen=True, slots=True)
class Stock:
    """The pool's GPUs of one kind. Those out of service, or of a node that is not ready, are not free."""

    model: str
    mig_profile: str
    simulated: bool
    free: int
    total: int
    per_hour: Decimal | None  # in the cheapest cluster that has them
    price_varies: bool = False


@dataclass(frozen=True, slots=True)
class JobRow:
    job: Job
    unpriced: bool
    preemptions: int


def gpu_stock(actor: Actor) -> list[Stock]:
    rows = list(
        Device.objects.filter(present=True, node__in=_pool(actor))
        .annotate(simulated=Q(node__runtime="simulated"))
        .values_list("model", "mig_profile", "simulated")
        .annotate(free=Count("id", filter=_IS_FREE), total=Count("id"))
        .annotate(clusters=ArrayAgg("node__agent__cluster__name", distinct=True))
        .order_by("simulated", "model", "mig_profile")
    )
    prices = gpu_prices((row[0], cluster) for row in rows for cluster in row[-1])
    stock = []
    for model, mig, simulated, free, total, clusters in rows:
        priced = {price for cluster in clusters if (price := prices[model, cluster]) is not None}
        stock.append(Stock(model, mig, simulated, free, total, min(priced, default=None), len(priced) > 1))
    return stock


def gpu_totals(actor: Actor, stock: Sequence[Stock]) -> dict[str, float]:
    parts: list[tuple[bool, float, float]] = [(it.simulated, it.free, it.total) for it in stock if not it.mig_profile]
    if len(parts) < len(stock):
        slices = Device.objects.filter(present=True, node__in=_pool(actor)).exclude(mig_profile="")
        columns = "node", "index", "node__runtime", "mig_profile", "is_free"
        rows = list(slices.annotate(is_free=_IS_FREE).values_list(*columns))
        cards = [(None if runtime == "kubernetes" else (node, index), mig) for node, index, runtime, mig, _ in rows]
        for (_, _, runtime, _, is_free), weight in zip(rows, slice_weights(cards), strict=True):
            parts.append((runtime == "simulated", weight * is_free, weight))
    return {
        "free": round(sum(free for _, free, _ in parts), 3),
        "total": round(sum(total for _, _, total in parts), 3),
        "free_simulated": round(sum(free for simulated, free, _ in parts if simulated), 3),
    }


def model_choices(stock: Sequence[Stock]) -> list[tuple[str, str]]:
    real = {kind.model for kind in stock if not kind.simulated}
    models = {kind.model: kind.model if kind.model in real else f"{kind.model} (simulated)" for kind in stock}
    return [("", "Any"), *models.items()]


def mig_choices(stock: Sequence[Stock]) -> list[tuple[str, str]]:
    return [("", "None"), *sorted({(kind.mig_profile, kind.mig_profile) for kind in stock if kind.mig_profile})]


def unisolated_nodes(actor: Actor) -> list[str]:
    return list(_pool(actor).filter(runtime="process").values_list("name", flat=True))


def this_month(projects: QuerySet[Project]) -> dict[str, Any]:
    start, end = month_of(timezone.now())
    whole, simulated = (totals_of(Selection(projects, start, end, only)) for only in ({}, {"simulated": True}))
    return {"start": start, "totals": whole, "simulated": simulated}


def job_rows(actor: Actor, jobs: Iterable[Job]) -> list[JobRow]:
    """Each job, with whether its cost leaves out GPU time that had no rate, and how often it was preempted."""
    listed = list(jobs)
    charges = visible_charges(actor).filter(
        reference__in=[job.reference for job in listed], kind=Kind.USAGE, meter=Meter.GPU, rate=None
    )
    unpriced = set(charges.values_list("reference", flat=True).distinct())
    preempted = Attempt.objects.filter(job__in=listed, reason=Reason.PREEMPTED).order_by()
    preemptions = dict(preempted.values_list("job").annotate(Count("id")))
    return [JobRow(job, job.reference in unpriced, preemptions.get(job.pk, 0)) for job in listed]


def _pool(actor: Actor) -> QuerySet[Node]:
    """The same nodes as `visible_nodes`, without the cost of summing their load."""
    require_user(actor)
    return Node.objects.filter(retired=False)
