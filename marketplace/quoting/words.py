"""Amounts and waits as a quote says them. They hold no time of day, so they read the same in every time zone."""

from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal

from django.conf import settings

from marketplace.quoting.results import Cost


def amount(value: Decimal, *, at_most: bool = False) -> str:
    return f"{figure(value, at_most=at_most)} {settings.GPUYARD_CURRENCY}"


def figure(value: Decimal, *, at_most: bool = False) -> str:
    """Cents, or two significant digits where cents would hide it. A bound is rounded up, so that it stays one."""
    places = 2 if not value or abs(value) >= Decimal("0.01") else 1 - value.adjusted()
    return f"{value.quantize(Decimal(1).scaleb(-places), ROUND_CEILING if at_most else ROUND_HALF_UP):,f}"


def span(seconds: float) -> str:
    """Rounded to what a forecast can know."""
    if seconds < 55:
        return f"{max(5 * round(seconds / 5), 5)} s"
    if (minutes := round(seconds / 60)) < 60:
        return f"{minutes} min"
    if seconds < 10 * 3600:
        hours, minutes = divmod(5 * round(minutes / 5), 60)
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{round(seconds / 3600)} h" if seconds < 47.5 * 3600 else f"{round(seconds / 86_400):,} days"


def starting(wait_s: float | None, cluster: str = "") -> str:
    if wait_s is None:
        return "no start in sight"
    where = f" on {cluster}" if cluster else ""
    return f"starts{where} in about {span(wait_s)}" if wait_s else f"starts now{where}"


def summary(start: str, cost: Cost) -> str:
    price = f"{amount(cost.per_hour)} an hour" if cost.expected is None else f"about {amount(cost.expected)}"
    bound = "" if cost.ceiling is None else f", at most {amount(cost.ceiling, at_most=True)}"
    return f"{start.capitalize()}, {price}{bound}"


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
