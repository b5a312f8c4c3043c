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
    if not (hosts := list(members.values_list("attempt__job").annotate(*sums))):
        return {}
    prices, earliest = load_prices(), min(row[1] for row in hosts)

    @cache
    def price(holding: Holding) -> Decimal:
        return hourly_price(prices, holding, earliest, until=until).total

    gpus: dict[int, Decimal] = defaultdict(Decimal)
    for_gpus: dict[int, Decimal] = defaultdict(Decimal)
    of_job = "member__attempt__job"
    claims = Claim.objects.filter(member__in=members).order_by()
    kinds = claims.values_list(
        of_job, "device__model", "device__mig_profile", f"{of_job}__queue__name", f"{of_job}__preemptible"
    )
    for job_id, model, profile, queue, preemptible, milli in kinds.annotate(Sum("milli")):
        count = Decimal(milli) / WHOLE
        gpus[job_id] += count
        for_gpus[job_id] += count * price(Holding(model, profile, Decimal(1), queue=queue, preemptible=preemptible))
    cpu, ram = price(Holding(cpus=Decimal(1))), price(Holding(ram_gib=Decimal(1)))
    kwh, gib = (
        max((it.per_hour for it in prices if it.meter == meter), default=Decimal(0))
        for meter in (Meter.ENERGY, Meter.EGRESS)
    )
    return {
        job_id: Burn(
            since,
            for_gpus[job_id] + cpu * cpu_milli / WHOLE + ram * memory_mib / 1024,
            kwh * gpus[job_id] * settings.GPUYARD_CEILING_WATTS / 1000
            + gib * nodes * settings.GPUYARD_CEILING_EGRESS_GIB,
        )
        for job_id, since, nodes, cpu_milli, memory_mib in hosts
    }
