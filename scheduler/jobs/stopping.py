"""Telling attempts to stop. Their resources stay held until their nodes confirm it. The caller locks the job."""

from agents.protocol import Phase
from scheduler import nudges
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.moves import end_queued_tasks, move_service, move_task
from scheduler.jobs.states import Reason, State

# These end the whole job, so they replace an earlier cause after which it would have run again.
_FINAL = {
    Reason.CANCELLED: State.CANCELLED,
    Reason.DEPENDENCY_FAILED: State.CANCELLED,
    Reason.MAX_COST: State.FAILED,
    Reason.BUDGET: State.FAILED,
}


def stop_job(job: Job, reason: Reason, message: str) -> None:
    if job.is_service and not job.has_ended and job.reason != Reason.CANCELLED:
        move_service(job, State.STOPPING, reason, message)
    end_queued_tasks(job, to=_FINAL.get(reason, State.FAILED), reason=reason, message=message)
    for attempt in job.attempts.filter(ended_at=None).select_related("task"):
        if attempt.reason not in (reason, Reason.CANCELLED):
            _stop(job, attempt, reason, message)
    nudges.ask_for_tick()


def stop_attempt(job: Job, attempt: Attempt, reason: str, message: str) -> None:
    """The first cause stands: the kills that follow one rank's failure are not the job's failure."""
    if not attempt.reason:
        _stop(job, attempt, reason, message)


def nudge_members(attempt: Attempt) -> None:
    for agent_id, node_name in attempt.members.exclude(phase=Phase.EXITED).values_list("node__agent", "node__name"):
        nudges.ask_to_sync(agent_id, node_name)


def _stop(job: Job, attempt: Attempt, reason: str, message: str) -> None:
    attempt.reason, attempt.message = reason, message
    attempt.save(update_fields=["reason", "message", "exit_code"])
    if attempt.task.state != State.STOPPING:
        move_task(job, attempt.task, to=State.STOPPING, reason=reason, message=message)
        nudge_members(attempt)
