"""How long the latest ticks took. They are kept in Redis, since a tick should write nothing if nothing happened."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from redis import RedisError

from scheduler.inventory import broker

KEY = "gpuyard:tick-times"
_KEPT = 500


class TickTime(NamedTuple):
    began_s: float  # Unix time
    took_s: float
    cpu_s: float  # without the database's


@contextmanager
def timed_tick() -> Iterator[None]:
    began_s, clock_s, cpu_s = time.time(), time.monotonic(), time.thread_time()
    yield
    note = f"{began_s:.4f} {time.monotonic() - clock_s:.4f} {time.thread_time() - cpu_s:.4f}"
    with suppress(RedisError):
        batch: Any = broker.connection().pipeline(transaction=False)
        batch.lpush(KEY, note).ltrim(KEY, 0, _KEPT - 1).execute()


def latest_ticks() -> list[TickTime]:
    redis: Any = broker.connection()
    try:
        return [TickTime(*map(float, note.split())) for note in redis.lrange(KEY, 0, -1)]
    except RedisError:
        return []
