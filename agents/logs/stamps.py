"""The times that container engines put on lines of output."""

from datetime import UTC, datetime
from functools import lru_cache


def parse_time_ns(stamp: str) -> int:
    """Reads RFC 3339, whose nanoseconds `datetime` would cut off. A kubelet may give its own time zone."""
    whole, zone = stamp[:19], stamp[19:].lstrip(".0123456789")
    fraction = stamp[20 : len(stamp) - len(zone)]
    return _unix_seconds(whole + zone) * 10**9 + int(fraction[:9].ljust(9, "0"))


@lru_cache(maxsize=64)
def _unix_seconds(stamp: str) -> int:
    moment = datetime.fromisoformat(stamp)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
