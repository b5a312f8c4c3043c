"""What a policy holds in store for a watched attempt."""

from datetime import datetime, timedelta

from scheduler.gateway.queries import is_notebook
from scheduler.idle.models import IdleAction, IdlePolicy, IdleWatch
from scheduler.jobs.models import Job


def action_for(job: Job, policy: IdlePolicy) -> str:
    """A service waits for requests by design, and a notebook has a person and a timeout of its own."""
    if job.is_service:
        return IdleAction.FLAG
    if policy.action == IdleAction.STOP and is_notebook(job) and not policy.stop_notebooks:
        return IdleAction.WARN
    return policy.action


def stops_at(watch: IdleWatch, job: Job, policy: IdlePolicy, now: datetime) -> datetime | None:
    """If it stays idle. However late its warning comes, it has the policy's whole notice after that."""
    if action_for(job, policy) != IdleAction.STOP or not watch.flagged_at:
        return None
    warned_idle_s = watch.idle_s if watch.warned_idle_s is None else watch.warned_idle_s
    left_s = max(policy.stop_after_s, warned_idle_s + policy.notice_s) - watch.idle_s
    return max(now + timedelta(seconds=max(left_s, 0)), watch.kept_until or now)


def is_due_a_warning(watch: IdleWatch, job: Job, policy: IdlePolicy, now: datetime) -> bool:
    action = action_for(job, policy)
    if action == IdleAction.FLAG or watch.idle_s < policy.warn_after_s:
        return False
    if action == IdleAction.WARN:
        return watch.warned_at is None and not watch.is_kept(now)
    # An earlier warning that spoke of no stop does not count.
    return watch.warned_idle_s is None and not watch.is_kept(now + timedelta(seconds=policy.notice_s))


def is_due_to_stop(watch: IdleWatch, job: Job, policy: IdlePolicy, now: datetime) -> bool:
    return watch.warned_idle_s is not None and stops_at(watch, job, policy, now) == now
