"""Where one more job would have started in a play that it was not in.

It has the room that the play left free, and also that of the jobs that it would have gone before. This follows the
core's rules with arrays over all steps at once, and leaves out what the displaced jobs would have done next.
"""

from collections.abc import Iterable

import numpy as np

from scheduler.core.amounts import counts_as
from scheduler.core.claims import Floats, Ints, Mask
from scheduler.core.needs import Leeway
from scheduler.core.pool import CPU, FIRST_GPU, MEMORY
from scheduler.core.quotas import Account, asked
from scheduler.core.ranking import handicap
from scheduler.core.state import State
from scheduler.core.types import WHOLE, Request, Resource
from scheduler.forecast.track import Table, Track, project_numbers


class Newcomer:
    """`state` is the pool as the plays began, and `accounts` have the grants that admit the job."""

    def __init__(self, request: Request, merit: float, state: State, accounts: Iterable[Account]) -> None:
        pool = state.pool
        self.request, self.merit, self.state, self.accounts = request, merit, state, tuple(accounts)
        self.need = need = state.needs.of(request.shape)
        self.borrows = request.preemptible and state.policy.preemption
        self.projects = project_numbers(state)
        self.project = self.projects.get(request.project, 0)
        leeway = state.quotas.admit(request, need)
        self.guaranteed = isinstance(leeway, Leeway) and bool(state.quotas.entitlement(request.project, need, leeway))
        # Only the nodes that could ever take it are worked on.
        self.nodes = state.empty.hosts(need, request.project).nonzero()[0]
        self.columns = np.full(pool.width, -1)
        self.columns[self.nodes] = np.arange(len(self.nodes))
        self.kinds = np.zeros(len(pool.kinds) + 1, bool)
        self.kinds[pool.kind[need.hardware.gpus]] = True
        self.gpus = self.on_nodes(pool.capacity)
        self.cpu, self.memory = (np.broadcast_to(it.least, pool.width)[self.nodes] for it in (need.cpu, need.memory))
        self.windows = []  # each with what it leaves of the GPUs, CPUs and memory
        for hold in state.windows:
            if hold.kind == "maintenance" or not (self.borrows or hold.project == request.project):
                left = pool.capacity.copy()
                left.flat[hold.cells] -= hold.amounts
                hosts = (left[CPU, self.nodes] >= self.cpu) & (left[MEMORY, self.nodes] >= self.memory)
                hosts &= self.on_nodes(left) >= request.shape.gpu_milli
                self.windows.append((hold.start_s, hold.end_s, hosts))

    def on_nodes(self, room: Floats) -> Floats:
        """The suitable GPUs in a room."""
        gpus: Floats = (room[FIRST_GPU:] * self.need.hardware.gpus).sum(axis=0)[self.nodes]
        return gpus

    def start_in(self, track: Track, not_before_s: float) -> float:
        return _Slotting(self, track, not_before_s).start_s()


class _Slotting:
    def __init__(self, job: Newcomer, track: Track, not_before_s: float) -> None:
        self._job, self._track, self._not_before_s = job, track, not_before_s
        self._policy = job.state.policy
        # Each step stands for the time until the next.
        self._times = np.maximum(track.times, not_before_s)
        self._open = np.append(track.times[1:], np.inf) > not_before_s
        self._steps = len(track.times)

    def start_s(self) -> float:
        job, track = self._job, self._track
        runs, holds = track.runs, track.holds
        ahead = self._ahead(holds, holds["step"], blocked=(True, True))
        ahead |= holds["reserved"] & (holds["priority"] >= job.request.priority)
        protected = self._open.copy()
        protected[holds["step"][ahead]] = False
        started, at = runs["first"] >= 0, np.maximum(runs["first"], 0)
        # Behind the job, a run counts only from the next step, since the job would have had the room first.
        first = at + (started & ~self._ahead_of_runs(at, blocked=False))
        last = np.minimum(runs["last"], self._evictable_from())
        if protected.any():
            kept_out = started & protected[at] & ~self._ahead_of_runs(at, blocked=True)
            kept_out &= runs["started_s"] + runs["limit_s"] > self._promised_s(int(protected.argmax()))
            last = np.where(kept_out, 0, last)
        last = np.maximum(last, first)
        hosts = self._hosts(first, last, ahead)
        self._keep_to_quotas(hosts, first, last)
        if (fits := self._enough(hosts) & self._open).any():
            return float(self._times[fits.argmax()])
        backlog = track.backlog
        priority, merit = job.request.priority, job.merit
        behind = (backlog[:, 0] < priority) | (backlog[:, 0] == priority) & (backlog[:, 1] > merit)
        return max(float(backlog[behind.argmax(), 2]), self._not_before_s)

    def _ahead(self, others: Table, steps: Ints, *, blocked: tuple[bool, bool]) -> Mask:
        """Which go before the job at those steps. `blocked` tells whether it finds no room, and whether they do."""
        request, policy, times = self._job.request, self._policy, self._times[steps]
        age_s, ages = times - request.submitted_s, times - others["submitted_s"]
        better = others["submitted_s"] <= request.submitted_s
        if policy.order == "fair":
            merit = self._job.merit + blocked[0] * handicap(np.maximum(age_s, 0))
            better = others["merit"] + blocked[1] * handicap(np.maximum(ages, 0)) <= merit
        if policy.reserve_after_s is not None:
            better = np.where(np.maximum(ages, age_s) >= policy.reserve_after_s, ages >= age_s, better)
        ahead: Mask = (others["priority"] > request.priority) | (others["priority"] == request.priority) & better
        return ahead

    def _ahead_of_runs(self, steps: Ints, *, blocked: bool) -> Mask:
        runs = self._track.runs
        ahead = self._ahead(runs, steps, blocked=(blocked, False))
        return np.where(runs["guaranteed"] == self._job.guaranteed, ahead, runs["guaranteed"])

    def _evictable_from(self) -> Ints:
        """The step from which the job could take each run's room."""
        job, runs = self._job, self._track.runs
        own = runs["project"] == job.project
        exposed = (runs["priority"] < job.request.priority) | job.guaranteed & ~own
        exposed &= runs["preemptible"] & (own | ~runs["guaranteed"])
        steps = self._times.searchsorted(runs["started_s"] + self._policy.min_run_s)
        return np.where(exposed, steps, self._steps)

    def _promised_s(self, step: int) -> float:
        """About when time limits would free enough GPUs, as seen from that step."""
        job, runs, parts = self._job, self._track.runs, self._track.parts
        held = ((runs["first"] < step) & (runs["last"] > step))[parts["run"]]
        parts = parts[held & job.kinds[parts["kind"]] & (job.columns[parts["node"]] >= 0)]
        ends = (runs["started_s"] + runs["limit_s"])[parts["run"]]
        order = ends.argsort()
        free = job.gpus.sum() - parts["gpu"].sum() + parts["gpu"][order].cumsum()
        enough = free >= job.request.shape.nodes * job.request.shape.gpu_milli
        return float(ends[order][enough.argmax()]) if enough.any() else -np.inf

    def _hosts(self, first: Ints, last: Ints, binding: Mask) -> Mask:
        """By step and node, whether a member of the job could go there."""
        job, track, request = self._job, self._track, self._job.request
        capacity, width = job.state.pool.capacity, len(job.nodes)
        parts = track.parts[(job.columns[track.parts["node"]] >= 0) & (last > first)[track.parts["run"]]]
        columns = job.columns[parts["node"]]
        cells = np.concatenate([first[parts["run"]] * width + columns, last[parts["run"]] * width + columns])

        def held(amounts: Floats) -> Floats:
            changes = np.bincount(cells, np.concatenate([amounts, -amounts]), (self._steps + 1) * width)
            return changes.reshape(-1, width)[:-1].cumsum(axis=0, dtype=float)

        gpus = held(parts["gpu"] * job.kinds[parts["kind"]])
        holds, pins = track.holds, track.pins
        binding = binding & (self._times[holds["step"]] + request.limit_s > holds["start_s"])
        pins = pins[binding[pins["hold"]] & (job.columns[pins["node"]] >= 0)]
        gpus[holds["step"][pins["hold"]], job.columns[pins["node"]]] += pins["gpu"]
        hosts: Mask = held(parts["cpu"]) <= capacity[CPU, job.nodes] - job.cpu
        hosts &= held(parts["memory"]) <= capacity[MEMORY, job.nodes] - job.memory
        if request.shape.gpu_milli:
            hosts &= gpus <= job.gpus - request.shape.gpu_milli
        for start_s, end_s, left in job.windows:
            hosts[(self._times < end_s) & (self._times + request.limit_s > start_s)] &= left
        return hosts

    def _keep_to_quotas(self, hosts: Mask, first: Ints, last: Ints) -> None:
        job, runs = self._job, self._track.runs
        for account in job.accounts:
            names = job.state.shares.members[account.name] if account.level == "team" else [account.name]
            inside = np.isin(runs["project"], [job.projects[name] for name in names])
            for resource, ceiling in account.ceilings.items():
                self._keep_to(hosts, resource, ceiling - self._sums(self._loads(resource) * inside, first, last))
        for column, resource in enumerate(() if job.borrows else job.state.lending.resources):
            loads = self._loads(resource) * ~runs["preemptible"]
            displaced = self._sums(loads, np.maximum(runs["first"], 0), runs["last"]) - self._sums(loads, first, last)
            self._keep_to(hosts, resource, self._track.spare[:, job.project, column] + displaced)

    def _keep_to(self, hosts: Mask, resource: Resource, left: Floats) -> None:
        job = self._job
        short = asked(job.need, resource) > np.maximum(left, 0)
        if resource.models is None:
            hosts[short] = False
        else:
            models = resource.models
            others = job.state.pool.gpus_where(lambda gpu: gpu.model not in models) & job.need.hardware.gpus
            hosts[short] &= others.sum(axis=0)[job.nodes] * WHOLE >= job.request.shape.gpu_milli

    def _loads(self, resource: Resource) -> Floats:
        """By run."""
        runs, parts = self._track.runs, self._track.parts
        if resource.kind == "jobs":
            return np.ones(len(runs))
        amounts = parts["cpu" if resource.kind == "cpus" else "memory"]
        if resource.kind == "gpus":
            counted = [counts_as(resource, gpu.model, gpu.mig_profile) for gpu in self._job.state.pool.kinds]
            amounts = parts["gpu"] * np.array([*counted, False])[parts["kind"]]
        return np.bincount(parts["run"], amounts, len(runs)).astype(float)

    def _sums(self, loads: Floats, first: Ints, last: Ints) -> Floats:
        """By step."""
        changes = np.bincount(first, loads, self._steps + 1) - np.bincount(last, loads, self._steps + 1)
        return changes[:-1].cumsum(dtype=float)

    def _enough(self, hosts: Mask) -> Mask:
        job, shape = self._job, self._job.request.shape
        domains = job.state.pool.domains(shape.within)[job.nodes]
        enough = np.zeros(self._steps, bool)
        if shape.nodes == 1:
            return enough | hosts.any(axis=1)
        for domain in np.unique(domains[domains > 0]):
            enough |= hosts[:, domains == domain].sum(axis=1) >= shape.nodes
        return enough
