"""What to do about one service's replicas. It is pure: times are seconds on any one clock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import ceil, inf

MAX_FAILED_STARTS = 3
UNHEALTHY_FOR_S = 30
# A new replica must have been ready this long before another is given up for it.
SETTLE_S = 5
# The gateway needs about this long to stop sending requests to a replica.
LEAST_DRAIN_S = 5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 5, 300
_SURGE = 0.25


class Stage(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"
    READY = "ready"
    UNHEALTHY = "unhealthy"
    DRAINING = "draining"
    STOPPING = "stopping"


class Cause(StrEnum):
    REPLACED = "replaced"
    SCALED = "scaled"
    DRAINED = "drained"  # its node is wanted, or its time there is up
    UNHEALTHY = "unhealthy"


@dataclass(frozen=True, slots=True)
class Seen:
    """A replica that has not ended."""

    number: int
    revision: int
    stage: Stage
    since_s: float = inf  # in its stage; a starting one counts from its program's start
    overdue: bool = False  # it has not passed a health check within its revision's allowance
    heard_s: float = inf  # its node's latest report, as nothing is known of its health after that
    blocked: bool = False  # the scheduler has found no room for it
    load: float = 0
    leaving: bool = False  # it should move to another node
    leave_by_s: float = inf
    drained: bool = False


@dataclass(frozen=True, slots=True)
class Aim:
    revision: int
    wanted: int
    drain_s: float = 60
    max_unavailable: int = 0
    failures: int = 0  # of that revision, in a row
    failed_s: float = -inf
    may_start: bool = True


@dataclass(slots=True)
class Steps:
    start: int = 0
    drain: dict[int, Cause] = field(default_factory=dict)  # by replica
    stop: dict[int, Cause] = field(default_factory=dict)
    drained: list[int] = field(default_factory=list)  # to stop, for the cause for which they were drained

    def __bool__(self) -> bool:
        return bool(self.start or self.drain or self.stop or self.drained)


def restart_at_s(aim: Aim) -> float:
    """The first restart comes at once, and each further one waits twice as long."""
    if aim.failures < 2:
        return -inf
    return aim.failed_s + min(_FIRST_PAUSE_S * 2 ** min(aim.failures - 2, 16), _LONGEST_PAUSE_S)


def steer(aim: Aim, replicas: Sequence[Seen], now_s: float) -> Steps:
    steps = Steps(drained=[it.number for it in replicas if it.stage is Stage.DRAINING and _is_done(it, aim, now_s)])
    active = [it for it in replicas if it.stage not in (Stage.DRAINING, Stage.STOPPING)]
    steps.stop = {it.number: Cause.UNHEALTHY for it in active if _has_failed(it)}
    active = _unhandled(active, steps)
    _retire(steps, [it for it in active if _must_leave(it, aim, active, now_s)], Cause.DRAINED)
    _retire(steps, [it for it in active if it.revision != aim.revision and not _has_served(it)], Cause.REPLACED)
    active = _unhandled(active, steps)

    staying = sorted((it for it in active if it.revision == aim.revision and not it.leaving), key=_worth, reverse=True)
    outgoing = sorted((it for it in active if it not in staying), key=lambda it: (not it.leaving, _worth(it)))
    _retire(steps, staying[aim.wanted :], Cause.SCALED)
    staying = staying[: aim.wanted]
    settled = [it for it in staying if it.stage is Stage.READY and now_s - it.since_s >= SETTLE_S]

    serving = [it for it in outgoing if it.stage is Stage.READY]
    spare = len(settled) + len(serving) - aim.wanted
    going = outgoing if len(settled) == aim.wanted else serving[: max(spare, 0)]
    in_transit = len(replicas) - len(settled) - len(outgoing) - sum(it.blocked for it in staying)
    if not going and not in_transit and any(it.blocked for it in staying):
        # Nothing else will make room. A node that is being left has none to give.
        old = [it for it in outgoing if not it.leaving]
        going = [it for it in old if it.stage is not Stage.READY]
        going = going or old[: max(spare + aim.max_unavailable, 0)]
    for replica in going:
        _retire(steps, [replica], Cause.DRAINED if replica.revision == aim.revision else Cause.REPLACED)

    # A failure's pause is known only once the replica has ended.
    if (
        aim.may_start
        and not any(it.overdue and it.revision == aim.revision for it in replicas)
        and now_s >= restart_at_s(aim)
    ):
        steps.start = _room_to_start(aim, replicas, len(staying), _unhandled(outgoing, steps))
    return steps


def _room_to_start(aim: Aim, replicas: Sequence[Seen], staying: int, outgoing: Sequence[Seen]) -> int:
    """Replicas that are on their way out still hold GPUs, and so count against an update's surge."""
    surge = max(ceil(aim.wanted * _SURGE), min(sum(it.leaving for it in outgoing), aim.wanted))
    room = max(aim.wanted - staying - len(outgoing), aim.wanted + surge - len(replicas))
    return max(min(aim.wanted - staying, room), 0)


def _is_done(replica: Seen, aim: Aim, now_s: float) -> bool:
    latest_s = min(replica.since_s + aim.drain_s, max(replica.leave_by_s, replica.since_s + LEAST_DRAIN_S))
    return replica.drained or now_s >= latest_s


def _has_failed(replica: Seen) -> bool:
    if replica.stage is Stage.UNHEALTHY:
        return replica.heard_s - replica.since_s >= UNHEALTHY_FOR_S
    return replica.overdue


def _must_leave(replica: Seen, aim: Aim, active: Sequence[Seen], now_s: float) -> bool:
    """With nobody to take over, it serves for as long as it can."""
    relieved = any(it.stage is Stage.READY and not it.leaving for it in active)
    return replica.leave_by_s - now_s <= (max(aim.drain_s, LEAST_DRAIN_S) if relieved else LEAST_DRAIN_S)


def _has_served(replica: Seen) -> bool:
    return replica.stage in (Stage.READY, Stage.UNHEALTHY)


def _worth(replica: Seen) -> tuple[bool, bool, float, int]:
    return replica.stage is Stage.READY, replica.stage is not Stage.WAITING, replica.load, -replica.number


def _retire(steps: Steps, replicas: Iterable[Seen], cause: Cause) -> None:
    for replica in _unhandled(replicas, steps):
        (steps.drain if _has_served(replica) else steps.stop)[replica.number] = cause


def _unhandled(replicas: Iterable[Seen], steps: Steps) -> list[Seen]:
    return [it for it in replicas if it.number not in steps.stop and it.number not in steps.drain]
