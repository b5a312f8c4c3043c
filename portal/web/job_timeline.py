"""A job's attempts on one axis of time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import OuterRef, QuerySet, Subquery
from django.utils import timezone

from portal.web.formats import duration, percent
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.states import Reason, State

_MARKS = 5
_LEAST_WIDTH = 0.004
_ENDINGS: dict[str, tuple[str, str]] = {
    Reason.COMPLETED: ("Finished", "green"),
    Reason.IDLE: ("Stopped, unused", "grey"),
    Reason.CANCELLED: ("Cancelled", "grey"),
    Reason.DEPENDENCY_FAILED: ("Cancelled", "grey"),
    Reason.REPLACED: ("Replaced", "grey"),
    Reason.SCALED: ("Scaled away", "grey"),
    Reason.PREEMPTED: ("Preempted", "amber"),
    Reason.MOVED: ("Moved", "blue"),
    Reason.DRAINED: ("Node drained", "amber"),
    Reason.TURNED_AWAY: ("Turned away", "amber"),
    Reason.NODE_LOST: ("Node lost", "red"),
    Reason.GPU_FAILED: ("GPU failed", "red"),
    Reason.TIME_LIMIT: ("Time limit", "red"),
    Reason.OUT_OF_MEMORY: ("Out of RAM", "red"),
    Reason.GPUS_IDLE: ("Stopped, idle", "amber"),
}
_Phase = tuple[str, datetime, datetime]


@dataclass(frozen=True, slots=True)
class Lane:
    name: str
    words: str  # all that the drawing shows
    spans: list[dict[str, str]]
    checkpoints: list[dict[str, str]]
    outcome: str
    tone: str
    ends_at: str | None


@dataclass(frozen=True, slots=True)
class Timeline:
    lanes: list[Lane]
    marks: list[tuple[str, str]]


def with_waits(attempts: QuerySet[Attempt]) -> QuerySet[Attempt]:
    earlier = Attempt.objects.filter(task=OuterRef("task"), number=OuterRef("number") - 1)
    return attempts.annotate(requeued_at=Subquery(earlier.values("ended_at")))


def timeline_of(job: Job, attempts: Sequence[Attempt]) -> Timeline:
    """`attempts` are the latest first, and come from `with_waits`."""
    now = job.ended_at or timezone.now()
    phases = {attempt: list(_phases(job, attempt, now)) for attempt in reversed(attempts)}
    waiting_since = max((attempt.ended_at or now for attempt in attempts), default=job.submitted_at)
    moments = [moment for each in phases.values() for _, *ends in each for moment in ends]
    start, end = min([waiting_since, *moments]), max([now, *moments])

    def place(moment: datetime) -> float:
        return (moment - start).total_seconds() / ((end - start).total_seconds() or 1)

    def lane(name: str, own: list[_Phase], saved: list[datetime], outcome: tuple[str, str], *, ended: bool) -> Lane:
        spans = [
            {
                "phase": phase,
                "x": percent(min(place(began), 1 - _LEAST_WIDTH)),
                "width": percent(max(place(until) - place(began), _LEAST_WIDTH)),
                "words": f"{phase} {duration((until - began).total_seconds())}",
            }
            for phase, began, until in own
        ]
        checkpoints = [
            {"x": percent(place(at)), "words": f"Checkpoint at {_clock(at, '%d %b %H:%M:%S')}"} for at in saved
        ]
        words = [span["words"] for span in spans] + [f"{len(saved)} checkpoint{'s' * (len(saved) > 1)}"] * bool(saved)
        return Lane(name, ", ".join(words), spans, checkpoints, *outcome, percent(place(own[-1][2])) if ended else None)

    has_moved = len({attempt.cluster for attempt in attempts}) > 1
    lanes = [
        lane(
            _name(job, it) + f", {it.cluster}" * has_moved,
            own,
            _checkpoints(it),
            _outcome(job, it),
            ended=it.ended_at is not None,
        )
        for it, own in phases.items()
    ]
    # It waits now, or was ended while it waited.
    if job.state == State.QUEUED or not attempts:
        outcome = ("Never started", "grey") if job.has_ended else ("Waiting", "amber")
        name = "Next attempt" if attempts else "In the queue"
        lanes.append(lane(name, [("waiting", waiting_since, end)], [], outcome, ended=job.has_ended))
    length_s = (end - start).total_seconds()
    pattern = "%H:%M:%S" if length_s < 600 else "%H:%M" if length_s < 86_400 else "%d %b %H:%M"
    shares = [number / (_MARKS - 1) for number in range(_MARKS)] if length_s >= _MARKS else [0]
    return Timeline(lanes, [(percent(share), _clock(start + (end - start) * share, pattern)) for share in shares])


def _phases(job: Job, attempt: Attempt, now: datetime) -> Iterator[_Phase]:
    end = attempt.ended_at or now
    if not job.is_service:  # When a replica was first wanted is not kept.
        yield "waiting", min(vars(attempt)["requeued_at"] or job.submitted_at, attempt.started_at), attempt.started_at
    # A short program can have ended before the server hears that it runs.
    yield "starting", attempt.started_at, min(attempt.running_at or end, end)
    if attempt.running_at:
        yield "running", min(attempt.running_at, end), end


def _checkpoints(attempt: Attempt) -> list[datetime]:
    earlier = [datetime.fromtimestamp(at, UTC) for at in attempt.earlier_checkpoints]
    return [*earlier, attempt.checkpoint_at] if attempt.checkpoint_at else []


def _name(job: Job, attempt: Attempt) -> str:
    if job.is_service:
        return f"Replica {attempt.task.index}"
    if job.task_count > 1:
        return f"Task {attempt.task.index}" + f", try {attempt.number}" * (attempt.number > 1)
    return f"Attempt {attempt.number}"


def _outcome(job: Job, attempt: Attempt) -> tuple[str, str]:
    if attempt.ended_at is None:
        return attempt.task.state.capitalize(), "amber" if attempt.task.state == State.STOPPING else "blue"
    if job.is_service and attempt.reason == Reason.TIME_LIMIT:
        return _ENDINGS[Reason.COMPLETED]
    return _ENDINGS.get(attempt.reason, ("Failed", "red"))


def _clock(moment: datetime, pattern: str) -> str:
    return timezone.localtime(moment).strftime(pattern)
