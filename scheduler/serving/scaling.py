"""How many replicas a service's load calls for. It is pure, like `steering`."""

from dataclasses import dataclass
from math import ceil

# Load must pass what the replicas are meant for by a tenth, or fall a tenth short of what one fewer could take.
_MARGIN = 0.1


@dataclass(frozen=True, slots=True)
class Bounds:
    least: int
    most: int
    target_load: float
    up_after_s: float
    down_after_s: float


@dataclass(frozen=True, slots=True)
class Scale:
    wanted: int
    # The number nearest to `wanted` that load has called for, in an unbroken run of calls for more or for fewer.
    pressure: int | None = None
    since_s: float | None = None


def rescale(scale: Scale, bounds: Bounds, load: float | None, now_s: float) -> Scale:
    """`load` is the mean number of requests in flight. Unknown load is not low load, and changes nothing."""
    wanted = _within(bounds, scale.wanted)
    called = wanted if load is None else _within(bounds, _called_for(wanted, load / bounds.target_load))
    if called == wanted:
        return Scale(wanted)
    rising, since_s = called > wanted, now_s
    if scale.pressure and scale.since_s is not None and scale.wanted == wanted and (scale.pressure > wanted) == rising:
        called, since_s = _within(bounds, (min if rising else max)(called, scale.pressure)), scale.since_s
    if now_s - since_s >= (bounds.up_after_s if rising else bounds.down_after_s):
        return Scale(called)
    return Scale(wanted, called, since_s)


def _called_for(wanted: int, replicas_busy: float) -> int:
    if replicas_busy > wanted * (1 + _MARGIN):
        return max(ceil(replicas_busy / (1 + _MARGIN)), round(replicas_busy))
    return min(wanted, ceil(replicas_busy / (1 - _MARGIN)))


def _within(bounds: Bounds, count: int) -> int:
    return min(max(count, bounds.least), bounds.most)
