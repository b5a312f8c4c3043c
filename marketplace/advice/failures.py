"""Why a job failed, in plain words, with the evidence and the next step."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

from marketplace.advice import signs
from marketplace.advice.pool import gpu_kinds, most_memory_mib
from marketplace.quoting.results import Change
from projects.sealing.keys import CannotOpen
from scheduler.jobs.error_lines import plain
from scheduler.jobs.log_chunks import Line
from scheduler.jobs.logs import end_of
from scheduler.jobs.models import Attempt, Job, Member
from scheduler.jobs.queries import resources_of, with_members
from scheduler.jobs.states import RETRIED, Reason, State
from scheduler.jobs.units import MAX_DURATION_S, format_duration, format_size

# A launcher's own report of eight failed processes can follow the cause by some hundred lines.
_LINES_READ = 500
_EVIDENCE_CHARS = 600
_FAULTS = (*RETRIED, Reason.DISK_LIMIT, Reason.TIME_LIMIT, Reason.UNHEALTHY)
# A shell's own codes, and 128 plus SIGILL, SIGABRT, SIGBUS, SIGFPE or SIGSEGV.
_CAUSE_OF_CODE = {126: "permission", 127: "missing_command"} | {128 + number: "crash" for number in (4, 6, 7, 8, 11)}
_KILLED = 128 + 9
_BY_CAUSE = {sign.cause: sign for sign in signs.SIGNS}
_NOT_YOURS = "This is not your program's fault, and the lost work is credited."
# For each reason that needs no look at the log: the title, the explanation and the next step.
_PLAIN: dict[str, tuple[str, str, str]] = {
    Reason.NODE_LOST: (
        "Its node was lost",
        f"The machine stopped answering, or the job's container vanished from it. {_NOT_YOURS}",
        "Run it again. Save checkpoints in $GPUYARD_CHECKPOINT_DIR, so that a new attempt goes on from the last one.",
    ),
    Reason.TURNED_AWAY: (
        "Its cluster turned a pod away",
        "Kubernetes did not take one of its pods. This is not your program's fault, and nothing is charged.",
        "Run it again. Without rerun: false, GPUyard does that by itself.",
    ),
    Reason.GPU_FAILED: (
        "Its GPU failed",
        f"The GPU reported a hardware fault, and was taken out of service. {_NOT_YOURS}",
        "Run it again: it will get another GPU.",
    ),
    Reason.PREEMPTED: (
        "It made way for another job",
        "It was preempted, and its job file does not let it be run again.",
        "Run it again. Without rerun: false, GPUyard does that by itself.",
    ),
    Reason.DRAINED: (
        "Its node was taken out of service",
        "An operator drained the node, and the job file does not let it be run again.",
        "Run it again. Without rerun: false, GPUyard does that by itself.",
    ),
    Reason.DISK_LIMIT: (
        "It filled its scratch disk",
        "It wrote more outside its volumes than its node allows one job.",
        "Keep data sets, caches and checkpoints on a volume.",
    ),
    Reason.VOLUME_FULL: (
        "A volume passed its quota",
        "A volume that it could write to grew past its quota, by its own writing or by another job's.",
        "Delete files on the project's Volumes page, or ask a manager for a larger quota, and run it again.",
    ),
    Reason.START_FAILED: (
        "It could not be started",
        "The node could not set the job up, so the program never ran.",
        "Put right what the evidence names, such as the command, a secret or a volume, and run it again.",
    ),
    Reason.BUDGET: (
        "Its budget ran out",
        "A hard budget could no longer pay for it, so it was stopped.",
        "Ask the project's manager for more, and run it again.",
    ),
    Reason.MAX_COST: (
        "It reached its cost limit",
        "It was stopped before it could cost more than its max_cost.",
        "Run it again with a higher max_cost, or with fewer or cheaper GPUs.",
    ),
    Reason.UNHEALTHY: (
        "It did not pass its health check",
        "Its replicas did not answer in time, or kept failing.",
        "Check that it listens on $GPUYARD_SERVICE_PORT. If it is slow to load, raise service.start_within.",
    ),
    Reason.DEPENDENCY_FAILED: (
        "A job that it waited for ended otherwise",
        "It never started, and cost nothing.",
        "Put the earlier job right, and submit this one again after the new one.",
    ),
    Reason.GPUS_IDLE: (
        "It was stopped for leaving its GPUs idle",
        "Its queue takes back GPUs that do no work. It was told to save a checkpoint first.",
        "Resume it on its page, or with gpuyard idle resume. Do work that needs no GPU in a job of its own.",
    ),
}
_IMAGE_STEPS = (
    (
        r"not allowed|not permitted|allowed registr",
        "Use an image from a registry that this pool allows, or ask an operator to allow this one.",
    ),
    (
        r"denied|unauthori[sz]ed|authenticat|login|forbidden",
        "Check the name. If the image is private, give the project a login for its registry.",
    ),
    (r"not found|unknown|invalid|not an image", "Check the image's name and tag."),
    (r"toomanyrequests|rate limit", "The registry is limiting pulls. Wait, or give the project a login for it."),
    (r"", "Check the image's name. If it is right, the node cannot reach the registry: tell an operator."),
)


@dataclass(frozen=True, slots=True)
class Evidence:
    text: str
    seq: int | None = None  # its line in the log, if it is one
    rank: int | None = None
    task: int | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    title: str
    explanation: str
    next_step: str
    evidence: Evidence
    fix: str = ""  # what `change` does, such as "a time limit of 8h"
    change: Change = field(default_factory=dict)
    attempt: int | None = None
    task: int | None = None


def explain_failure(job: Job) -> Failure | None:
    """Of a job that has failed; or, while it goes on, of its latest attempt that did and has not been made good."""
    attempts = with_members(job.attempts.select_related("task").exclude(ended_at=None))
    if not job.has_ended:
        serves_well = job.is_service and job.state == State.RUNNING and job.reason != Reason.UPDATE_HALTED
        if serves_well or job.reason == Reason.CANCELLED:
            return None
        attempt = attempts.filter(reason__in=_FAULTS).exclude(task__state=State.SUCCEEDED).last()
        return _of_attempt(job, attempt) if attempt else None
    if job.state != State.FAILED and job.reason != Reason.DEPENDENCY_FAILED:
        return None
    if job.is_service:
        attempt = attempts.filter(reason__in=_FAULTS).last() if job.reason == Reason.UNHEALTHY else None
    else:  # An array's message names its first failed task.
        first = job.tasks.filter(state=State.FAILED).order_by("id").values("id")[:1]
        attempt = attempts.filter(task__in=first, reason=job.reason).last()
    return _of_attempt(job, attempt) if attempt else _of_reason(job, job.reason, job.message)


def _of_attempt(job: Job, attempt: Attempt) -> Failure:
    members = list(attempt.members.all())
    member = members[attempt.failure["rank"] if attempt.failure else 0] if members else None
    if member and attempt.reason == Reason.EXIT_CODE:
        failure = _of_program(job, attempt, member)
    elif member and attempt.reason == Reason.OUT_OF_MEMORY:
        failure = _with_more_memory(job, member, _of_sign(signs.MEMORY, Evidence(attempt.message)))
    elif attempt.reason == Reason.TIME_LIMIT:
        failure = _of_time_limit(job, attempt.message, attempt)
    else:
        failure = _of_reason(job, attempt.reason, attempt.message)
    return replace(failure, attempt=attempt.number, task=attempt.task.index)


def _of_reason(job: Job, reason: str, message: str) -> Failure:
    evidence = Evidence(message)
    if reason == Reason.TIME_LIMIT:
        return _of_time_limit(job, message, None)
    if reason == Reason.IMAGE_UNAVAILABLE:
        words = message.replace(job.image, "")
        step = next(step for pattern, step in _IMAGE_STEPS if re.search(pattern, words, re.IGNORECASE))
        explanation = f"The node could not get the image {job.image}, so the program never ran."
        return Failure("image", "Its image could not be pulled", explanation, step, evidence)
    other = ("It was stopped", "GPUyard ended it, for the reason below.", "Put that right, and run it again.")
    failure = Failure(str(reason), *_PLAIN.get(reason, other), evidence)
    if reason == Reason.MAX_COST and job.max_cost:
        doubled = f"{(2 * job.max_cost).normalize():f}"
        return replace(failure, fix=f"a max_cost of {doubled}", change={"max_cost": doubled})
    return failure


def _of_program(job: Job, attempt: Attempt, member: Member) -> Failure:
    lines: list[Line] = []
    # An earlier release did not note where a member's lines end, but kept the last ones with the attempt.
    if member.last_log_seq:
        with suppress(CannotOpen):
            lines = end_of(attempt, member, _LINES_READ)
    texts = [line.text for line in lines] or (attempt.failure or {}).get("last_lines", [])
    sign, place = signs.find_cause(texts)
    evidence, code = Evidence(attempt.message), attempt.exit_code
    if code == _KILLED and sign is not signs.MEMORY:  # It had no time for last words, so an error was an earlier one.
        sign = place = None
    if place is not None:
        text = plain(texts[place]).strip()[:_EVIDENCE_CHARS]
        evidence = Evidence(text, lines[place].seq if lines else None, member.rank, attempt.task.index)
    if sign is None and code in _CAUSE_OF_CODE:
        sign = _BY_CAUSE[_CAUSE_OF_CODE[code]]
    if sign is signs.GPU_MEMORY:
        return _with_more_gpu_memory(job, member, _of_sign(sign, evidence))
    if sign is signs.MEMORY:
        return _with_more_memory(job, member, _of_sign(sign, evidence))
    if sign is _BY_CAUSE["no_gpu"] and not member.claims.all():
        return replace(_of_sign(sign, evidence), fix="one GPU", change={"resources": {"gpus": 1}})
    if sign:
        return _of_sign(sign, evidence)
    if code == _KILLED:
        explanation = "It got SIGKILL, and not from GPUyard. Most often the system has killed a process for its memory."
        failure = Failure("killed", "The program was killed", explanation, signs.MEMORY.next_step, evidence)
        return _with_more_memory(job, member, failure)
    if job.log_expired_at:
        explanation = f"It exited with code {code}. Its log has expired, and cannot show why."
        return Failure("program", "The program failed", explanation, "Run it again for a new log.", evidence)
    if not texts and not member.last_log_seq:
        explanation = f"It exited with code {code}, and left no line in the log."
        step = "Check its command. To see where it stops, have it print as it goes."
        return Failure("program", "The program failed", explanation, step, evidence)
    if place is None:
        explanation = f"It exited with code {code}, and its last lines name no error."
        return Failure("program", "The program failed", explanation, "Read the end of its log.", evidence)
    explanation = f"It reported an error of its own, and exited with code {code}."
    step = "Read the lines that lead up to this one, put the program or its input right, and run it again."
    return Failure("program", "The program failed", explanation, step, evidence)


def _of_sign(sign: signs.Sign, evidence: Evidence) -> Failure:
    return Failure(sign.cause, sign.title, sign.explanation, sign.next_step, evidence)


def _with_more_memory(job: Job, member: Member, failure: Failure) -> Failure:
    model = next((claim.device.model for claim in member.claims.all()), "")
    more = min(2 * member.memory_mib, most_memory_mib(job, model) // 1024 * 1024)
    failure = replace(failure, explanation=f"{failure.explanation} It had {format_size(member.memory_mib)}.")
    if more <= member.memory_mib:
        return replace(failure, next_step=f"{failure.next_step} No such node has more.")
    step = f"Ask for more in resources.memory. Or {_lower_first(failure.next_step)}"
    size = format_size(more)
    return replace(failure, next_step=step, fix=f"{size} of RAM", change={"resources": {"memory": size}})


def _with_more_gpu_memory(job: Job, member: Member, failure: Failure) -> Failure:
    claim, asked = next(iter(member.claims.all()), None), resources_of(job)
    if claim is None or not (had_mib := claim.device.memory_mib):
        return failure
    had = f"{claim.device.model} {claim.device.mig_profile}".strip()
    is_share = 0 < asked["gpus"] < 1
    where = "It shared" if is_share else "It ran on"
    failure = replace(failure, explanation=f"{failure.explanation} {where} {had}, with {had_mib / 1024:.0f} GiB.")
    if is_share:
        return replace(failure, fix="a whole GPU", change={"resources": {"gpus": 1}})
    gpus = asked["gpus"] or 1
    larger = next((kind for kind in gpu_kinds(job, gpus) if kind.memory_mib > 1.15 * had_mib), None)
    if larger is None:
        return replace(
            failure, next_step=f"{failure.next_step} No GPU here has more, so a larger model needs sharding."
        )
    size = format_size(math.ceil(larger.memory_mib / 1024) * 1024)
    return replace(
        failure,
        next_step=f"{failure.next_step} Or ask for a larger GPU, such as {larger.model}.",
        fix=f"{size} of GPU memory",
        change={"resources": {"gpus": gpus, "gpu_memory": size, "gpu_models": None, "mig": None}},
    )


def _of_time_limit(job: Job, message: str, attempt: Attempt | None) -> Failure:
    limit_s, wanted_s = job.time_limit_s, 2.0 * job.time_limit_s
    explanation = f"It was still running after {format_duration(limit_s)}, so it was stopped."
    progress = (attempt and attempt.progress) or {}
    if 0 < progress.get("done", 0) < (progress.get("total") or 0):
        share = progress["done"] / progress["total"]
        explanation += f" It had reported {share:.0%} of its work done."
        wanted_s = 1.25 * limit_s / max(share, 0.01)
    step_s = 3600 if wanted_s > 3 * 3600 else 60
    longer_s = min(math.ceil(wanted_s / step_s) * step_s, job.queue.max_time_limit_s or MAX_DURATION_S)
    failure = Failure("time_limit", "It reached its time limit", explanation, "", Evidence(message))
    if longer_s <= limit_s:
        step = f"The queue {job.queue} allows no more. Use another, or keep checkpoints on a volume and work in parts."
        return replace(failure, next_step=step)
    step = "Run it again with a longer time_limit. While a job still runs, gpuyard extend gives it more time."
    longer = format_duration(longer_s)
    return replace(failure, next_step=step, fix=f"a time limit of {longer}", change={"time_limit": longer})


def _lower_first(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]
