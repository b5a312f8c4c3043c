"""Billing months, which begin at midnight in the billing time zone."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo

from django.utils import timezone

from billing.days import day_of


def month_at(moment: datetime) -> date:
    """The first day of the month that the moment lies in."""
    return day_of(moment).replace(day=1)


def next_month(month: date) -> date:
    return (month + timedelta(days=32)).replace(day=1)


def month_start(month: date, zone: tzinfo | None = None) -> datetime:
    """In UTC, since Python subtracts two times of one zone by the wall clock, and so misses a clock change."""
    return datetime(month.year, month.month, 1, tzinfo=zone or timezone.get_default_timezone()).astimezone(UTC)


def month_end(month: date) -> datetime:
    return month_start(next_month(month))


def month_of(moment: datetime) -> tuple[datetime, datetime]:
    """The start and the end of the month that the moment lies in."""
    month = month_at(moment)
    return month_start(month), month_end(month)


def month_ends_between(start: datetime, end: datetime) -> Iterator[datetime]:
    month = next_month(month_at(start))
    while (edge := month_start(month)) < end:
        if edge > start:
            yield edge
        month = next_month(month)
