"""What a job is likely to cost, and the most that it can be billed."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, Decimal
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from billing.models import Meter
from billing.pricing import Holding, HourlyPrice, Item, Price, hourly_price, split_by_price
from billing.queries import load_prices
from scheduler.core import fit
from scheduler.core.types import WHOLE, Node, Offer, Placement, Shape
from scheduler.inventory.per_pool import once_per_pool
from scheduler.jobs.models import Job
from scheduler.jobs.needs import models_in, shape_of
from scheduler.jobs.services import Submission

# A job with no ceiling is paid for this far ahead.
HOLD_AHEAD = timedelta(hours=1)
# Rates that are announced for this long after a job could end count too, since it may have to wait.
_WAIT_ALLOWED = timedelta(days=7)
_USUAL_WATTS = 300
_STEP = Decimal("1e-6")


class Hourly(NamedTuple):
    """An hour of one task, on all its nodes."""

    likely: Decimal  # the mean over the nodes that suit it, at today's rates
    most: Decimal  # on the dearest of them, at the highest rate to come, with the allowances for energy and egress
    unpriced: bool  # some of those GPUs have no rate


@dataclass(frozen=True, slots=True)
class Estimate:
    hourly: Hourly
    tasks: int  # for a service, its fewest replicas
    ceiling: Decimal | None  # None for a service with no max_cost

    @property
    def first_hour(self) -> Decimal:
        return rounded_up(self.hourly.most * self.tasks)

    @property
    def hold(self) -> Decimal:
        """What a hard budget must have for it to start."""
        return self.first_hour if self.ceiling is None else self.ceiling

    def expected(self, run_s: float) -> Decimal:
        """If each task runs once, for this long."""
        cost = rounded_up(self.hourly.likely * self.tasks * Decimal(run_s) / 3600)
        return cost if self.ceiling is None else min(cost, self.ceiling)


class _PoolDigest(NamedTuple):
    models: frozenset[str]
    nodes: dict[str, Node]
    holdings: Callable[[Shape, str, bool], Counter[Holding]]  # what a task would hold, and on how many nodes


class Tariff:
    """The rates against the pool. It reads the rates once, and then makes no query."""

    def __init__(self, pool: Sequence[Node], prices: Sequence[Price] | None = None, now: datetime | None = None):
        self._prices = load_prices() if prices is None else prices
        self._now = now or timezone.now()
        self._models, self._nodes, self._holdings = _digest_of(pool)
        self._priced: dict[tuple[Holding, datetime | None], HourlyPrice] = {}
        self._offers: dict[tuple[Shape, str, bool], tuple[Offer, ...]] = {}

    def estimate(self, submission: Submission, likely_in: str = "") -> Estimate:
        """`likely_in` is the cluster that it is expected to start in, if that is known."""
        spec, queue = submission.spec, submission.queue
        limit_s = math.ceil(spec.time_limit or queue.default_time_limit_s)
        held_s = (limit_s + settings.GPUYARD_GRACE_S) * (1 + spec.retries)
        hourly = self.hourly(submission.needs, queue.name, spec.preemptible or queue.preemptible, held_s, likely_in)
        if spec.serves:
            # Its replicas come and go, and an update may change their size, so only its owner can bound it.
            return Estimate(hourly, max(1, spec.service_or_default.replicas.min), spec.max_cost)
        tasks = len(spec.array.indexes) if spec.array else 1
        ceiling = rounded_up(hourly.most * tasks * held_s / 3600)
        return Estimate(hourly, tasks, min(ceiling, spec.max_cost or ceiling))

    def most_for(self, job: Job, held_s: float) -> Decimal:
        """The most that tasks of a job cost, if they hold their nodes for this long in all."""
        hourly = self.hourly(job.needs, job.queue.name, job.preemptible, min(held_s, job.time_limit_s))
        return rounded_up(hourly.most * Decimal(held_s) / 3600)

    def hourly(self, needs: str, queue: str, preemptible: bool, held_s: float, likely_in: str = "") -> Hourly:
        """`most` is over every cluster that it may run in, so no move can take it past a ceiling made from that."""
        shape = shape_of(needs, self._models)
        until = self._now + timedelta(seconds=held_s) + _WAIT_ALLOWED
        if not (holdings := self._holdings(shape, queue, preemptible)):
            return Hourly(Decimal(0), Decimal(0), unpriced=False)
        clusters = _by_cluster(holdings)
        likely = self._mean(clusters.get(likely_in, holdings))
        if shape.choose == "cheapest" and likely_in not in clusters:
            likely = min(map(self._mean, clusters.values()))
        most = max(
            self._price(it, until).total
            + self._dearest(Meter.ENERGY, it.cluster, until) * it.gpus * settings.GPUYARD_CEILING_WATTS / 1000
            + self._dearest(Meter.EGRESS, it.cluster, until) * shape.nodes * settings.GPUYARD_CEILING_EGRESS_GIB
            for it in holdings
        )
        return Hourly(likely, most, any(self._price(it).unpriced for it in holdings))

    def offers(self, shape: Shape, queue: str, preemptible: bool) -> tuple[Offer, ...]:
        """For comparing clusters, so with no allowances."""
        if (key := (shape, queue, preemptible)) not in self._offers:
            self._offers[key] = tuple(
                Offer(
                    cluster,
                    likely=float(self._mean(holdings)),
                    most=float(max(self._usual(it, self._now + _WAIT_ALLOWED) for it in holdings)),
                    unpriced=any(self._price(it).unpriced for it in holdings),
                )
                for cluster, holdings in sorted(_by_cluster(self._holdings(shape, queue, preemptible)).items())
            )
        return self._offers[key]

    def holding(self, placements: Sequence[Placement], mig_profile: str, queue: str, preemptible: bool) -> Decimal:
        """An hour of what a task holds, to compare with its offers."""
        total = Decimal(0)
        for placement in placements:
            if node := self._nodes.get(placement.node):
                cpus, ram_gib = Decimal(placement.cpu_milli) / WHOLE, Decimal(placement.memory_mib) / 1024
                total += self._usual(Holding(cpus=cpus, ram_gib=ram_gib, cluster=node.cluster))
                share = Holding("", mig_profile, Decimal(placement.milli_per_gpu) / WHOLE)
                share = replace(share, queue=queue, preemptible=preemptible, cluster=node.cluster)
                held = (gpu for gpu in node.gpus if gpu.uuid in placement.gpus)
                total += sum(self._usual(replace(share, gpu_model=gpu.model)) for gpu in held)
        return total

    def _mean(self, holdings: Counter[Holding]) -> Decimal:
        return sum(self._usual(it) * count for it, count in holdings.items()) / Decimal(holdings.total())

    def _usual(self, holding: Holding, until: datetime | None = None) -> Decimal:
        energy = self._dearest(Meter.ENERGY, holding.cluster, until or self._now) * holding.gpus * _USUAL_WATTS / 1000
        return self._price(holding, until).total + energy

    def _price(self, holding: Holding, until: datetime | None = None) -> HourlyPrice:
        if (key := (holding, until)) not in self._priced:
            self._priced[key] = hourly_price(self._prices, holding, self._now, until=until)
        return self._priced[key]

    def _dearest(self, meter: Meter, cluster: str, until: datetime) -> Decimal:
        pieces = split_by_price(self._prices, Item(meter, cluster=cluster), self._now, until + timedelta.resolution)
        return max((piece.price.per_hour for piece in pieces if piece.price), default=Decimal(0))


@once_per_pool
def _digest_of(pool: Sequence[Node]) -> _PoolDigest:
    kinds = list(map(_kind, pool))
    examples, counts = dict(zip(kinds, pool, strict=True)), Counter(kinds)

    @lru_cache(maxsize=1000)
    def holdings(shape: Shape, queue: str, preemptible: bool) -> Counter[Holding]:
        found: Counter[Holding] = Counter()
        for kind, node in examples.items():
            if fit.suits(shape, node):
                found.update(dict.fromkeys(_holdings(shape, node, queue, preemptible), counts[kind]))
        return found

    return _PoolDigest(models_in(pool), {node.name: node for node in pool}, holdings)


def _by_cluster(holdings: Counter[Holding]) -> dict[str, Counter[Holding]]:
    clusters: dict[str, Counter[Holding]] = {}
    for holding, count in holdings.items():
        clusters.setdefault(holding.cluster, Counter())[holding] = count
    return clusters


def rounded_up(amount: Decimal) -> Decimal:
    return amount.quantize(_STEP, ROUND_CEILING)


def _kind(node: Node) -> Hashable:
    gpus = tuple((gpu.model, gpu.memory_mib, gpu.mig_profile) for gpu in node.gpus)
    return fit.software_of(node), node.cpu_milli, node.memory_mib, gpus


def _holdings(shape: Shape, node: Node, queue: str, preemptible: bool) -> list[Holding]:
    cpu_milli, memory_mib = fit.host_needs(shape, node)
    models = {gpu.model for gpu in fit.suitable_gpus(shape, node)} if shape.gpu_milli else {""}
    return [
        Holding(
            gpu_model=model,
            mig_profile=shape.mig_profile,
            gpus=Decimal(shape.nodes * shape.gpu_milli) / WHOLE,
            cpus=Decimal(shape.nodes * cpu_milli) / WHOLE,
            ram_gib=Decimal(shape.nodes * memory_mib) / 1024,
            queue=queue,
            preemptible=preemptible,
            cluster=node.cluster,
        )
        for model in models
    ]
