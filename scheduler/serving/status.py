"""A service's state, in the words of a job's."""

from datetime import datetime
from typing import NamedTuple

from scheduler.jobs.states import Reason, State
from scheduler.serving.steering import Stage, restart_at_s
from scheduler.serving.survey import Survey


class Status(NamedTuple):
    state: str
    reason: str
    message: str


def status_of(found: Survey, now: datetime) -> Status:
    job, ready, wanted = found.job, len(found.at(Stage.READY)), found.service.wanted
    blocked = [replica for replica in found.replicas if replica.seen.blocked]
    if not ready and len(found.at(Stage.WAITING)) == len(found.replicas) > 0:
        if job.state == State.QUEUED:
            return Status(job.state, job.reason, job.message)  # The scheduler says why, as for any job.
        if blocked:
            return Status(State.QUEUED, blocked[0].task.reason, blocked[0].task.message)
    if job.reason == Reason.PULLING and not any(replica.task.state == State.RUNNING for replica in found.replicas):
        return Status(job.state, job.reason, job.message)

    state, reason = (State.RUNNING, Reason.STARTED) if ready else (State.STARTING, Reason.PLACED)
    said = [f"{min(ready, wanted)} of {wanted} {'replica is' if wanted == 1 else 'replicas are'} ready."]
    asked, target = found.service.revision, found.target
    if asked != target:
        reason = Reason.UPDATE_HALTED
        said.append(f"The update to {asked} was halted, and {target} goes on serving. {asked.failure}")
    elif found.is_updating:
        reason = Reason.UPDATING
        done = sum(replica.seen.revision == target.number for replica in found.at(Stage.READY))
        said.append(f"Updating to {target}: {done} of {wanted} done.")
    if blocked:
        said.append(f"Replica {blocked[0].seen.number} waits. {blocked[0].task.message}")
        if found.is_updating:
            said.append(_ADVICE.format(found.settings.max_unavailable + 1))
    elif not ready and (slow := next((it for it in found.at(Stage.STARTING, Stage.UNHEALTHY) if it.detail), None)):
        said.append(f"Replica {slow.seen.number}: {slow.detail}")
    if restart_at_s(found.aim) > now.timestamp():
        pause_s = restart_at_s(found.aim) - found.aim.failed_s
        said.append(f"After {target.failures} failures in a row, a restart waits {pause_s:.0f} s. {target.failure}")
    return Status(state, reason, " ".join(said))


_ADVICE = "The old replicas serve meanwhile. To let them make room, set service.max_unavailable to {} or more."
