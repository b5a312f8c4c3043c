"""Forward plans: made from the database, stored by the worker, and read by quotes."""

import gc
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from django.db.models import Count, Max, Q
from django.utils import timezone

from marketplace.quoting.learning import load_experience
from marketplace.quoting.models import ForwardPlans
from marketplace.quoting.timing import Timer
from projects.errors import Refusal
from projects.models import AuditRecord
from scheduler.control.memory import load_history
from scheduler.control.requests import waiting_tasks
from scheduler.control.snapshot import load_snapshot
from scheduler.core import types as core
from scheduler.forecast.arrivals import Arrivals
from scheduler.forecast.experience import Experience
from scheduler.forecast.plans import Plans, plan_forward
from scheduler.forecast.play import MAX_STEPS
from scheduler.forecast.types import Progress
from scheduler.inventory.models import USABLE, Device, Node, takes_jobs
from scheduler.inventory.queries import load_pool
from scheduler.jobs.models import Attempt, JobEvent
from scheduler.jobs.units import parse_duration_s
from scheduler.sharing.loading import load_policy

log = logging.getLogger(__name__)

STALE_AFTER_S = 120
# Up to here, playing forward takes about as long as reading plans does.
_FEW_TASKS, _FEW_NODES = 30, 50
_STEPS_IN_A_REQUEST = 70
# Past this many waiting tasks, a step is dear and starts few of them, so the backlog's estimate takes over sooner.
_LONG_QUEUE = 2000


class Mark(NamedTuple):
    """It differs when something has happened that plans should know of."""

    hardware: str
    work: str

    def __str__(self) -> str:
        return f"{self.hardware}/{self.work}"


@dataclass
class Planned:
    plans: Plans
    made_at: datetime
    took_s: float
    mark: Mark
    by_worker: bool

    @cached_property
    def timer(self) -> Timer:
        return Timer(self.plans)

    def pool(self) -> tuple[core.Node, ...]:
        """A large one would take a third of a quote's time to read again."""
        nodes = self.plans.snapshot.nodes
        return nodes if len(nodes) > _FEW_NODES else load_pool()

    def is_stale(self, now: datetime) -> bool:
        # A pool so large that the worker is slow would be no quicker to plan here.
        return not -STALE_AFTER_S < (now - self.made_at).total_seconds() < STALE_AFTER_S + 10 * self.took_s


_lock = threading.RLock()
_stored: Planned | None = None
_own: Planned | None = None


def world_mark() -> Mark:
    nodes = Node.objects.filter(retired=False).aggregate(
        all=Count("id"), last=Max("id"), open=Count("id", filter=takes_jobs())
    )
    gpus = Device.objects.filter(present=True).aggregate(
        all=Count("id"), last=Max("id"), usable=Count("id", filter=USABLE)
    )
    # Quotas, budgets, bookings and the policy change only with an audit record.
    changes = AuditRecord.objects.filter(refused=False)
    latest = [rows.aggregate(last=Max("id"))["last"] for rows in (changes, JobEvent.objects, Attempt.objects)]
    work = [nodes["open"], gpus["usable"], Attempt.objects.filter(ended_at=None).count(), *latest]
    return Mark(f"{nodes['all']} {nodes['last']} {gpus['all']} {gpus['last']}", " ".join(map(str, work)))


def make_plans(
    experience: Experience, *, by_worker: bool, before_play: Callable[[], None] = lambda: None
) -> tuple[Planned, dict[int, int]]:
    """With the job of each task. It takes no lock and opens no transaction, so nothing waits for it."""
    began, now, mark = time.monotonic(), timezone.now(), world_mark()
    loaded = load_snapshot(now, history=load_history())
    share = min(_LONG_QUEUE / max(len(loaded.snapshot.waiting), 1), 1) ** 2
    # In an idle pool, the later steps would play only jobs that nobody has submitted yet.
    is_idle = not (loaded.snapshot.running or loaded.snapshot.waiting)
    steps = math.ceil(share * (MAX_STEPS if by_worker and not is_idle else _STEPS_IN_A_REQUEST))
    progress = dict(_progress(now))
    plans = plan_forward(loaded.snapshot, load_policy(), experience, progress, steps=steps, before_play=before_play)
    return Planned(plans, now, time.monotonic() - began, mark, by_worker), loaded.job_of


def store_plans(planned: Planned) -> None:
    content = planned.plans.to_bytes()
    ForwardPlans(pk=1, made_at=planned.made_at, took_s=planned.took_s, mark=str(planned.mark), plans=content).save()


@contextmanager
def stored_plans(*, wait: bool = True) -> Iterator[Planned | None]:
    """The worker's, unless they are stale. One thread at a time may use them; one that will not `wait` gets none."""
    global _stored, _own
    if not _lock.acquire(blocking=wait):
        yield None
        return
    try:
        latest = ForwardPlans.objects.values_list("made_at", "mark").first()
        if _stored is None or (_stored.made_at, str(_stored.mark)) != latest:
            _forget_stored()
            _stored = _load() if latest else None
        yield None if _stored is None or _stored.is_stale(timezone.now()) else _stored
    except Exception as error:
        if not isinstance(error, Refusal):
            _stored = _own = None  # A pass that broke off has left its job in them.
        raise
    finally:
        _lock.release()


@contextmanager
def plans_for_quote() -> Iterator[Planned]:
    """The worker's, or this process's own where those are missing, or out of date in a small pool."""
    global _own
    with stored_plans() as stored:
        now, mark = timezone.now(), world_mark()
        usable = [it for it in (stored, _own) if it and it.mark.hardware == mark.hardware and not it.is_stale(now)]
        planned = max(usable, key=lambda it: (it.mark == mark, it.by_worker), default=None)
        if planned is None or planned.mark != mark:
            if _is_small():
                experience = stored.plans.experience if stored else replace(load_experience(), arrivals=Arrivals())
                planned = _own = make_plans(experience, by_worker=False)[0]
            elif planned is None:
                planned = _own = make_plans(Experience(), by_worker=False)[0]  # one play, by limits
        yield planned


def _forget_stored() -> None:
    """Before the next are read, so that they take the same memory. A large pool's take over 100 MB."""
    global _stored
    was_large = _stored is not None and len(_stored.plans.snapshot.nodes) > _FEW_NODES
    _stored = None
    if was_large:
        gc.collect()


def _is_small() -> bool:
    tasks = waiting_tasks()[: _FEW_TASKS + 1].count() + Attempt.objects.filter(ended_at=None).count()
    return tasks <= _FEW_TASKS and (not tasks or Node.objects.filter(retired=False).count() <= _FEW_NODES)


def _load() -> Planned | None:
    if (row := ForwardPlans.objects.first()) is None:
        return None
    try:
        plans = Plans.from_bytes(bytes(row.plans))
    except ValueError as error:
        log.warning("The stored forward plans cannot be read, so quotes make their own: %s", error)
        return None
    return Planned(plans, row.made_at, row.took_s, Mark(*row.mark.split("/")), by_worker=True)


def _progress(now: datetime) -> Iterator[tuple[int, Progress]]:
    """By task. A `simulate` job reports nothing, but its file says how long it lasts."""
    live = Attempt.objects.filter(Q(progress__isnull=False) | Q(job__simulated=True), ended_at=None)
    rows = list(live.values_list("task", "number", "started_at", "progress", "job__spec__simulate"))
    resumed = Attempt.objects.filter(task__in=[row[0] for row in rows if row[1] > 1], checkpoint_at__isnull=False)
    earlier = dict(resumed.exclude(ended_at=None).order_by("id").values_list("task", "progress"))
    for task_id, _, started_at, report, simulate in rows:
        if report and (done := _done(report)):
            at_start = _done(earlier.get(task_id))
            at_s = datetime.fromisoformat(report["at"]).timestamp()
            yield task_id, Progress(done, at_s, at_start if at_start < done else 0)
        elif simulate and (length_s := parse_duration_s(simulate)):
            done = (now - started_at).total_seconds() / length_s
            yield task_id, Progress(min(done, 1), now.timestamp())


def _done(report: dict | None) -> float:
    return min(report["done"] / report["total"], 1) if report and report["total"] else 0
