"""A task whose pod a cluster did not take. That is not its fault, so it keeps its place and its retries."""

from datetime import timedelta
from itertools import takewhile

from django.utils import timezone

from scheduler.jobs.models import Attempt, Member
from scheduler.jobs.states import Reason, State
from scheduler.jobs.units import format_duration

# By the number of refusals in a row. Whatever turned it away would mostly do so again at once.
PAUSES_S = (2, 10, 30, 60, 120, 300, 600)


def requeue_turned_away(attempt: Attempt, gang: list[Member]) -> tuple[State, str]:
    """The task's next state and message. The caller saves the task."""
    if not attempt.job.may_rerun and any(member.exit_code is not None for member in gang):
        return State.FAILED, f"{attempt.message} Other ranks had begun, and its job file says rerun: false."
    latest = attempt.task.attempts.order_by("-number").values_list("reason", flat=True)[: len(PAUSES_S)]
    pause_s = PAUSES_S[len(list(takewhile(lambda reason: reason == Reason.TURNED_AWAY, latest))) - 1]
    attempt.task.not_before = timezone.now() + timedelta(seconds=pause_s)
    again = f"Nothing is charged, and it is placed again in {format_duration(pause_s)}."
    return State.QUEUED, f"{attempt.message} {again}"
