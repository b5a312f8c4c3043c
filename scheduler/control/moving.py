"""Writes moves between clusters: those of a plan, and an operator's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

from django.db import transaction
from django.db.models import F, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from projects import changes
from projects.access import require_operator
from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.errors import Invalid
from projects.notices.services import notify
from projects.sql.reads import prepared
from scheduler import nudges
from scheduler.clusters.models import Move, MoveState
from scheduler.control.clusters import NOT_STARTED
from scheduler.control.lock import pause_ticks
from scheduler.control.memory import load_history
from scheduler.control.snapshot import load_snapshot
from scheduler.core import types as core
from scheduler.core.migration import move_by_hand
from scheduler.errors import AlreadyEnded, CannotMove
from scheduler.inventory.models import Cluster
from scheduler.jobs.models import Attempt, Job, Task
from scheduler.jobs.moves import add_event, lock_jobs
from scheduler.jobs.states import ENDED, Reason, State
from scheduler.jobs.stopping import stop_attempt
from scheduler.sharing.loading import PLACEMENTS, load_policy

MAX_REASON_CHARS = 200


def apply_moves(moves: Sequence[core.Move], job_of: Mapping[int, int]) -> None:
    """After the plan's starts. A move whose task has changed meanwhile is dropped."""
    by_job = sorted(moves, key=lambda move: job_of[move.id])
    for job_id, own in groupby(by_job, lambda move: job_of[move.id]):
        with transaction.atomic():
            job, planned = lock_jobs([job_id])[job_id], {move.id: move for move in own}
            live = Attempt.objects.filter(task__in=planned, ended_at=None, reason="").select_related("task")
            made = [
                _write(SYSTEM, job, attempt.task, move, attempt)
                for attempt in live
                if (move := planned[attempt.task_id]).placements or attempt.cluster == move.target
            ]
            _tell(job, made)


def settle_moves() -> None:
    """Notes where each move has led."""
    for pk, target, started_in in _unsettled():
        outcome = {None: MoveState.ENDED, target: MoveState.ARRIVED}.get(started_in, MoveState.DIVERTED)
        Move.objects.filter(pk=pk, outcome="").update(outcome=outcome)


def send_back(attempt: Attempt) -> str:
    """A move must not be the end of a task that cannot start where it led. Gives the cluster that it returns to."""
    job, task = attempt.job, attempt.task
    move = task.moves.order_by("id").last() if attempt.reason in NOT_STARTED and job.may_rerun else None
    if move is None or not move.source or move.target != attempt.cluster:
        return ""
    earlier = task.attempts.exclude(pk=attempt.pk)
    has_run_since = Q(number__gt=move.attempts, running_at__isnull=False)
    if earlier.filter(has_run_since | Q(number__gte=move.attempts, reason__in=NOT_STARTED)).exists():
        return ""  # The move is not to blame, or was itself a return.
    Move.objects.filter(pk=move.pk).update(outcome=MoveState.DIVERTED)
    reason = f"It could not start in {move.target}."
    back = core.Move(task.pk, move.target, move.source, cast(core.MoveCause, move.cause), reason)
    _tell(job, [_write(SYSTEM, job, task, back, None)])
    return move.source


@transaction.atomic
def move_job(*, actor: Actor, job: Job, cluster: Cluster, index: int | None = None, reason: str = "") -> Move:
    """A running task stops, with its place held. A waiting one then waits for that cluster alone."""
    require_operator(actor)
    if len(reason := " ".join(reason.split())) > MAX_REASON_CHARS:
        raise Invalid(f"Keep the reason to {MAX_REASON_CHARS} characters.", field="reason")
    pause_ticks()
    job = lock_jobs([job.pk])[job.pk]
    task = _task_to_move(job, index)
    loaded = load_snapshot(timezone.now(), history=load_history(), by_hand=task.pk)
    snapshot = loaded.snapshot
    if task.pk not in {it.id for it in (*snapshot.waiting, *(run.request for run in snapshot.running))}:
        raise CannotMove(f"Job {job.pk} waits for other jobs, its budget or its next try, and not for a cluster.")
    move = move_by_hand(snapshot, load_policy(), task.pk, cluster.name)
    if isinstance(move, core.Wait):
        raise CannotMove(f"Job {job.pk} cannot move to {cluster}: {move.message}.", field="cluster")
    why = f"{actor.name} moved it{f': {reason}' if reason else '.'}"
    task.moves.filter(outcome="", attempts=task.attempt_count).update(outcome=MoveState.DIVERTED)
    made = _write(actor, job, task, replace(move, reason=why), task.attempts.filter(ended_at=None).first())
    _tell(job, [made])
    nudges.ask_for_tick()
    return made


def _task_to_move(job: Job, index: int | None) -> Task:
    if job.has_ended:
        raise AlreadyEnded(f"Job {job.pk} has ended.")
    if job.is_service:
        raise CannotMove("A service moves by an update, with no break: give it another placement.clusters.")
    if (
        task := (job.tasks if index is None and job.task_count == 1 else job.tasks.filter(index=index)).first()
    ) is None:
        fault = "is an array, so say which task to move" if index is None else f"has no task {index}"
        raise Invalid(f"Job {job.pk} {fault}.", field="task")
    if task.state in (*ENDED, State.STOPPING):
        raise CannotMove(f"It {'has ended' if task.state in ENDED else 'is stopping'}.")
    if task.state != State.QUEUED and not job.may_rerun:
        raise CannotMove(f"Job {job.pk} would not run again, as its job file says rerun: false.")
    return task


def _write(actor: Actor, job: Job, task: Task, move: core.Move, attempt: Attempt | None) -> Move:
    """With no placements, `attempt` is the one that the move has led to, if any."""
    arrived = attempt is not None and not move.placements
    made = Move.objects.create(
        job=job,
        task=task,
        attempts=task.attempt_count - arrived,
        source=move.source,
        target=move.target,
        was_running=bool(move.placements),
        cause=move.cause,
        reason=move.reason,
        placements=PLACEMENTS.dump_python(move.placements, mode="json"),
        outcome=MoveState.ARRIVED if arrived else "",
    )
    if attempt and move.placements:
        stop_attempt(job, attempt, Reason.MOVED, f"It moves from {move.source} to {move.target}. {move.reason}")
    details = {"task": task.index, "source": move.source, "to": move.target, "cause": move.cause, "reason": move.reason}
    record(actor, "job.moved", target=job, project=job.project, **details)
    return made


def _tell(job: Job, made: Sequence[Move]) -> None:
    """An array's tasks may move by the thousand, so its owner hears of it once an hour."""
    if not made:
        return
    first, is_array = made[0], job.task_count > 1
    if is_array or not first.was_running:  # Otherwise its stop is an event already.
        who = "It" if not is_array else f"Task {first.task.index}" + f" and {len(made) - 1:,} more" * (len(made) > 1)
        add_event(job, Reason.MOVED, f"{who} moved to {first.target}. {first.reason}")
    then = " It is stopped and started again there, which costs no retry." * first.was_running
    title = f"{'Tasks of job' if is_array else 'Job'} {job.pk} moved to {first.target}: {job.name}"
    key = f"moved:{job.pk}:{timezone.now():%Y-%m-%d %H}" if is_array else ""
    notify([job.owner], title, first.reason + then, f"/jobs/{job.pk}/", key=key)
    changes.announce(changes.POOL)


@prepared
def _unsettled() -> QuerySet[Move, Any]:
    over = Q(task__attempt_count__gt=F("attempts")) | Q(task__state__in=ENDED)
    following = Attempt.objects.filter(task=OuterRef("task"), number=OuterRef("attempts") + 1)
    ended = Move.objects.filter(over, outcome="").annotate(started_in=Subquery(following.values("cluster")))
    return ended.values_list("id", "target", "started_in")
