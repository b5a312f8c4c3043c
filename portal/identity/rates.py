"""Rate limits, as buckets that hold a minute's requests and refill evenly.

Redis shares a bucket among the web processes. While it is away, each process counts by itself.
"""

import logging
import math
import threading
import time
from dataclasses import dataclass
from functools import cache

from django.conf import settings
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from projects.errors import Refusal

log = logging.getLogger(__name__)

_MINUTE_S = 60
_SHUN_REDIS_S = 5
_MOST_LOCAL_BUCKETS = 50_000
# A bucket is the time at which it will be full again. The reply is how far off that is, with this request in it.
_TAKE = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local owed = math.min(math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0), ARGV[2]) + ARGV[1]
if owed <= tonumber(ARGV[2]) then
  redis.call('SET', KEYS[1], string.format('%.6f', now + owed), 'EX', math.ceil(owed))
end
return tostring(owed)
"""


class RateLimited(Refusal):
    code = "rate_limited"
    status = 429

    def __init__(self, message: str, *, wait_s: float, per_minute: int | None = None) -> None:
        self.per_minute = per_minute
        self.retry_after_s = max(1, math.ceil(wait_s))
        super().__init__(message, retry_after_s=self.retry_after_s)


@dataclass(frozen=True, slots=True)
class Allowance:
    per_minute: int
    left: int
    wait_s: float  # Above zero if the request is refused.


def take(bucket: str, per_minute: int) -> Allowance:
    step_s = _MINUTE_S / per_minute
    depth_s = _MINUTE_S + step_s / 100  # The margin absorbs rounding.
    owed_s = _buckets.take(f"gpuyard:rate:{bucket}", step_s, depth_s)
    return Allowance(per_minute, max(0, int((depth_s - owed_s) / step_s)), max(0, owed_s - depth_s))


class _Buckets:
    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._shun_redis_until = 0.0

    def take(self, key: str, step_s: float, depth_s: float) -> float:
        if time.monotonic() >= self._shun_redis_until:
            try:
                return float(_script(settings.REDIS_URL)([key], [step_s, depth_s]))
            except (RedisError, OSError) as error:
                self._shun_redis_until = time.monotonic() + _SHUN_REDIS_S
                log.warning("Redis cannot be reached, so this process counts rates by itself: %s", error)
        with self._lock:
            now = time.monotonic()
            if len(self._full_at) > _MOST_LOCAL_BUCKETS:
                self._full_at.clear()
            owed_s = max(self._full_at.get(key, 0) - now, 0) + step_s
            if owed_s <= depth_s:
                self._full_at[key] = now + owed_s
            return owed_s


@cache
def _script(url: str) -> Script:
    # A Redis that hangs may hold a request up only briefly.
    redis = Redis.from_url(url, socket_timeout=0.5, socket_connect_timeout=0.5, retry=Retry(NoBackoff(), 1))
    return redis.register_script(_TAKE)


_buckets = _Buckets()
