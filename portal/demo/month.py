"""The demo's past: drawn arrivals, placed by the real scheduling core on a virtual clock."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from random import Random

from marketplace.orders import check_order
from portal.demo.company import IDLE_TIMES_S
from portal.demo.workload import FORGOTTEN, Kind, Order, draw_arrivals
from projects.actor import Actor
from projects.models import User
from scheduler.core.types import Placement, Request
from scheduler.inventory.queries import load_pool
from scheduler.jobs.needs import models_in, shape_of
from scheduler.jobs.services import Submission
from scheduler.sharing.loading import load_accounts, load_policy
from scheduler.sim.policies import Rules
from scheduler.sim.replay import replay
from scheduler.sim.traces import TraceJob

_IDLE_POLICY_AGE = timedelta(days=10)  # Before it, forgotten jobs ran their course.


@dataclass(frozen=True)
class Run:
    order: Order
    submission: Submission  # that of its kind, so its `spec` is another job's
    submitted_at: datetime
    started_at: datetime | None  # None: it still waits
    ended_at: datetime | None
    placements: tuple[Placement, ...]
    stopped_idle: bool


def play_month(nodes: Collection[str], since: datetime, now: datetime, dice: Random) -> list[Run]:
    pool = [node for node in load_pool() if node.name in nodes]
    models = models_in(pool)
    arrivals = list(draw_arrivals(since, now, dice))
    submissions: dict[Kind, Submission] = {}
    jobs = []
    for number, (at, order) in enumerate(arrivals):
        if order.kind not in submissions:
            actor = Actor.of(User.objects.get(username=order.username))
            submissions[order.kind] = check_order(actor=actor, document=order.document, pool=pool)
        needs, queue = submissions[order.kind].needs, submissions[order.kind].queue
        request = Request(number, order.kind.project, order.username, shape_of(needs, models), at.timestamp(), 0)
        request = replace(request, limit_s=order.kind.limit_s, priority=queue.priority, preemptible=queue.preemptible)
        caught = order.kind == FORGOTTEN and at > now - _IDLE_POLICY_AGE
        jobs.append(TraceJob(order.name, request, IDLE_TIMES_S["stop_after_s"] if caught else order.run_s))

    projects, teams = load_accounts(models)
    spot = frozenset(kind.project for kind, submission in submissions.items() if submission.queue.preemptible)
    rules = Rules(load_policy(), teams, projects, preemptible=spot)
    runs = []
    for placed in sorted(replay(pool, jobs, rules).scheduled, key=lambda placed: placed.job.request.id):
        at, order = arrivals[placed.job.request.id]
        start, end = (datetime.fromtimestamp(seconds, UTC) for seconds in (placed.start_s, placed.end_s))
        stopped_idle = end < now and placed.job.run_s != order.run_s
        times = max(start, at) if start < now else None, end if end < now else None
        runs.append(Run(order, submissions[order.kind], at, *times, placed.placements, stopped_idle))
    return runs
