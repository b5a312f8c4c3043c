"""Changes to the rate card."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from django.db import connection, transaction
from django.utils import timezone

from billing.models import Meter, Rate
from projects.access import require_finance
from projects.actor import Actor
from projects.audit import record
from projects.errors import InUse, Invalid, validate
from projects.times import FORM_DELAY

# The example prices of GPUs include their power.
_EXAMPLE_RATES = {
    Meter.CPU: "0.02",
    Meter.RAM: "0.003",
    Meter.STORAGE: "0.00003",
    Meter.EGRESS: "0.01",
    Meter.ENERGY: "0",
}
_EXAMPLE_GPU_RATES = {
    "B200": "5.00",
    "H200": "3.50",
    "H100": "2.50",
    "A100": "1.50",
    "L40S": "1.00",
    "L40": "0.90",
    "A40": "0.60",
    "A6000": "0.60",
    "V100": "0.60",
    "A10": "0.50",
    "A10G": "0.50",
    "A30": "0.50",
    "L4": "0.40",
    "P100": "0.30",
    "T4": "0.25",
    "RTX 5090": "0.70",
    "RTX 4090": "0.45",
    "RTX 4080": "0.30",
    "RTX 3090": "0.25",
}


def add_rate(
    *,
    actor: Actor,
    meter: str,
    per_hour: Decimal,
    gpu_model: str = "",
    queue: str = "",
    preemptible: bool | None = None,
    cluster: str = "",
    effective_from: datetime | None = None,
    effective_until: datetime | None = None,
) -> Rate:
    rate = Rate(meter=meter, gpu_model=gpu_model, queue=queue, preemptible=preemptible, per_hour=per_hour)
    rate.cluster = cluster
    rate.effective_from, rate.effective_until = effective_from or timezone.now(), effective_until
    return add_rates(actor=actor, rates=[rate])[0]


@transaction.atomic
def add_rates(*, actor: Actor, rates: Sequence[Rate]) -> list[Rate]:
    """Save all of these new rates, or none."""
    require_finance(actor)
    with connection.cursor() as cursor:
        # It admits one writer at a time, so that two overlapping rates cannot both pass the check.
        cursor.execute(f"LOCK TABLE {Rate._meta.db_table} IN SHARE ROW EXCLUSIVE MODE")
    if faults := [fault for found in rate_faults(rates) for fault in found]:
        raise Invalid.of(faults)
    for rate in rates:
        rate.save()
        until = rate.effective_until and rate.effective_until.isoformat()
        record(actor, "rate.added", target=rate, effective_from=rate.effective_from.isoformat(), effective_until=until)
    return list(rates)


def rate_faults(rates: Sequence[Rate]) -> list[list[tuple[str, str]]]:
    """For each new rate, the fields that are wrong and why. It saves nothing, and moves a start just past to now."""
    now, faults = timezone.now(), []
    accepted: dict[object, list[Rate]] = {}
    for known in Rate.objects.all():
        accepted.setdefault(known.scope, []).append(known)
    for rate in rates:
        found = list(_own_faults(rate, now)) or list(_overlaps(rate, accepted.get(rate.scope, ())))
        if not found:
            accepted.setdefault(rate.scope, []).append(rate)
        faults.append(found)
    return faults


@transaction.atomic
def withdraw_rate(*, actor: Actor, rate: Rate) -> None:
    require_finance(actor)
    if rate.effective_from <= timezone.now():
        raise InUse("This rate has taken effect, so it stays. Add a newer one to take over from it.")
    record(actor, "rate.withdrawn", target=rate, effective_from=rate.effective_from.isoformat())
    rate.delete()


def add_example_rates(*, actor: Actor) -> None:
    add_rates(actor=actor, rates=example_rates())


def example_rates() -> list[Rate]:
    others = [Rate(meter=meter, per_hour=Decimal(price)) for meter, price in _EXAMPLE_RATES.items()]
    gpus = [
        Rate(meter=Meter.GPU, gpu_model=name, per_hour=Decimal(price)) for name, price in _EXAMPLE_GPU_RATES.items()
    ]
    return others + gpus


def _own_faults(rate: Rate, now: datetime) -> Iterator[tuple[str, str]]:
    if rate.effective_from < now - FORM_DELAY:
        yield "effective_from", "A rate cannot change the past. Give the present time, or a later one."
        return
    rate.gpu_model, rate.queue, rate.cluster = rate.gpu_model.strip(), rate.queue.strip(), rate.cluster.strip()
    rate.effective_from = max(rate.effective_from, now)
    try:
        validate(rate)
    except Invalid as refusal:
        yield from refusal.errors


def _overlaps(rate: Rate, others: Sequence[Rate]) -> Iterator[tuple[str, str]]:
    """A rate with no end gives way to a later one. A rate with an end claims its whole period."""
    for other in others:
        first, second = sorted((rate, other), key=lambda it: it.effective_from)
        if first.effective_from == second.effective_from or second.effective_from < (
            first.effective_until or first.effective_from
        ):
            until = f" until {_when(other.effective_until)}" if other.effective_until else ""
            field = "effective_until" if rate.effective_from < other.effective_from else "effective_from"
            yield field, f"This overlaps the rate for {other}, which applies from {_when(other.effective_from)}{until}."


def _when(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M %Z}"
