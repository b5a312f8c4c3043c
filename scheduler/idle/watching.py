"""Counts how long running attempts have been idle, and flags, warns and stops them as their queues' policies say.

Only time between two looks that both found an attempt idle counts. So whatever blinds us, be it a silent node, a GPU
with no reading or an outage of our own, also stops the clock.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from projects.actor import SYSTEM
from projects.audit import record
from scheduler import nudges
from scheduler.control.lock import only_one
from scheduler.gateway.queries import is_notebook
from scheduler.idle import terms
from scheduler.idle.activity import Activity, activities
from scheduler.idle.models import IdleAction, IdlePolicy, IdleWatch
from scheduler.idle.telling import stop_message, tell_of_flag, tell_of_stop, tell_of_warning, tell_of_work
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import Reason, State
from scheduler.jobs.stopping import stop_attempt

_LOCK = 0x6964_6C65
_LONGEST_STEP = timedelta(seconds=60)
_FORGOTTEN_AFTER = timedelta(minutes=5)  # without a reading, as it may have worked meanwhile
_BURST_S = 0.1  # of busy time that its agents counted between two looks
_COUNTED = ["starting_since", "idle_s", "seen_idle_at", "busy_s"]


def watched_attempts() -> QuerySet[Attempt]:
    """While an image is pulled, or a gang gathers, a task is still starting."""
    running = Attempt.objects.filter(ended_at=None, reason="", task__state=State.RUNNING)
    return running.filter(job__queue__idle_policy__isnull=False).order_by()


def open_watches(found: Mapping[int, Activity], now: datetime) -> None:
    new = (IdleWatch(attempt_id=pk, job_id=it.job_id, gpus=it.gpus, starting_since=now) for pk, it in found.items())
    IdleWatch.objects.bulk_create(new, ignore_conflicts=True, batch_size=2000)


def watch_idle_gpus() -> None:
    with only_one(_LOCK) as admitted:
        if admitted:
            _look(timezone.now())


def _look(now: datetime) -> None:
    live = IdleWatch.objects.filter(settled=False, stopped_at=None)
    live.exclude(attempt__in=watched_attempts()).delete()
    found = activities(watched_attempts(), now)
    known = set(live.values_list("pk", flat=True))
    open_watches({pk: activity for pk, activity in found.items() if pk not in known}, now)
    policies = IdlePolicy.objects.in_bulk(field_name="queue_id") if found else {}
    counted, concerned = [], defaultdict(list)
    for watch in live.select_related("job"):
        if watch.pk in found and (policy := policies.get(watch.job.queue_id)):
            before = [getattr(watch, name) for name in _COUNTED]
            _count(watch, found[watch.pk], policy, now)
            if before != [getattr(watch, name) for name in _COUNTED]:
                counted.append(watch)
            if _has_news(watch, watch.job, policy, now):
                concerned[watch.job_id].append(watch.pk)
    # Much quicker than `bulk_update`. Nothing else deletes a watch, so each row is there to be updated.
    IdleWatch.objects.bulk_create(
        counted, update_conflicts=True, unique_fields=["attempt"], update_fields=_COUNTED, batch_size=2000
    )
    for job_id, watch_ids in sorted(concerned.items()):
        with transaction.atomic():
            job = lock_jobs([job_id])[job_id]
            # They are read again, as the owner may have just asked for more time.
            watches = live.filter(pk__in=watch_ids, attempt__in=watched_attempts()).select_related("attempt__task")
            _act(job, list(watches), policies[job.queue_id], now)


def _count(watch: IdleWatch, activity: Activity, policy: IdlePolicy, now: datetime) -> None:
    busy_s, gap = activity.busy_s, now - (watch.seen_idle_at or now)
    had_a_burst = busy_s is not None and watch.busy_s is not None and busy_s > watch.busy_s + _BURST_S
    if activity.is_busy or had_a_burst:
        watch.starting_since, watch.idle_s, watch.seen_idle_at, watch.busy_s = None, 0, None, None
        return
    if gap > _FORGOTTEN_AFTER:
        watch.idle_s, watch.seen_idle_at = 0, None
    is_starting = watch.starting_since and now < watch.starting_since + timedelta(seconds=policy.startup_s)
    if activity.is_idle and not is_starting:
        watch.idle_s += gap.total_seconds() if gap <= _LONGEST_STEP else 0
        watch.seen_idle_at, watch.busy_s = now, busy_s


def _has_news(watch: IdleWatch, job: Job, policy: IdlePolicy, now: datetime) -> bool:
    if bool(watch.flagged_at) != (watch.idle_s >= policy.flag_after_s):
        return True
    is_due = terms.is_due_a_warning(watch, job, policy, now) or terms.is_due_to_stop(watch, job, policy, now)
    return is_due and watch.seen_idle_at == now


def _act(job: Job, watches: list[IdleWatch], policy: IdlePolicy, now: datetime) -> None:
    flagged, working, warned, stopped = [], [], [], []
    for watch in watches:
        if watch.idle_s < policy.flag_after_s:
            working += [watch] * (watch.starting_since is None and watch.seen_idle_at is None)
            watch.flagged_at = watch.warned_at = watch.warned_idle_s = None
        elif watch.flagged_at is None:
            watch.flagged_at = now
            flagged.append(watch)
        if watch.seen_idle_at == now and terms.is_due_a_warning(watch, job, policy, now):
            watch.warned_at = now
            watch.warned_idle_s = watch.idle_s if terms.action_for(job, policy) == IdleAction.STOP else None
            warned.append(watch)
        elif watch.seen_idle_at == now and terms.is_due_to_stop(watch, job, policy, now):
            watch.stopped_at = now
            stopped.append(watch)
        watch.save(update_fields=["flagged_at", "warned_at", "warned_idle_s", "stopped_at"])
    if working:
        tell_of_work(job)
    if flagged:
        tell_of_flag(job, flagged)
    if warned:
        tell_of_warning(job, warned, terms.stops_at(warned[0], job, policy, now), now)
    for watch in stopped:
        reason = Reason.IDLE if is_notebook(job) else Reason.GPUS_IDLE
        stop_attempt(job, watch.attempt, reason, stop_message(job, watch))
        record(SYSTEM, "job.stopped_idle", target=job, project=job.project, gpus=watch.gpus, idle_s=round(watch.idle_s))
    if stopped:
        tell_of_stop(job, stopped, now)
    nudges.announce_job(job.pk)
