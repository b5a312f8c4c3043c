import time
from collections.abc import Iterator

_epoch = time.time() - time.monotonic()


def now() -> float:
    """Unix time that does not jump while the agent runs, and still has a meaning after a restart."""
    return _epoch + time.monotonic()


def adopt_scale(epoch: float | None) -> float:
    """Makes `now` go on from an earlier agent of this boot, and gives what a later one needs for that."""
    global _epoch
    _epoch = _epoch if epoch is None else epoch
    return _epoch


def from_wall(unix_time: float) -> float:
    """Converts a past reading of the host's clock to the scale of `now`."""
    return now() - max(0.0, time.time() - unix_time)


def backoff(longest_s: float = 2.0) -> Iterator[float]:
    """Endless pauses between retries. The first is short, as a kept-alive connection may merely have closed."""
    pause = 0.02
    while True:
        yield pause
        pause = min(pause * 3, longest_s)
