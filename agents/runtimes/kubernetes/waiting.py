"""Why a pod has not started yet. Its status says nothing of that, so its events are read."""

from typing import NamedTuple

from agents.errors import CannotStart
from agents.protocol import Ending
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.manifest import JOB, SETUP

STUCK_FOR_S = 180
_TROUBLES = {
    "FailedMount": "Its volumes cannot be mounted",
    "FailedAttachVolume": "Its volumes cannot be attached",
    "FailedCreatePodSandBox": "Its node cannot make the pod",
    "NetworkNotReady": "Its node's network is not ready",
}


class Holdup(NamedTuple):
    pulling: bool = False
    trouble: str = ""


def holdup(events: list[Json]) -> Holdup:
    """A trouble that a later step has overcome is none."""
    reasons = {(event.get("reason"), event["involvedObject"].get("fieldPath", "")) for event in events}
    pulls = {path for reason, path in reasons if reason == "Pulling" and ("Pulled", path) not in reasons}
    if pulls or any(reason in ("Pulled", "Created", "Started") for reason, _ in reasons):
        return Holdup(pulling=any(path.endswith((f"{{{JOB}}}", f"{{{SETUP}}}")) for path in pulls))
    troubles = [event for event in events if event.get("reason") in _TROUBLES]
    if not troubles:
        return Holdup()
    last = max(troubles, key=lambda event: event.get("lastTimestamp") or "")
    return Holdup(trouble=f"{_TROUBLES[last['reason']]}: {str(last.get('message', ''))[:1_000].rstrip('.')}.")


def require_progress(found: Holdup, *, is_taken_up: bool, waited_s: float) -> None:
    """A pull may take as long as it likes."""
    if waited_s > STUCK_FOR_S and (found.trouble or not is_taken_up):
        raise CannotStart(found.trouble or "Its node's kubelet did not take up its pod.", Ending.TURNED_AWAY)
