"""How fast jobs are spending. It takes three queries and prices no ledger line, so every tick can afford it."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from django.conf import settings
from django.db.models import Count, Min, Sum

from billing.models import Meter
from billing.pricing import Holding, hourly_price, seconds_between
from billing.queries import load_prices
from scheduler.core.types import WHOLE
from scheduler.jobs.models import Claim, Member


class Burn(NamedTuple):
    since: datetime  # it has been charged at least to here
    per_hour: Decimal  # for what it holds
    allowance: Decimal  # for an hour's energy and egress

    def most_by(self, moment: datetime) -> Decimal:
        return (self.per_hour + self.allowance) * seconds_between(self.since, moment) / 3600


def burns(job_ids: Collection[int], until: datetime) -> dict[int, Burn]:
    """Of those that are on nodes, at the highest rates up to the given time."""
    members = Member.objects.filter(released=False, attempt__job__in=list(job_ids)).order_by()
    sums = Min("metered_until"), Count("id"), Sum("cpu_milli"), Sum("memory_mib")
    if not (hosts := list(members.values_list("attempt__job", "attempt__cluster").annotate(*sums))):
        return {}
    prices, earliest = load_prices(), min(row[2] for row in hosts)

    @cache
    def price(holding: Holding) -> Decimal:
        return hourly_price(prices, holding, earliest, until=until).total

    @cache
    def dearest(meter: Meter, cluster: str) -> Decimal:
        return max(
            (it.per_hour for it in prices if it.meter == meter and it.cluster in ("", cluster)), default=Decimal(0)
        )

    per_hour: dict[int, Decimal] = defaultdict(Decimal)
    allowance: dict[int, Decimal] = defaultdict(Decimal)
    of_job = "member__attempt__job"
    claims = Claim.objects.filter(member__in=members).order_by()
    terms = f"{of_job}__queue__name", f"{of_job}__preemptible", "member__attempt__cluster"
    kinds = claims.values_list(of_job, "device__model", "device__mig_profile", *terms)
    for job_id, model, profile, queue, preemptible, cluster, milli in kinds.annotate(Sum("milli")):
        count = Decimal(milli) / WHOLE
        one = Holding(model, profile, Decimal(1), queue=queue, preemptible=preemptible, cluster=cluster)
        per_hour[job_id] += count * price(one)
        allowance[job_id] += dearest(Meter.ENERGY, cluster) * count * settings.GPUYARD_CEILING_WATTS / 1000
    marks: dict[int, datetime] = {}
    for job_id, cluster, since, nodes, cpu_milli, memory_mib in hosts:
        marks[job_id] = min(since, marks.get(job_id, since))
        per_hour[job_id] += price(Holding(cpus=Decimal(1), cluster=cluster)) * cpu_milli / WHOLE
        per_hour[job_id] += price(Holding(ram_gib=Decimal(1), cluster=cluster)) * memory_mib / 1024
        allowance[job_id] += dearest(Meter.EGRESS, cluster) * nodes * settings.GPUYARD_CEILING_EGRESS_GIB
    return {job_id: Burn(since, per_hour[job_id], allowance[job_id]) for job_id, since in marks.items()}
