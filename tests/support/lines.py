"""Ledger lines with no job behind them."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

from billing.ledger import Account, Usage, post_usage
from billing.models import Meter

H100 = "NVIDIA H100 80GB HBM3"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def hold(
    project, start, hours, units=1, meter=Meter.GPU, idle=0, busy=0, job=1, user=None, reservation=None, **account
):
    """Post what was held from `start` for so many hours. `idle` and `busy` are shares of that time."""
    started_at = at(start) if isinstance(start, str) else start
    length = timedelta(hours=hours)
    held_s = Decimal(units) * Decimal(str(length.total_seconds()))
    account = {"reference": f"job:{job}", "scenario": "batch", "gpu_model": H100} | account
    usage = Usage(
        Account(project.pk, user_id=user and user.pk, **account),
        source=str(uuid4()),
        meter=meter,
        bookings=[(reservation, started_at, started_at + length)] if reservation else (),
        sku=account["gpu_model"] if meter == Meter.GPU else "",
        units=Decimal(units),
        idle=held_s * Decimal(str(idle)),
        busy=held_s * Decimal(str(busy)),
        started_at=started_at,
        ended_at=started_at + length,
    )
    return post_usage([usage])
