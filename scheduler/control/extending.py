"""Giving a running job more time. It pauses the ticks, so nothing is promised on the old limit meanwhile."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Sum
from django.utils import timezone

from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid
from scheduler import nudges
from scheduler.budgets.ceilings import Tariff
from scheduler.budgets.guard import Purse
from scheduler.budgets.wording import money
from scheduler.control.lock import pause_ticks
from scheduler.control.metering import unposted_costs
from scheduler.control.snapshot import load_snapshot
from scheduler.core.extending import clash_of_extending
from scheduler.core.types import Snapshot
from scheduler.errors import AlreadyEnded, CannotExtend
from scheduler.inventory.models import Node
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.moves import add_event, lock_jobs
from scheduler.jobs.services import require_control
from scheduler.jobs.states import ENDED, State
from scheduler.jobs.stopping import nudge_members
from scheduler.jobs.units import MAX_DURATION_S, format_duration
from scheduler.serving.replicas import end_of
from scheduler.sharing.loading import load_policy

# The agent stops the job by its own clock, so the new deadline must reach it before the old one.
_TIME_TO_HEAR = timedelta(seconds=2)
_SILENCE = timedelta(seconds=30)
_IN_THE_WAY = {
    "booking": "another project's reservation",
    "maintenance": "planned maintenance",
    "reserved": "the start that a waiting job has been promised",
}


def is_extendable(job: Job) -> bool:
    return job.state in (State.STARTING, State.RUNNING) and not job.open_ended


@transaction.atomic
def extend_job(*, actor: Actor, job: Job, more_s: int) -> Job:
    """The longer limit is for every attempt of the job, those to come too."""
    require_control(actor, job, to="give it more time")
    if more_s <= 0:
        raise Invalid("Say how much longer it should run, such as 2h.", field="by")
    pause_ticks()
    job, now = lock_jobs([job.pk])[job.pk], timezone.now()
    attempts = list(job.attempts.filter(ended_at=None, reason=""))
    _require_running(job, attempts, now)
    if job.is_service:  # A replica that ends early, to keep out of a window, still must.
        attempts = [attempt for attempt in attempts if attempt.deadline >= (end_of(job) or now)]
    _require_allowed_by_queue(job, more_s)
    _require_able_nodes(attempts, now)
    snapshot = load_snapshot(now).snapshot
    if clash := clash_of_extending(snapshot, load_policy(), {attempt.task_id for attempt in attempts}, more_s):
        most_s = int(clash.most_s // 60 * 60)
        fits = f"It can have {format_duration(most_s)} more." if most_s else "Have it save a checkpoint in time."
        raise CannotExtend(f"It would run into {_IN_THE_WAY[clash.kind]}. {fits}", most_s=most_s)
    _raise_ceiling(job, attempts, snapshot, more_s)

    more = timedelta(seconds=more_s)
    if job.is_service and (end := end_of(job)):
        job.tasks.exclude(state__in=ENDED).filter(until=end).update(until=end + more)
    job.time_limit_s += more_s
    job.save(update_fields=["time_limit_s", "ceiling"])
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in attempts]).update(deadline=F("deadline") + more)
    message = f"{actor.name} gave it {format_duration(more_s)} more: its limit is {format_duration(job.time_limit_s)}."
    add_event(job, "extended", message)
    ceiling = None if job.ceiling is None else f"{job.ceiling.normalize():f}"
    record(
        actor, "job.extended", target=job, project=job.project, by_s=more_s, limit_s=job.time_limit_s, ceiling=ceiling
    )
    for attempt in attempts:
        nudge_members(attempt)
    nudges.announce_job(job.pk)
    nudges.ask_for_tick()
    return job


def _require_running(job: Job, attempts: list[Attempt], now: datetime) -> None:
    if job.has_ended:
        raise AlreadyEnded(f"Job {job.pk} has already {job.state}.")
    if job.open_ended:
        raise CannotExtend(f"Job {job.pk} has no time limit.")
    if not attempts:
        raise CannotExtend(f"Job {job.pk} is {job.state}, and only a running job can be given more time.")
    if max(attempt.deadline for attempt in attempts) - now < _TIME_TO_HEAR:
        raise CannotExtend("It is too late: its node is about to stop it.")


def _require_allowed_by_queue(job: Job, more_s: int) -> None:
    longest_s = job.queue.max_time_limit_s or MAX_DURATION_S
    if job.time_limit_s + more_s > longest_s:
        most_s = max(0, longest_s - job.time_limit_s)
        fits = f"it can have {format_duration(most_s)} more" if most_s else "it has that already"
        raise CannotExtend(
            f"The queue {job.queue} allows at most {format_duration(longest_s)}, and {fits}.", most_s=most_s
        )


def _require_able_nodes(attempts: list[Attempt], now: datetime) -> None:
    for node in Node.objects.filter(members__attempt__in=attempts).distinct():
        if not node.extends_limits:
            raise CannotExtend(
                f"The agent on {node} is too old to hear of a new limit, and would stop the job at the old one. "
                "An operator can upgrade it while the job runs."
            )
        if node.lost or now - node.last_seen_at > _SILENCE:
            raise CannotExtend(f"The node {node} is not answering, so it might not hear of a new limit. Try again.")
        if node.draining:
            raise CannotExtend(f"The node {node} is being drained, and waits for this job to end.")


def _raise_ceiling(job: Job, attempts: list[Attempt], snapshot: Snapshot, more_s: int) -> None:
    if job.max_cost is not None and attempts:
        deadline = min(attempt.deadline for attempt in attempts)
        if job.cost + unposted_costs(Job.objects.filter(pk=job.pk), deadline).get(job.reference, 0) >= job.max_cost:
            raise CannotExtend(f"It will reach its max_cost of {money(job.max_cost)} before its present time limit.")
    if job.ceiling is None or job.is_service:
        return
    runs_left = job.tasks.exclude(state__in=ENDED).aggregate(runs=Sum(1 + job.retries - F("failures")))["runs"]
    ceiling = job.ceiling + Tariff(snapshot.nodes).most_for(job, more_s * runs_left)
    ceiling = min(ceiling, job.max_cost or ceiling)
    Purse([job.project_id]).require(job.project_id, ceiling - job.ceiling, what=f"{format_duration(more_s)} more")
    job.ceiling = ceiling
