"""Finds what would be free only because nobody has priced it, and tells the operators."""

from collections import Counter
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from billing.models import Meter
from billing.months import month_at
from billing.pricing import Item, gpu_sku, price_at
from billing.queries import load_prices
from projects.notices.audience import operators
from projects.notices.services import notify
from scheduler.inventory.models import Device, Node
from scheduler.jobs.models import Queue


@dataclass(frozen=True, slots=True)
class Gap:
    meter: Meter
    gpu_model: str = ""
    devices: int = 0
    partly: bool = False  # it has a rate for some queues or clusters, or for one kind of job

    def __str__(self) -> str:
        where = " for some queues, clusters or kinds of job" if self.partly else ""
        return f"{self.gpu_model or self.meter.noun} has no rate{where}"


def gaps_in_rates() -> list[Gap]:
    prices, now = load_prices(), timezone.now()
    queues = Queue.objects.values_list("name", "preemptible")
    terms = {(name, preemptible) for name, always in queues for preemptible in (True, always)} or {("", False)}
    kinds = Device.objects.filter(present=True, node__retired=False).order_by()
    lacking: Counter[str] = Counter()
    priced_somewhere = set()
    counts = kinds.values_list("model", "mig_profile", "node__agent__cluster__name").annotate(Count("id"))
    for model, profile, cluster, count in counts:
        priced = [price_at(prices, Item(Meter.GPU, gpu_sku(model, profile), *each, cluster), now) for each in terms]
        if not all(priced):
            lacking[model] += count
        if any(priced):
            priced_somewhere.add(model)
    gpus = [Gap(Meter.GPU, model, count, model in priced_somewhere) for model, count in sorted(lacking.items())]
    nodes = Node.objects.filter(retired=False).order_by()
    clusters = set(nodes.values_list("agent__cluster__name", flat=True).distinct()) or {""}
    others = {
        it: [price_at(prices, Item(it, cluster=name), now) for name in clusters] for it in Meter if it != Meter.GPU
    }
    return gpus + [Gap(meter, partly=any(found)) for meter, found in others.items() if not all(found)]


@transaction.atomic
def flag_gaps_in_rates() -> None:
    """Once a month for each, until it has a rate."""
    for gap in gaps_in_rates():
        body = "Its use is recorded, and costs nothing. Add a rate, which may be 0 if it is meant to be free."
        key = f"no-rate:{month_at(timezone.now())}:{gap.gpu_model[:100] or gap.meter}"
        notify(operators(), str(gap), body, "/costs/rates/", key=key)
