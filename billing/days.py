"""Days of the billing time zone."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta

from django.utils import timezone

ONE_DAY = timedelta(days=1)


def day_of(moment: datetime) -> date:
    return moment.astimezone(timezone.get_default_timezone()).date()


def start_of(day: date) -> datetime:
    """In UTC, since Python subtracts two times of one zone as if its clocks never changed."""
    return datetime.combine(day, time(), timezone.get_default_timezone()).astimezone(UTC)


def split_by_day(start: datetime, end: datetime) -> Iterator[tuple[date, datetime, datetime]]:
    day, start = day_of(start), start.astimezone(UTC)
    while start < end:
        stop = min(start_of(day + ONE_DAY), end.astimezone(UTC))
        if start < stop:
            yield day, start, stop
        day, start = day + ONE_DAY, stop
