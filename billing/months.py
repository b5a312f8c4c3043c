"""Billing months, which begin at midnight in the billing time zone."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo

from django.utils import timezone


def month_at(moment: datetime) -> date:
    """The first day of the month that the moment lies in."""
    return moment.astimezone(timezone.get_default_timezone()).date().replace(day=1)


def next_month(month: date) -> date:
    return (month + timedelta(days=32)).replace(day=1)


def month_start(month: date, zone: tzinfo | None = None) -> datetime:
    """In UTC, since Python subtracts two times of one zone by the wall clock, and so misses a clock change."""
    return datetime(month.year, month.month, 1, tzinfo=zone or timezone.get_default_timezone()).astimezone(UTC)


def month_ends_between(start: datetime, end: datetime) -> Iterator[datetime]:
    month = next_month(month_at(start))
    while (edge := month_start(month)) < end:
        if edge > start:
            yield edge
        month = next_month(month)
