"""When a whole job that is not in the plans would start and finish. The forecaster answers for one task."""

import math
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from django.conf import settings

from marketplace.quoting.results import Range
from scheduler.control.clusters import Pricer, has_several_clusters
from scheduler.core import fit
from scheduler.core.decide import advance
from scheduler.core.quotas import asked
from scheduler.core.state import State
from scheduler.core.types import ENDLESS_S, WHOLE, Node, Request, Shape
from scheduler.forecast import types as pure
from scheduler.forecast.plans import Plans
from scheduler.forecast.quoting import Quoter
from scheduler.jobs.needs import models_in, shape_of
from scheduler.jobs.services import Submission
from scheduler.jobs.units import MAX_DURATION_S
from scheduler.scaling.types import NO_NODE


@dataclass(frozen=True, slots=True)
class Timing:
    start: Range
    starts_now: bool
    finish: Range | None
    run: pure.Range | None  # of one task
    mean_run_s: float | None
    learned: bool
    guess: dict[str, Any] | None
    models: frozenset[str]  # that it gets, if the next pass places it
    cluster: str = ""


class Timer:
    def __init__(self, plans: Plans) -> None:
        plans = _after_the_due_pass(plans)
        self._snapshot, self._policy = plans.snapshot, plans.policy
        self._run_times = plans.experience.run_times
        self._quoter = Quoter(plans)
        self._models = models_in(nodes := plans.snapshot.nodes)
        several = has_several_clusters(nodes)
        self._pricer = Pricer(nodes, plans.snapshot.clusters, _moment(plans.made_s)) if several else None

    def timing(self, submission: Submission, user: str, now: datetime, after: Range | None = None) -> Timing | None:
        """None if it cannot start as things stand. `after` is when whatever it waits for will be over."""
        request = self._request(submission, user, now)
        if (forecast := self._quoter.forecast(request, after.likely.timestamp() if after else 0)) is None:
            return None
        if not in_sight(forecast.start, now):
            return None
        start = moments(forecast.start)
        if after:
            start = Range(
                start.early - (after.likely - after.early), start.likely, start.late + (after.late - after.likely)
            )
        guess = asdict(forecast.guess) if forecast.guess and not after else None
        timing = self.from_start(submission, user, now, start.not_before(Range.at(now)))
        starts_now = forecast.now and not after
        return replace(timing, starts_now=starts_now, guess=guess, models=forecast.models, cluster=forecast.cluster)

    def from_start(self, submission: Submission, user: str, now: datetime, start: Range) -> Timing:
        request = self._request(submission, user, now)
        run, mean_run_s = self.run_time(submission, user, now)
        finish = None
        if run and mean_run_s is not None:
            whole = self._in_waves(submission, request, run, mean_run_s) if submission.spec.array else run
            finish = _finish(start, whole)
        return Timing(start, False, finish, run, mean_run_s, self._run_times.learned, None, frozenset())

    def run_time(self, submission: Submission, user: str, now: datetime) -> tuple[pure.Range | None, float | None]:
        """Of one task, as a range and a mean. A service with no time limit has neither."""
        spec, limit_s = submission.spec, limit_of(submission)
        if spec.serves and spec.time_limit is None:
            return None, None
        if spec.serves or spec.scenario == "notebook" or spec.simulate is not None:
            known_s = limit_s if spec.simulate is None else min(spec.simulate, limit_s)
            return pure.Range(known_s, known_s, known_s), known_s
        lengths = self._run_times.of(self._request(submission, user, now))
        return pure.Range(*(min(each, limit_s) for each in lengths.range())), min(lengths.mean_s(), limit_s)

    def why_not(self, submission: Submission, user: str, now: datetime) -> str:
        wait = self._quoter.why_not(self._request(submission, user, now))
        return (
            f"As things stand it would not start: {wait.message}."
            if wait
            else "The room that it needs is held by work that has no end in sight."
        )

    def lacks_only_nodes(self, submission: Submission, user: str, now: datetime) -> bool:
        wait = self._quoter.why_not(self._request(submission, user, now))
        return wait is not None and wait.code in NO_NODE

    def _request(self, submission: Submission, user: str, now: datetime) -> Request:
        spec, queue = submission.spec, submission.queue
        request = Request(
            id=0,
            project=submission.project.slug,
            user=user,
            shape=shape_of(submission.needs, self._models),
            submitted_s=now.timestamp(),
            limit_s=limit_of(submission) + settings.GPUYARD_GRACE_S,
            priority=queue.priority + (queue.service_priority if spec.serves else 0),
            preemptible=spec.preemptible or queue.preemptible,
        )
        if self._pricer is None or not self._pricer.wants(request.shape):
            return request
        prices = self._pricer.tariff.offers(request.shape, queue.name, request.preemptible)
        return replace(request, prices=prices, allowance=float(spec.max_cost) if spec.max_cost else None)

    def _in_waves(self, submission: Submission, request: Request, run: pure.Range, mean_s: float) -> pure.Range:
        """An array runs between as wide as the pool lets it, and as wide as its share among the busy projects."""
        array, snapshot = submission.spec.array, self._snapshot
        assert array is not None
        hosts = {node.name: node for node in snapshot.nodes if node.open and fit.suits(request.shape, node)}
        slots = sum(_members_on(node, request.shape) for node in hosts.values()) // request.shape.nodes
        running = [it for it in snapshot.running if any(placement.node in hosts for placement in it.placements)]
        waiting = [it for it in snapshot.waiting if it.shape.simulated == request.shape.simulated]
        projects = {request.project, *(it.request.project for it in running), *(it.project for it in waiting)}
        held = sum(each.cpu_milli for it in running for each in it.placements if each.node in hosts)
        idle = 0 if waiting else 1 - held / max(sum(node.cpu_milli for node in hosts.values()), 1)
        widest = max(min(slots, array.max_parallel or math.inf, self._quota_slots(request)), 1)
        narrowest = max(min(widest, math.floor(slots * max(idle, 1 / len(projects)))), 1)
        widths = widest, math.sqrt(widest * narrowest), narrowest
        waves = (math.ceil(len(array.indexes) / width) for width in widths)
        return pure.Range(*((count - 1) * mean_s + last_s for count, last_s in zip(waves, run, strict=True)))

    def _quota_slots(self, request: Request) -> float:
        need = self._idle.needs.of(request.shape)
        counts = [
            limit.left // each
            for limit in self._idle.quotas.ceilings(request.project)
            if (each := asked(need, limit.resource))
            and (limit.resource.models is None or need.hardware.models <= limit.resource.models)
        ]
        return min(counts, default=math.inf)

    @cached_property
    def _idle(self) -> State:
        return State(replace(self._snapshot, running=(), waiting=(), promises=()), self._policy)


def _after_the_due_pass(plans: Plans) -> Plans:
    """Jobs that were just submitted start before anyone can order from a quote, so none can get ahead of them."""
    if not any(forecast.now for forecast in plans.jobs.values()):
        return plans
    state = State(plans.snapshot, plans.policy)
    advance(state, plans.made_s)
    running = tuple(run.running for run in state.runs.values())
    waiting = tuple(request for request, _ in state.queue.jobs.values())
    kept: dict[str, Any] = {"promises": state.promises, "moves": tuple(state.moves.values())}
    return replace(plans, snapshot=replace(plans.snapshot, running=running, waiting=waiting, **kept))


def limit_of(submission: Submission) -> int:
    usual_s = ENDLESS_S if submission.spec.serves else submission.queue.default_time_limit_s
    return math.ceil(submission.spec.time_limit or usual_s)


def in_sight(start: pure.Range, now: datetime) -> bool:
    """A start that waits for an endless service to end is no start."""
    return start.likely_s - now.timestamp() < 2 * MAX_DURATION_S


def moments(times: pure.Range) -> Range:
    return Range(*(_moment(time_s) for time_s in times))


def _moment(time_s: float) -> datetime:
    # Ten thousand year-long tasks, one at a time, would end beyond the calendar.
    return datetime.fromtimestamp(min(time_s, 2.0**37), UTC)


def _finish(start: Range, run: pure.Range) -> Range:
    """The wait and the run seldom both go wrong at once."""
    second, likely_s = timedelta(seconds=1), start.likely.timestamp() + run.likely_s
    sooner_s = math.hypot((start.likely - start.early) / second, run.likely_s - run.early_s)
    later_s = math.hypot((start.late - start.likely) / second, run.late_s - run.likely_s)
    return moments(pure.Range(likely_s - sooner_s, likely_s, likely_s + later_s))


def _members_on(node: Node, shape: Shape) -> int:
    cpu_milli, memory_mib = fit.host_needs(shape, node)
    counts = [node.cpu_milli // max(cpu_milli, 1), node.memory_mib // max(memory_mib, 1)]
    if shape.gpu_milli:
        counts.append(len(fit.suitable_gpus(shape, node)) * WHOLE // shape.gpu_milli)
    return min(counts)
