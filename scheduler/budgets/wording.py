"""Amounts and dates in budgets' messages."""

from datetime import datetime
from decimal import Decimal

from django.conf import settings
from django.utils import timezone


def money(amount: Decimal) -> str:
    """Cents, or three significant digits where cents would hide the amount."""
    whole, _, fraction = f"{amount:,.{max(2, 2 - amount.adjusted()) if amount else 2}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2, '0')} {settings.GPUYARD_CURRENCY}"


def day(moment: datetime) -> str:
    local = timezone.localtime(moment, timezone.get_default_timezone())
    return f"{local.day} {local:%B}"
