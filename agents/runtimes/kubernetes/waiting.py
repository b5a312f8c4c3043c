"""Why a pod has not started yet. Its status says nothing of that, so its events are read."""

from typing import NamedTuple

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
    of_volume: bool = False  # which may be this project's alone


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
    trouble = f"{_TROUBLES[last['reason']]}: {str(last.get('message', ''))[:1_000].rstrip('.')}."
    return Holdup(trouble=trouble, of_volume=last["reason"] in ("FailedMount", "FailedAttachVolume"))


def stuck(found: Holdup, *, is_taken_up: bool, waited_s: float) -> str:
    """Why to give it up, if it is time. A pull may take as long as it likes."""
    if waited_s <= STUCK_FOR_S:
        return ""
    return found.trouble or ("" if is_taken_up else "Its node's kubelet did not take up its pod.")
