"""Totals straight from the ledger's lines. The product reads the daily sums, which must agree with these."""

from decimal import Decimal

from django.db.models import Q, Sum

from billing.models import Kind, Meter
from billing.queries import share_inside
from billing.reports.report import Totals


def totals(charges, start, end):
    """What falls inside the period. A charge that crosses an edge counts by its share, so adjacent periods add up."""
    amount, quantity = share_inside("amount", start, end), share_inside("quantity", start, end)
    usage, gpu = Q(kind=Kind.USAGE), Q(kind=Kind.USAGE, meter=Meter.GPU)
    sums = charges.filter(ended_at__gt=start, started_at__lt=end).aggregate(
        cost=Sum(amount, default=0),
        credits=Sum(amount, filter=Q(kind=Kind.CREDIT), default=0),
        corrections=Sum(amount, filter=Q(kind=Kind.CORRECTION), default=0),
        unpriced_gpu_seconds=Sum(quantity, filter=gpu & Q(rate=None), default=0),
        busy_gpu_seconds=Sum(share_inside("busy", start, end), filter=gpu, default=0),
        idle_gpu_seconds=Sum(share_inside("idle", start, end), filter=gpu, default=0),
        **{meter: Sum(quantity, filter=usage & Q(meter=meter)) for meter in Meter.values},
    )
    gpus, cpus, ram, storage = (sums.pop(meter) for meter in (Meter.GPU, Meter.CPU, Meter.RAM, Meter.STORAGE))
    return Totals(
        gpu_seconds=gpus or Decimal(0),
        unknown_gpu_seconds=max((gpus or 0) - sums["busy_gpu_seconds"] - sums["idle_gpu_seconds"], Decimal(0)),
        cpu_hours=Meter.CPU.in_units(cpus or Decimal(0)),
        ram_gib_hours=Meter.RAM.in_units(ram or Decimal(0)),
        storage_gib_hours=storage and Meter.STORAGE.in_units(storage),
        egress_gib=sums.pop(Meter.EGRESS),
        energy_kwh=sums.pop(Meter.ENERGY),
        **sums,
    )
