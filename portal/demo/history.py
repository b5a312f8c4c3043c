"""Writes the demo's past as the rows that the live system would have left. What has not ended goes on live."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from agents.demo.parts import STEP_S, steps_in
from agents.protocol import Ending, LogBatch, LogLine, Phase
from billing.reports.summing import sum_new_charges
from portal.demo.company import IDLE_TIMES_S
from portal.demo.month import Run
from projects.models import User
from scheduler.control.metering import meter
from scheduler.core.types import WHOLE
from scheduler.idle.models import IdleWatch
from scheduler.inventory.models import Device, Node
from scheduler.jobs.logs import append_lines
from scheduler.jobs.models import Attempt, Claim, Job, JobEvent, JobLog, Member, Task, UnlearnedAttempt, UnlearnedJob
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.states import Reason, State
from scheduler.telemetry.backfill import backfill
from scheduler.telemetry.layout import GpuUse, Use

_RUNS_WITH_LOGS = 150  # the latest, besides all that failed
_LINES_PER_LOG = 40
_Held = tuple[Run, list[Device]]


def write_history(runs: Sequence[Run], node_names: Collection[str], now: datetime) -> None:
    users = User.objects.in_bulk(field_name="username")
    jobs = Job.objects.bulk_create(_job(run, users[run.order.username]) for run in runs)
    JobLog.objects.bulk_create(JobLog(job=job) for job in jobs)
    UnlearnedJob.objects.bulk_create(UnlearnedJob(job=job) for job in jobs)
    JobEvent.objects.bulk_create(event for run, job in zip(runs, jobs, strict=True) for event in _events(run, job))
    tasks = Task.objects.bulk_create(
        Task(job=job, state=job.state, attempt_count=int(job.started_at is not None), **_ending(job)) for job in jobs
    )
    started = [(run, _attempt(run, task, now)) for run, task in zip(runs, tasks, strict=True) if run.started_at]
    Attempt.objects.bulk_create(attempt for _, attempt in started)
    UnlearnedAttempt.objects.bulk_create(UnlearnedAttempt(attempt=attempt) for run, attempt in started if run.ended_at)
    idle_s = IDLE_TIMES_S["stop_after_s"]
    IdleWatch.objects.bulk_create(
        IdleWatch(attempt=attempt, job=attempt.job, gpus=run.order.kind.gpus, idle_s=idle_s, stopped_at=run.ended_at)
        for run, attempt in started
        if run.stopped_idle
    )

    nodes = Node.objects.filter(name__in=node_names).in_bulk(field_name="name")
    members = _hold_resources(started, nodes)
    _charge(members, now)
    _print(members)
    by_id = {member.pk: held for member, held in members.items()}
    backfill(list(nodes.values()), lambda member, at: _use(member, *by_id[member.pk], at))


def _job(run: Run, owner: User) -> Job:
    order, submission = run.order, run.submission
    if run.started_at and not run.ended_at:
        order = replace(order, part=order.part.model_copy(update={"began_at": round(run.started_at.timestamp())}))
    state, reason, message, exit_code = _standing(run)
    return Job(
        name=run.order.name,
        project=submission.project,
        owner=owner,
        queue=submission.queue,
        spec=parse_spec(order.document).standard(),
        needs=submission.needs,
        image=submission.project.image,
        simulated=True,
        preemptible=submission.queue.preemptible,
        time_limit_s=run.order.kind.limit_s,
        ceiling=submission.ceiling,
        state=state,
        reason=reason,
        message=message,
        exit_code=exit_code,
        submitted_at=run.submitted_at,
        started_at=run.started_at,
        ended_at=run.ended_at,
    )


def _standing(run: Run) -> tuple[State, Reason, str, int | None]:
    if not run.started_at:
        return State.QUEUED, Reason.SUBMITTED, "Waits for the scheduler's next pass.", None
    if not run.ended_at:
        # A node is sent a job only while it is starting.
        return State.STARTING, Reason.PLACED, f"Placed on {_where(run)}.", None
    if run.stopped_idle:
        return State.FAILED, Reason.GPUS_IDLE, "It was stopped, because its GPUs sat idle.", None
    if run.order.part.fault:
        return State.FAILED, Reason.EXIT_CODE, "The program exited with code 1.", 1
    return State.SUCCEEDED, Reason.COMPLETED, "The simulation ran its course.", 0


def _where(run: Run) -> str:
    return run.placements[0].node if len(run.placements) == 1 else f"{len(run.placements)} nodes"


def _ending(job: Job) -> dict[str, Any]:
    return {"reason": job.reason, "message": job.message, "exit_code": job.exit_code}


def _events(run: Run, job: Job) -> Iterator[JobEvent]:
    for at, state, reason, message in (
        (run.submitted_at, State.QUEUED, Reason.SUBMITTED, f"Submitted by {run.order.username}."),
        (run.started_at, State.STARTING, Reason.PLACED, f"Placed on {_where(run)}."),
        (run.ended_at and run.started_at, State.RUNNING, Reason.STARTED, f"Runs on {_where(run)}."),
        (run.ended_at, job.state, job.reason, job.message),
    ):
        if at:
            yield JobEvent(job=job, at=at, state=state, reason=reason, message=message)


def _attempt(run: Run, task: Task, now: datetime) -> Attempt:
    assert run.started_at is not None
    attempt = Attempt(job=task.job, task=task, number=1, started_at=run.started_at, ended_at=run.ended_at)
    attempt.running_at, attempt.cluster = run.started_at, "default"
    attempt.deadline = run.started_at + timedelta(seconds=task.job.time_limit_s)
    if run.ended_at:
        attempt.reason, attempt.message, attempt.exit_code = task.reason, task.message, task.exit_code
    elif run.order.part.load:
        done, total = steps_in((now - run.started_at).total_seconds()), steps_in(run.order.run_s)
        attempt.progress = {"done": done, "total": total, "message": "steps", "at": now.isoformat()}
    if task.exit_code:
        attempt.failure = {"rank": 0, "node": run.placements[0].node, "last_lines": run.order.part.last_lines}
    return attempt


def _hold_resources(started: Sequence[tuple[Run, Attempt]], nodes: dict[str, Node]) -> dict[Member, _Held]:
    devices = {device.uuid: device for device in Device.objects.filter(node__in=nodes.values())}
    members, held = [], []
    for run, attempt in started:
        for rank, placement in enumerate(run.placements):
            member = Member(attempt=attempt, rank=rank, node=nodes[placement.node], metered_until=attempt.started_at)
            member.cpu_milli, member.memory_mib = placement.cpu_milli, placement.memory_mib
            if run.ended_at:
                member.phase, member.released, member.exited_at = Phase.EXITED, True, run.ended_at
                member.ending, member.exit_code = Ending.STOPPED if run.stopped_idle else Ending.EXIT, attempt.exit_code
            members.append(member)
            held.append((run, [devices[uuid] for uuid in placement.gpus]))
    found = dict(zip(Member.objects.bulk_create(members), held, strict=True))
    Claim.objects.bulk_create(
        Claim(member=member, device=device, milli=WHOLE, claimed_at=member.metered_until, released_at=run.ended_at)
        for member, (run, own) in found.items()
        for device in own
    )
    return found


def _charge(members: dict[Member, _Held], now: datetime) -> None:
    for member, (run, devices) in members.items():
        seconds = ((run.ended_at or now) - member.metered_until).total_seconds()
        watts = sum(gpu.power_w or 0 for gpu in _use(member, run, devices, member.metered_until).gpus)
        member.counted = run.order.part.totals(seconds, watts)
    meter({member: run.ended_at or now for member, (run, _) in members.items()})
    while sum_new_charges():
        pass


def _print(members: dict[Member, _Held]) -> None:
    ended = [(member, run) for member, (run, _) in members.items() if run.ended_at and member.rank == 0]
    for age, (member, run) in enumerate(reversed(ended)):
        part = run.order.part
        if part.fault or age < _RUNS_WITH_LOGS:
            steps = range(0, run.order.run_s // STEP_S, max(run.order.run_s // STEP_S // _LINES_PER_LOG, 1))
            lines = [LogLine(stream="stdout", text=part.line(step)) for step in (steps if part.load else [0])]
            last_lines = [] if run.stopped_idle else part.last_lines
            lines += [LogLine(stream="stderr" if part.fault else "stdout", text=text) for text in last_lines]
            append_lines(member, LogBatch(offset=0, lines=lines))


def _use(member: Member, run: Run, devices: list[Device], at: datetime) -> Use:
    part = run.order.part
    moment: dict[str, Any] = {"job_id": member.attempt.job_id, "at": at.timestamp()}
    return Use(
        cpus=part.cpus(member.cpu_milli, **moment),
        memory_used_mib=part.memory_mib(member.memory_mib, **moment),
        gpus=[GpuUse(*part.gpu(gpu.uuid, gpu.model, gpu.memory_mib or 0, **moment)) for gpu in devices],
    )
