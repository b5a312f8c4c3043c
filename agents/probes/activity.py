"""Whether a member's GPUs are at work."""

from collections.abc import Mapping
from typing import NamedTuple

BUSY_FROM = 0.05  # utilisation
LONGEST_GAP_S = 30  # Two readings further apart say nothing of the time between.


class Activity(NamedTuple):
    """The shares of a member's GPUs that were seen busy, and idle. The rest gave no reading."""

    at: float
    busy: float
    idle: float


def activity_of(at: float, utilisation: Mapping[str, float | None], holders: Mapping[str, int]) -> Activity:
    """The work on a shared GPU may be another member's, so only its idleness is known."""
    known = {uuid: share for uuid, share in utilisation.items() if share is not None}
    busy = sum(share >= BUSY_FROM and holders[uuid] == 1 for uuid, share in known.items())
    idle = sum(share < BUSY_FROM for share in known.values())
    return Activity(at, busy / len(utilisation), idle / len(utilisation))


def seconds_between(earlier: Activity, later: Activity) -> tuple[float, float]:
    """Busy and idle. Each reading stands for the half of the time that is nearer to it."""
    half_s = (later.at - earlier.at) / 2 if later.at - earlier.at <= LONGEST_GAP_S else 0
    return half_s * (earlier.busy + later.busy), half_s * (earlier.idle + later.idle)
