"""Amounts, sizes and times in words."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Decimal
from itertools import pairwise

CENT = Decimal("0.01")
_MOMENT = re.compile(r"([0-9-]{10})T([0-9:]{8})(?:\.[0-9]+)?(?:Z|\+00:00)")
_TIME_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def money(amount: Decimal) -> str:
    """Cents, or two significant digits where cents would hide the amount."""
    places = max(2, 1 - amount.adjusted()) if amount else 2
    return _trimmed(f"{amount.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP):,f}")


def price(per_hour: Decimal) -> str:
    """A rate, unrounded."""
    return _trimmed(f"{per_hour:,.6f}")


def quantity(value: Decimal | float) -> str:
    return money(Decimal(str(value))).rstrip("0").rstrip(".")


def amount(value: Decimal | float) -> str:
    """A count that may have a fraction, which is left out once it no longer matters."""
    return f"{value:,.0f}" if value >= 100 else weight(round(float(value), 1 if value >= 10 else 2))


def weight(value: Decimal | float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def share(part: float) -> str:
    return "under 1%" if 0 < part < 0.005 else f"{part:.0%}"


def percent(part: float) -> str:
    """A length in a drawing."""
    return f"{part:.2%}"


def some(names: Iterable[object], most: int = 6) -> str:
    listed = list(map(str, names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def period(start: datetime, end: datetime) -> str:
    """The end leaves out the day, and the start the zone, unless the two differ in it."""
    zone = "" if start.tzname() == end.tzname() else f" {start:%Z}"
    day = "" if start.date() == end.date() else f"{end:%Y-%m-%d} "
    return f"{start:%Y-%m-%d %H:%M}{zone} to {day}{end:%H:%M %Z}"


def day_label(day: date) -> str:
    return f"{day.day} {day:%b}"


def size(mib: int) -> str:
    for unit, step in (("TiB", 1024**2), ("GiB", 1024)):
        if mib >= step:
            return f"{mib / step:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{mib} MiB"


def duration(seconds: float) -> str:
    """The two largest units, such as `3h 20m`."""
    whole = max(0, int(seconds))
    for (unit, step), (next_unit, next_step) in pairwise(_TIME_UNITS):
        if whole >= step:
            rest = whole % step // next_step
            return f"{whole // step}{unit}" + (f" {rest}{next_unit}" if rest else "")
    return f"{whole}s"


def _trimmed(number: str) -> str:
    whole, _, fraction = number.partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2, '0')}"


def in_words(details: object) -> str:
    """An audit record's details, without JSON's punctuation or its empty values."""
    if isinstance(details, list):
        return ", ".join(map(in_words, details))
    if isinstance(details, bool):
        return "yes" if details else "no"
    if isinstance(details, str) and (moment := _MOMENT.fullmatch(details)):
        return f"{moment[1]} {moment[2]} UTC"
    if not isinstance(details, dict):
        return str(details).removesuffix(".0") if isinstance(details, float) else str(details)
    shown = {key: value for key, value in details.items() if value not in (None, "", [], {})}
    return "; ".join(
        in_words(value) if isinstance(value, dict) else f"{key}: {in_words(value)}" for key, value in shown.items()
    )
