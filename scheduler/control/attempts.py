"""What follows from a member's news: its gang starts, stops or ends, and its task moves on."""

from collections import defaultdict
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from agents.protocol import Ending, MemberReport, Phase
from projects.models import Volume
from projects.sql.reads import prepared
from projects.sql.running import run
from projects.sql.writes import unsaved, update
from scheduler import nudges
from scheduler.control.checkpoints import remember_checkpoint
from scheduler.control.launchers import LED_BY_RANK_0
from scheduler.control.metering import meter
from scheduler.control.moving import send_back
from scheduler.control.turned_away import requeue_turned_away
from scheduler.costs.counts import note_counts
from scheduler.costs.credits import credit_lost_work
from scheduler.jobs.logs import last_lines
from scheduler.jobs.models import Attempt, Job, Member, UnlearnedAttempt
from scheduler.jobs.moves import lock_jobs, move_task
from scheduler.jobs.states import MAX_LOSSES, RETRIED, Reason, State
from scheduler.jobs.stopping import nudge_members, stop_attempt
from scheduler.jobs.units import format_duration, format_size
from scheduler.serving.replicas import note_running, settle_replica

_PHASES = [Member.ASSIGNED, Phase.PREPARING, Phase.READY, Phase.RUNNING, Phase.EXITED]
_RELEASE = """
    WITH claims AS (UPDATE scheduler_claim SET released_at = $2 WHERE member_id = ANY($1) AND released_at IS NULL)
    UPDATE scheduler_member SET released = true, unfinished_lines = '[]' WHERE id = ANY($1)
"""
_GOOD_ENDS: dict[str, State] = {
    Reason.COMPLETED: State.SUCCEEDED,
    Reason.IDLE: State.SUCCEEDED,
    Reason.CANCELLED: State.CANCELLED,
}


@dataclass(frozen=True, slots=True)
class Change:
    job_id: int
    attempt_id: int
    report: MemberReport
    at: datetime


def is_news(known_phase: str, report: MemberReport) -> bool:
    """Phases only go forward, which makes a late or repeated report harmless."""
    return _PHASES.index(report.phase) > _PHASES.index(known_phase)


def lost(member_id: int, detail: str) -> MemberReport:
    return MemberReport(id=member_id, phase=Phase.EXITED, ending=Ending.VANISHED, detail=detail)


def time_limit_message(job: Job) -> str:
    return f"It reached its time limit of {format_duration(job.time_limit_s)}. Give it a longer time_limit."


def apply_changes(changes: Sequence[Change]) -> None:
    """Call it in a transaction."""
    if not changes:
        return
    jobs = lock_jobs({change.job_id for change in changes})
    by_attempt = defaultdict(list)
    for change in changes:
        by_attempt[change.attempt_id].append(change)
    gangs: dict[int, dict[int, Member]] = defaultdict(dict)
    for member in _members_of(list(by_attempt)):
        gangs[member.attempt_id][member.pk] = member
    over: dict[Attempt, list[Member]] = {}
    for attempt in _live_attempts(list(by_attempt)):
        attempt.job, members = jobs[attempt.job_id], gangs[attempt.pk]
        for member in members.values():
            member.attempt = attempt
        for change in by_attempt[attempt.pk]:
            member = members[change.report.id]
            if change.report.ending:
                note_counts(member, change.report.totals)
            if has_just_ended := change.report.ending and not member.exited_at:
                # The meter stops here, however long its log and outputs take to arrive.
                member.exited_at = max(change.at, member.metered_until)
            if is_news(member.phase, change.report):
                if change.report.phase == Phase.EXITED and not _ends_its_task(members, change.report):
                    remember_checkpoint(attempt, change.report, had_run=member.phase == Phase.RUNNING)
                _note(member, change)
                _advance(attempt, gang := list(members.values()), member, change.report)
                if all(other.phase == Phase.EXITED for other in gang):
                    over[attempt] = gang
            elif has_just_ended:
                update(member, "exited_at", "counted")
    _end_together(over)


@prepared
def _live_attempts(ids: list[int]) -> QuerySet[Attempt]:
    return Attempt.objects.filter(pk__in=ids, ended_at=None).select_related("task")


@prepared
def _members_of(attempt_ids: list[int]) -> QuerySet[Member]:
    own = (field.name for field in Member._meta.fields)
    members = Member.objects.filter(attempt__in=attempt_ids).select_related("node")
    return members.only(*own, "node__name", "node__agent", "node__runtime", "node__telemetry")


def _ends_its_task(members: Sized, report: MemberReport) -> bool:
    return len(members) == 1 and report.ending == Ending.EXIT and report.exit_code == 0


def _note(member: Member, change: Change) -> None:
    member.phase = change.report.phase
    if member.phase == Phase.EXITED:
        member.ending, member.exit_code = change.report.ending or Ending.EXIT, change.report.exit_code
        member.exited_at = max(member.exited_at or change.at, member.metered_until)
    update(member, "phase", "ending", "exit_code", "exited_at", "counted")


def _advance(attempt: Attempt, gang: list[Member], member: Member, report: MemberReport) -> None:
    job = attempt.job
    if attempt.task.state == State.STARTING and all(map(_has_run, gang)):
        move_task(job, attempt.task, to=State.RUNNING, reason=Reason.STARTED, message=f"Runs on {_nodes(gang)}.")
        attempt.running_at = attempt.running_at or timezone.now()
        update(attempt, "running_at")
        if job.is_service:
            note_running(attempt.task)
        if not job.simulated and (volumes := list(job.spec.get("volumes", ()))):
            Volume.objects.filter(project=job.project_id, name__in=volumes, folder_made=False).update(folder_made=True)
    elif len(gang) > 1 and all(other.phase == Phase.READY for other in gang):
        nudge_members(attempt)
    if member.phase != Phase.EXITED:
        return

    all_exited = all(other.phase == Phase.EXITED for other in gang)
    if attempt.reason == Reason.TIME_LIMIT and _failed_in_time(member, attempt):
        # After an outage the tick can see the deadline before the node has told what happened first.
        attempt.reason = ""
    if not _succeeded(member) and (not attempt.reason or _failed_earlier(attempt, gang, member)):
        reason, message = _cause(job, member, report.detail)
        if len(gang) > 1:
            message = f"Rank {member.rank} on {member.node}: {message}"
        attempt.exit_code = member.exit_code
        attempt.failure = {"rank": member.rank, "node": member.node.name, "last_lines": last_lines(attempt, member)}
        if not (attempt.reason or all_exited):
            stop_attempt(job, attempt, reason, message)
        attempt.reason, attempt.message = reason, message
        update(attempt, "reason", "message", "exit_code", "failure")
    elif len(gang) == 1:
        attempt.exit_code = member.exit_code
    elif _leads(job, member) and _succeeded(member) and not all_exited:
        stop_attempt(job, attempt, Reason.COMPLETED, "Rank 0 has finished, so the others are being stopped.")


def _failed_earlier(attempt: Attempt, gang: list[Member], member: Member) -> bool:
    """A rank that loses a peer fails too, and may be heard first: long before, if the peer's node has died."""
    if attempt.reason != Reason.EXIT_CODE or not attempt.failure or member.ending == Ending.STOPPED:
        return False
    blamed = gang[attempt.failure["rank"]]
    return bool(member.exited_at and blamed.exited_at and member.exited_at < blamed.exited_at)


def _leads(job: Job, member: Member) -> bool:
    is_led = job.is_service or job.spec.get("framework") in LED_BY_RANK_0
    return member.rank == 0 and is_led and not job.simulated


def _has_run(member: Member) -> bool:
    ran_and_ended = (Ending.EXIT, Ending.OUT_OF_MEMORY, Ending.DISK_LIMIT)
    return member.phase == Phase.RUNNING or member.ending in ran_and_ended


def _succeeded(member: Member) -> bool:
    return member.ending == Ending.EXIT and member.exit_code == 0


def _failed_in_time(member: Member, attempt: Attempt) -> bool:
    by_itself = member.ending not in (Ending.STOPPED, Ending.TIME_LIMIT) and not _succeeded(member)
    return by_itself and member.exited_at is not None and member.exited_at < attempt.deadline


def _nodes(gang: list[Member]) -> str:
    return str(gang[0].node) if len(gang) == 1 else f"{len(gang)} nodes"


def _cause(job: Job, member: Member, detail: str) -> tuple[Reason, str]:
    match member.ending:
        case Ending.TIME_LIMIT:
            return Reason.TIME_LIMIT, time_limit_message(job)
        case Ending.OUT_OF_MEMORY:
            limit = format_size(member.memory_mib)
            return (
                Reason.OUT_OF_MEMORY,
                f"It ran out of memory at its limit of {limit}. Ask for more in resources.memory.",
            )
        case Ending.DISK_LIMIT:
            return Reason.DISK_LIMIT, f"{detail or 'It filled its scratch disk.'} Keep large files on a volume."
        case Ending.IMAGE_UNAVAILABLE:
            return Reason.IMAGE_UNAVAILABLE, detail or f"The image {job.image} could not be pulled."
        case Ending.START_FAILED:
            return Reason.START_FAILED, detail or "The container could not be started."
        case Ending.TURNED_AWAY:
            return Reason.TURNED_AWAY, detail or f"The cluster did not take its pod on {member.node}."
        case Ending.VANISHED | Ending.STOPPED:
            return Reason.NODE_LOST, detail or f"Its container on {member.node} disappeared."
    return Reason.EXIT_CODE, f"The program exited with code {member.exit_code}."


def _end_together(gangs: dict[Attempt, list[Member]]) -> None:
    """Release each gang's resources and post its last charges, together and so exactly once."""
    ends = {attempt: _last_moments(attempt, gang) for attempt, gang in gangs.items()}
    charged = [held_until for attempt, (_, held_until) in ends.items() if attempt.reason != Reason.TURNED_AWAY]
    if charged:
        meter({member: moment for held_until in charged for member, moment in held_until.items()}, last=True)
    for attempt, gang in gangs.items():
        _end(attempt, gang, *ends[attempt])


def _last_moments(attempt: Attempt, gang: list[Member]) -> tuple[datetime, dict[Member, datetime]]:
    ended_at = max(max(member.exited_at or attempt.started_at, member.metered_until) for member in gang)
    # A gang holds all its nodes to the end, but nobody pays for a node after it was last heard.
    held_until = dict.fromkeys(gang, ended_at)
    held_until |= {member: member.exited_at for member in gang if member.ending == Ending.VANISHED and member.exited_at}
    return ended_at, held_until


def _end(attempt: Attempt, gang: list[Member], ended_at: datetime, held_until: dict[Member, datetime]) -> None:
    for moment in set(held_until.values()):
        run(_RELEASE, [member.pk for member in gang if held_until[member] == moment], moment)

    # A program that finished by itself just before an order to stop has done its work.
    deciders = gang[:1] if _leads(attempt.job, gang[0]) else gang
    if all(map(_succeeded, deciders)) and attempt.reason != Reason.CANCELLED:
        attempt.failure = None
        message = "The simulation ran its course." if attempt.job.simulated else "The program exited with code 0."
        attempt.reason, attempt.message, attempt.exit_code = Reason.COMPLETED, message, 0
    attempt.ended_at = ended_at
    lesson = unsaved(UnlearnedAttempt, attempt_id=attempt.pk)
    update(attempt, "ended_at", "reason", "message", "exit_code", "failure", adding=lesson)
    credit_lost_work(attempt, gang)
    if attempt.job.is_service:
        settle_replica(attempt)
    else:
        _settle_task(attempt, gang)
    nudges.ask_for_tick()


def _settle_task(attempt: Attempt, gang: list[Member]) -> None:
    job, task, reason, message = attempt.job, attempt.task, attempt.reason, attempt.message
    state = _GOOD_ENDS.get(reason, State.FAILED)
    if reason in (Reason.PREEMPTED, Reason.DRAINED, Reason.NODE_LOST, Reason.GPU_FAILED) and not job.may_rerun:
        message = f"{message} Its job file says rerun: false."
    elif reason in (Reason.PREEMPTED, Reason.MOVED, Reason.DRAINED):
        state, message = State.QUEUED, f"{message} It will run again."
    elif reason in (Reason.NODE_LOST, Reason.GPU_FAILED):
        task.losses += 1
        if task.losses <= MAX_LOSSES:
            state, message = State.QUEUED, f"{message} It will run again."
    elif reason == Reason.TURNED_AWAY:
        state, message = requeue_turned_away(attempt, gang)
    elif source := send_back(attempt):
        state, message = State.QUEUED, f"{message} It goes back to {source}."
    elif reason in RETRIED:
        task.failures += 1
        if task.failures <= job.retries:
            state, message = State.QUEUED, f"{message} Retry {task.failures} of {job.retries} follows."
    task.exit_code = None if state == State.QUEUED else attempt.exit_code
    move_task(job, task, to=state, reason=reason, message=message, at=attempt.ended_at)
