from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, Refusal
from projects.services.records import delete_setting, save_setting
from scheduler.idle import terms
from scheduler.idle.activity import activities
from scheduler.idle.models import IdleAction, IdlePolicy, IdleWatch
from scheduler.idle.watching import open_watches, watched_attempts
from scheduler.jobs.models import Job, Queue
from scheduler.jobs.moves import add_event, lock_jobs
from scheduler.jobs.services import require_control
from scheduler.jobs.states import Reason
from scheduler.jobs.units import format_duration

_TERMS_OF_A_STOP = ("action", "warn_after_s", "stop_after_s", "stop_notebooks")


class CannotKeep(Refusal):
    code = "cannot_keep"


@transaction.atomic
def set_policy(*, actor: Actor, queue: Queue, **values: Any) -> IdlePolicy:
    """What is not given stays as it is, or has its default."""
    require_operator(actor)
    Queue.objects.select_for_update(no_key=True).get(pk=queue.pk)
    policy = IdlePolicy.objects.filter(queue=queue).first() or IdlePolicy(queue=queue)
    for name, value in values.items():
        setattr(policy, name, value)
    save_policy(actor=actor, policy=policy, changed=list(values))
    return policy


@transaction.atomic
def save_policy(*, actor: Actor, policy: IdlePolicy, changed: Sequence[str]) -> None:
    """A warning names the time of the stop, so under other terms a job is warned anew."""
    is_same = IdlePolicy.objects.filter(pk=policy.pk, **{it: getattr(policy, it) for it in _TERMS_OF_A_STOP}).exists()
    save_setting(actor=actor, item=policy, changed=changed)
    if not is_same:
        watches = IdleWatch.objects.filter(settled=False, stopped_at=None, job__queue=policy.queue_id)
        watches.exclude(warned_idle_s=None).update(warned_idle_s=None)


def remove_policy(*, actor: Actor, queue: Queue) -> None:
    require_operator(actor)
    if policy := IdlePolicy.objects.filter(queue=queue).first():
        delete_setting(actor=actor, item=policy)


@transaction.atomic
def keep_idle_job(*, actor: Actor, job: Job, for_s: int | None = None) -> list[IdleWatch]:
    """Puts off the stop of each of its running tasks, by the policy's longest extension unless told otherwise.

    It may be asked ahead of a quiet stretch. Operators are not held to the policy's bounds.
    """
    require_control(actor, job, to="ask for more time")
    job, now = lock_jobs([job.pk])[job.pk], timezone.now()
    policy = IdlePolicy.objects.filter(queue=job.queue_id).first()
    if policy is None or terms.action_for(job, policy) != IdleAction.STOP:
        raise CannotKeep(
            f"Job {job.pk} is not stopped for idle GPUs in the queue {job.queue}, so it needs no more time."
        )
    attempts = watched_attempts().filter(job=job)
    open_watches(activities(attempts, now), now)
    if not (watches := list(IdleWatch.objects.filter(attempt__in=attempts).order_by("pk"))):
        raise CannotKeep(f"Job {job.pk} is not running on a GPU.")
    for_s = policy.extension_s if for_s is None else for_s
    if for_s < 60 or (for_s > policy.extension_s and not actor.is_operator):
        raise Invalid(f"Ask for between 1m and {format_duration(policy.extension_s)}.", field="for_s")
    if not actor.is_operator and not (watches := [it for it in watches if it.extensions < policy.max_extensions]):
        allowed = f"{policy.max_extensions} extension{'s' * (policy.max_extensions != 1)}"
        raise CannotKeep(f"The queue {job.queue} allows {allowed}, and job {job.pk} has none left. Ask an operator.")
    for watch in watches:
        start = terms.stops_at(watch, job, policy, now) or max(watch.kept_until or now, now)
        watch.kept_until, watch.warned_at, watch.warned_idle_s = start + timedelta(seconds=for_s), None, None
        watch.extensions += not actor.is_operator
    IdleWatch.objects.bulk_update(watches, ["kept_until", "warned_at", "warned_idle_s", "extensions"], batch_size=200)
    until = timezone.localtime(min(watch.kept_until or now for watch in watches))
    add_event(
        job, Reason.GPUS_IDLE, f"{actor.name} asked for more time. It may be idle until {until:%Y-%m-%d %H:%M %Z}."
    )
    record(actor, "job.kept_idle", target=job, project=job.project, for_s=for_s)
    return watches
