"""What the scheduler learns from the past: usage for fair share, run times for ordering, and the mix of jobs.

The caller keeps one `History`, calls `note_submitted` once for each job and `note_ended` once for each attempt, and
puts it in every snapshot. It can be stored with `to_json`, or rebuilt by replaying recent jobs in order of time.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from math import log

from pydantic import TypeAdapter

from scheduler.core.types import Policy, Request, Running, Shape
from scheduler.core.usage import Decayed, rates_of

MAX_MIX_SHAPES = 256
MAX_KINDS_PER_USER = 256
_MIX_HALF_LIFE_JOBS = 10_000
_MIX_REFRESH_JOBS = 1_000
# Each run counts this much as the one after it. What a user is doing changes faster than how long like jobs take.
_USER_MEMORY, _KIND_MEMORY = 0.5, 0.75
_PRIOR_RUNS = 3  # beside the runs of one kind, the broader guess counts as this many
_LOG_PART_OF_LIMIT = -1  # with no history, a job runs for about a third of its limit
_SHORTEST_RUN_S = 1

Owner = tuple[str, str]  # project and user


@dataclass(slots=True)
class RunTimes:
    """One user's recent runs, as weighted sums and counts."""

    of_limit: tuple[float, float] = (0, 0)
    by_kind: dict[tuple[float, ...], tuple[float, float]] = field(default_factory=dict)
    revision: int = 0


@dataclass(slots=True)
class _Stored:
    """JSON has only text keys, so the mappings are lists of pairs."""

    usage: list[tuple[Owner, Decayed]]
    project_usage: dict[str, Decayed]
    run_times: list[tuple[Owner, tuple[float, float], list[tuple[tuple[float, ...], tuple[float, float]]]]]
    mix: list[tuple[Shape, float]]
    fresh: list[tuple[Shape, float]]
    submitted: int
    refreshed_at: int


class History:
    def __init__(self) -> None:
        self.usage: dict[Owner, Decayed] = {}  # of attempts that have ended; the core adds those that run
        self.project_usage: dict[str, Decayed] = {}
        self.run_times: dict[Owner, RunTimes] = {}
        self.mix: Mapping[Shape, float] = {}  # replaced now and then, never changed, so that prices can be kept
        self._fresh: dict[Shape, float] = {}
        self._submitted = self._refreshed_at = 0

    def note_submitted(self, shape: Shape) -> None:
        """Once for an array, however many tasks it has."""
        on_one_node = Shape(
            gpu_milli=shape.gpu_milli,
            mig_profile=shape.mig_profile,
            gpu_models=shape.gpu_models,
            gpu_memory_mib=shape.gpu_memory_mib,
            cpu_milli=shape.cpu_milli,
            memory_mib=shape.memory_mib,
        )
        self._fresh[on_one_node] = self._fresh.get(on_one_node, 0) + shape.nodes
        self._submitted += 1
        since = self._submitted - self._refreshed_at
        if since >= min(self._refreshed_at / 4, _MIX_REFRESH_JOBS):
            kept = 0.5 ** (since / _MIX_HALF_LIFE_JOBS)
            mix = {shape: weight * kept for shape, weight in self.mix.items()}
            for fresh, weight in self._fresh.items():
                mix[fresh] = mix.get(fresh, 0) + weight
            self.mix = dict(sorted(mix.items(), key=lambda item: -item[1])[:MAX_MIX_SHAPES])
            self._fresh, self._refreshed_at = {}, self._submitted

    def note_ended(self, running: Running, ended_s: float, policy: Policy, *, interrupted: bool = False) -> None:
        """An attempt that was preempted, lost or never started is `interrupted`: its length predicts nothing."""
        request = running.request
        owner = request.project, request.user
        rates = rates_of(running)
        for usage in (
            self.usage.setdefault(owner, Decayed()),
            self.project_usage.setdefault(request.project, Decayed()),
        ):
            usage.add(rates, 1, max(ended_s, running.started_s), policy.usage_half_life_s)
            usage.add(rates, -1, running.started_s, policy.usage_half_life_s)
        if interrupted:
            return
        times = self.run_times.setdefault(owner, RunTimes())
        run_s = max(ended_s - running.started_s, _SHORTEST_RUN_S)
        times.of_limit = _with(times.of_limit, log(run_s / max(request.limit_s, 1)), _USER_MEMORY)
        for kind in _kinds(request):
            times.by_kind[kind] = _with(times.by_kind.pop(kind, (0, 0)), log(run_s), _KIND_MEMORY)
        while len(times.by_kind) > MAX_KINDS_PER_USER:
            del times.by_kind[next(iter(times.by_kind))]
        times.revision += 1

    def log_run_s(self, request: Request) -> float:
        """The logarithm of a run time that is good for ranking jobs. It never decides what may backfill."""
        log_limit = log(max(request.limit_s, 1))
        if (times := self.run_times.get((request.project, request.user))) is None:
            return log_limit + _LOG_PART_OF_LIMIT
        total, count = times.of_limit
        guess = log_limit + total / count
        for kind in _kinds(request):
            if recent := times.by_kind.get(kind):
                guess = (recent[0] + _PRIOR_RUNS * guess) / (recent[1] + _PRIOR_RUNS)
        return guess

    def copy(self) -> "History":
        """For a play, which must not teach the real one."""
        other = copy(self)
        other.usage = {owner: _copied(usage) for owner, usage in self.usage.items()}
        other.project_usage = {project: _copied(usage) for project, usage in self.project_usage.items()}
        other.run_times = {
            owner: RunTimes(it.of_limit, dict(it.by_kind), it.revision) for owner, it in self.run_times.items()
        }
        other._fresh = dict(self._fresh)
        return other

    def to_json(self) -> str:
        stored = _Stored(
            list(self.usage.items()),
            self.project_usage,
            [(owner, times.of_limit, list(times.by_kind.items())) for owner, times in self.run_times.items()],
            list(self.mix.items()),
            list(self._fresh.items()),
            self._submitted,
            self._refreshed_at,
        )
        return _adapter().dump_json(stored).decode()

    @classmethod
    def from_json(cls, text: str) -> "History":
        stored, history = _adapter().validate_json(text), cls()
        history.usage, history.project_usage = dict(stored.usage), stored.project_usage
        history.run_times = {owner: RunTimes(of_limit, dict(kinds)) for owner, of_limit, kinds in stored.run_times}
        history.mix, history._fresh = dict(stored.mix), dict(stored.fresh)
        history._submitted, history._refreshed_at = stored.submitted, stored.refreshed_at
        return history


@cache
def _adapter() -> TypeAdapter[_Stored]:
    return TypeAdapter(_Stored)


def _copied(usage: Decayed) -> Decayed:
    return Decayed(usage.gpu, usage.cpu, usage.memory, usage.as_of_s)


def _kinds(request: Request) -> tuple[tuple[float, ...], ...]:
    """From the broader likeness to the closer."""
    return (request.limit_s,), (request.limit_s, request.shape.nodes, request.shape.gpu_milli)


def _with(recent: tuple[float, float], value: float, memory: float) -> tuple[float, float]:
    return recent[0] * memory + value, recent[1] * memory + 1
