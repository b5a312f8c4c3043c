"""What a pod's status says of its member."""

import re
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from agents.logs.stamps import parse_time_ns
from agents.protocol import Ending, Launch
from agents.runtimes.inside import no_shell, unavailable
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.manifest import GATE, JOB, KEEPER, SETUP, is_wrapped, programs
from agents.runtimes.life import Course, Stop, describe_stop, own_ending

# A warden counts whole seconds, on its node's own clock.
EARLY_S = 5
_STOPPED, _KILLED, _NO_SHELL = "gpuyard:stopped", "gpuyard:killed", "gpuyard:no-shell"  # from the pod's scripts
_BAD_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_CANNOT_CREATE = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_CANNOT_RUN = ("StartError", "ContainerCannotRun")
_UNSEEN = ("Unknown", "ContainerStatusUnknown")
_PASSES = re.compile(r"QPS exceeded|failed to reserve container name|failed to sync \w+ cache")
_OVER_SCRATCH = re.compile(r"Pod ephemeral local storage usage exceeds|exceeded its local ephemeral storage limit")


class PodCourse(Course):
    """It is kept in an annotation of the pod."""

    released: bool = False  # set before the command may begin, so one that ran is never taken for one that did not
    pod_deadline: float | None = None  # the last that the pod is known to have


class Verdict(NamedTuple):
    ending: Ending
    detail: str
    code: int | None = None
    at: float | None = None  # by the node's clock, if it is known
    blames_node: bool = False
    helper_fault: str = ""


def state_of(pod: Json, container: str, kind: str) -> Json | None:
    """The details of a container that is `waiting`, `running` or `terminated`."""
    status = pod.get("status") or {}
    for entry in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        if entry["name"] == container:
            found: Json | None = (entry.get("state") or {}).get(kind)
            return found
    return None


def is_running(pod: Json, container: str) -> bool:
    return state_of(pod, container, "running") is not None


def has_begun(pod: Json, container: str) -> bool:
    return is_running(pod, container) or state_of(pod, container, "terminated") is not None


def is_over(pod: Json) -> bool:
    """The kubelet says so only when no container runs, and its resources are free."""
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def judge(pod: Json, launch: Launch, course: PodCourse, now: float, *, gone: bool = False) -> Verdict | None:
    """None while its program runs, or may yet."""
    over, disruption, ended = gone or is_over(pod), _disruption(pod, gone), _last_program(pod, launch)
    at = _seconds(ended.get("finishedAt")) if ended else None
    if ended and course.released and _ended_unaided(pod, launch, ended, at, disruption):
        return _of_program(ended, launch, course, now)._replace(at=at)
    if not (over or ended):
        return None if disruption and course.released else _obstacle(pod, launch, course, disruption)
    message = (pod.get("status") or {}).get("message") or ""
    if _OVER_SCRATCH.search(message):
        return Verdict(Ending.DISK_LIMIT, f"It wrote more than {_scratch(pod)} to its node's own disk.", at=at)
    if course.stop and course.released:
        return Verdict(course.stop.ending, describe_stop(course.stop, launch, killed=False), at=at)
    if course.released:
        return Verdict(Ending.VANISHED, f"Its pod {disruption or 'vanished, as when a node restarts'}.", at=at)
    if not disruption and (verdict := _failed_start(pod, launch)):
        return verdict
    detail = f"Its pod {disruption or 'ended before its command could start'}."
    return Verdict(Ending.TURNED_AWAY, detail, blames_node=not (gone or pod["metadata"].get("deletionTimestamp")))


def _last_program(pod: Json, launch: Launch) -> Json | None:
    """A setup that succeeded has ended nothing."""
    setup = state_of(pod, SETUP, "terminated")
    if setup and (setup.get("exitCode") or _word(setup) in (_STOPPED, _KILLED)):
        return setup
    return state_of(pod, JOB, "terminated")


def _ended_unaided(pod: Json, launch: Launch, ended: Json, at: float | None, disruption: str) -> bool:
    """Whether the cluster had no hand in it."""
    if ended.get("reason") in _UNSEEN:
        return False
    if not disruption or (is_wrapped(launch) and ended.get("exitCode") == 0):  # init.sh hides a 0 after its SIGTERM.
        return True
    began = _disrupted_at(pod)
    return _word(ended) in (_STOPPED, _KILLED) or (at is not None and began is not None and at < began - 1)


def _of_program(ended: Json, launch: Launch, course: PodCourse, now: float) -> Verdict:
    code, word = int(ended.get("exitCode") or 0) % 256, _word(ended)
    if ended.get("reason") in _CANNOT_RUN:
        return _cannot_start(ended)
    if word == _NO_SHELL:
        return Verdict(Ending.START_FAILED, no_shell(launch))
    # A job can write the warden's words itself, so they count only where there was a cause to stop it.
    if word in (_STOPPED, _KILLED):
        overdue = now >= min(course.deadline, course.pod_deadline or course.deadline) - EARLY_S
        if stop := course.stop or (Stop(ending=Ending.TIME_LIMIT, at=now) if overdue else None):
            return Verdict(stop.ending, describe_stop(stop, launch, killed=word == _KILLED), code)
    return Verdict(*own_ending(code, launch, out_of_memory=ended.get("reason") == "OOMKilled"), code)


def _obstacle(pod: Json, launch: Launch, course: PodCourse, disruption: str) -> Verdict | None:
    if disruption:
        return Verdict(Ending.TURNED_AWAY, f"Its pod {disruption}.")
    # A setup may run for hours before the keeper starts, and what has run was not turned away.
    has_run = course.released and any(has_begun(pod, container) for container in programs(launch))
    for container in (GATE, KEEPER, *programs(launch)):
        waiting = state_of(pod, container, "waiting") or {}
        reason, words = waiting.get("reason"), _cause(waiting)
        if reason not in (*_BAD_IMAGE, *_CANNOT_CREATE) or _PASSES.search(words):
            continue
        if container in (GATE, KEEPER):
            return _cannot_start(waiting) if has_run else _helper_failed(words)
        if reason in _BAD_IMAGE:
            return Verdict(Ending.IMAGE_UNAVAILABLE, str(unavailable(launch.image, words)))
        return _cannot_start(waiting)
    if (keeper := state_of(pod, KEEPER, "terminated")) and keeper.get("reason") in _CANNOT_RUN:
        return _cannot_start(keeper) if has_run else _helper_failed(_cause(keeper))
    return None


def _failed_start(pod: Json, launch: Launch) -> Verdict | None:
    if (gate := state_of(pod, GATE, "terminated")) and gate.get("exitCode") and gate.get("reason") not in _UNSEEN:
        return _helper_failed(_cause(gate))
    job = state_of(pod, JOB, "terminated") or {}
    if _word(job) == _NO_SHELL:
        return Verdict(Ending.START_FAILED, no_shell(launch))
    if job.get("reason") == "OOMKilled":
        return Verdict(*own_ending(137, launch, out_of_memory=True), 137)
    return _cannot_start(job) if job and job.get("reason") not in _UNSEEN else None


def _cannot_start(state: Json) -> Verdict:
    return Verdict(Ending.START_FAILED, f"Kubernetes could not start the container: {_cause(state)}.")


def _helper_failed(cause: str) -> Verdict:
    detail = f"The cluster could not start its helper container: {cause}."
    return Verdict(Ending.TURNED_AWAY, detail, blames_node=True, helper_fault=cause)


def _disruption(pod: Json, gone: bool) -> str:
    """What the cluster has done to it, if anything, as the rest of a sentence."""
    status = pod.get("status") or {}
    if reason := status.get("reason"):
        return f"was rejected by its node ({reason}): {_cause(status).removeprefix('Pod was rejected: ')}"
    if condition := _disruption_condition(pod):
        return f"was evicted ({condition.get('reason')}): {_cause(condition)}"
    return "was deleted" if gone or pod["metadata"].get("deletionTimestamp") else ""


def _disruption_condition(pod: Json) -> Json | None:
    """The condition comes a moment before the eviction, which may yet be refused."""
    if not (is_over(pod) or pod["metadata"].get("deletionTimestamp")):
        return None
    conditions = (pod.get("status") or {}).get("conditions") or ()
    return next((it for it in conditions if it["type"] == "DisruptionTarget" and it["status"] == "True"), None)


def _disrupted_at(pod: Json) -> float | None:
    metadata = pod["metadata"]
    if condition := _disruption_condition(pod):
        return _seconds(condition.get("lastTransitionTime"))
    # The kubelet's last word sets the grace to 0, and with it moves the time of deletion.
    due, grace_s = _seconds(metadata.get("deletionTimestamp")), metadata.get("deletionGracePeriodSeconds")
    return due - grace_s if due and grace_s else None


def _scratch(pod: Json) -> str:
    from_job = next(it for it in pod["spec"]["containers"] if it["name"] == JOB)["resources"]["limits"]
    return f"{round(float(parse_quantity(from_job.get('ephemeral-storage', 0))) / 2**30, 3):,g} GiB"


def _word(ended: Json) -> str:
    return str(ended.get("message") or "").strip()


def _cause(state: Json) -> str:
    words = str(state.get("message") or state.get("reason") or "no reason was given")
    return " ".join(re.sub(r"rpc error: code = \w+ desc = ", "", words).split())[:1_000].rstrip(".")


def _seconds(stamp: str | None) -> float | None:
    """The middle of the second, as Kubernetes keeps no less. It gives 1970 for a time that it does not know."""
    seconds = parse_time_ns(stamp) / 1e9 if stamp else 0
    return seconds + 0.5 if seconds > 0 else None
