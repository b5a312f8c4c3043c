"""A snapshot in the form that a pass works on.

`decide` builds one for each pass. To play many passes, as a replay or a forecast does, keep one instead: tell it
of each `submit` and `finish`, and call `advance`. The plans are the same, at a small part of the cost.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from scheduler.core.fairshare import FairShare, totals_of
from scheduler.core.history import History
from scheduler.core.lending import Lending
from scheduler.core.needs import Needs, Room
from scheduler.core.packing import Packer
from scheduler.core.placement import Placer
from scheduler.core.pool import Pool, Run
from scheduler.core.queue import Queue
from scheduler.core.quotas import Quotas
from scheduler.core.routes import Loads, Routes
from scheduler.core.timeline import Timeline, booking_hold, maintenance_hold
from scheduler.core.types import Policy, Request, Running, Snapshot


class State:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        self.policy = policy
        self.history = snapshot.history or History()
        self.promises = snapshot.promises
        self.pool = pool = Pool(snapshot.nodes)
        self.empty = Room(pool, pool.capacity)
        self.needs = Needs(pool, policy.least_share)
        self.quotas = Quotas(snapshot.projects, snapshot.teams, snapshot.now_s)
        self.lending = Lending(self.quotas, pool, ())
        self.shares = FairShare(
            totals_of(pool), snapshot.projects, snapshot.teams, self.history, policy.usage_half_life_s
        )
        self.packer = Packer(pool)
        several = len({node.cluster for node in pool.nodes}) > 1
        self.routes = Routes(pool, self.needs, self.empty, snapshot.clusters) if several else None
        self.moves = {move.id: move for move in snapshot.moves} if several else {}
        self.placer = Placer(pool, self.packer if policy.packing == "job_mix" else None, self.routes)
        windows = [
            *(maintenance_hold(pool, window) for window in snapshot.maintenance),
            *(booking_hold(pool, booking) for booking in snapshot.bookings),
        ]
        self.windows = sorted(windows, key=lambda it: (it.start_s, it.end_s, it.project, it.cells.tolist()))
        self.runs: dict[int, Run] = {}
        self.preemptible: dict[int, Run] = {}  # the runs that could be evicted
        self.queue = Queue(self.needs)
        for running in snapshot.running:
            self.start(running)
        for request in snapshot.waiting:
            self.submit(request)

    def submit(self, request: Request) -> None:
        request = self._under_policy(request)
        self.queue.add(self.routes.routed(request, self.moves.get(request.id)) if self.routes else request)

    def open_ways(self, now_s: float) -> Loads:
        """Lets each waiting job start where the thresholds now allow, and gives the loads that they went by."""
        if (routes := self.routes) is None or not routes.moves_waiting:
            return {}
        loads = routes.loads()
        # Victims have left, or are leaving, for these.
        promised = {it.id: routes.cluster_of(it.placements) for it in self.promises if it.kind == "preempting"}
        for request in [request for request, _ in self.queue.jobs.values() if request.shape.waits_in]:
            way = routes.way_out(request, loads)
            also = {promised[request.id]} if request.id in promised else set()
            also |= way.targets if way and way.from_s <= now_s else set()
            if (routed := routes.routed(request, self.moves.get(request.id), also)) is not request:
                self.queue.remove(request.id)
                self.queue.add(routed)
        return loads

    def start(self, running: Running) -> Run:
        if (request := self._under_policy(running.request)) is not running.request:
            running = replace(running, request=request)
        run = self.pool.run_of(running)
        self.runs[request.id] = run
        if request.preemptible and not running.stopping:
            self.preemptible[request.id] = run
        self.claim(run)
        self.shares.add(running, 1)
        if request.group:
            self.queue.note_running(request, running.started_s, 1)
        return run

    def finish(self, request_id: int) -> Running:
        """Frees what a job holds. Tell the history too, or its usage is forgotten."""
        run = self.runs.pop(request_id)
        self.preemptible.pop(request_id, None)
        self.release(run)
        self.shares.add(run.running, -1)
        if run.request.group:
            self.queue.note_running(run.request, run.running.started_s, -1)
        return run.running

    def stop(self, run: Run) -> None:
        self.preemptible.pop(run.request.id, None)
        self.release(run)
        run.running, run.end_s = replace(run.running, stopping=True), -inf
        self.claim(run)

    def leaving(self) -> list[Run]:
        return [run for run in self.runs.values() if run.running.stopping]

    def claim(self, run: Run) -> None:
        self.pool.add(run)
        self.lending.add(run)
        self._count(run, 1)

    def release(self, run: Run) -> None:
        self.pool.remove(run)
        self.lending.remove(run)
        self._count(run, -1)

    def timeline(self, now_s: float) -> Timeline:
        if self.quotas.set_time(now_s):
            self.lending = Lending(self.quotas, self.pool, self.runs.values())
        self.packer.use(self.history.mix)
        timeline = Timeline(self.pool, self.lending, now_s, self.windows, self.runs.values())
        timeline.reserved_for = {it.id: it.start_s for it in self.promises if it.kind == "reserved"}
        return timeline

    def next_change_s(self, now_s: float) -> float:
        """When time alone next changes what may start: a window or grant begins or ends, or a job may have to go."""
        times = [time_s for hold in self.windows for time_s in (hold.start_s, hold.end_s)]
        times += [run.running.started_s + self.policy.min_run_s for run in self.preemptible.values()]
        times += self._times_of_thresholds() if self.routes else ()
        return min((time_s for time_s in (*times, self.quotas.next_change_s) if time_s > now_s), default=inf)

    def _times_of_thresholds(self) -> Iterator[float]:
        routes = self.routes
        assert routes is not None
        if routes.moves_waiting and (confined := [it for it, _ in self.queue.jobs.values() if it.shape.waits_in]):
            loads = routes.loads()
            # A start may have taken a cluster to its threshold, which only the next pass sees.
            soon_s = max((run.running.started_s for run in self.runs.values()), default=-inf) + 1
            yield from (max(way.from_s, soon_s) for it in confined if (way := routes.way_out(it, loads)))
        for run in self.runs.values() if routes.migrates else ():
            policy = routes.policies.get(routes.cluster_of(run.running.placements))
            if run.request.resumable and policy and policy.migrates:
                yield policy.ripe_s(run.running)

    def _under_policy(self, request: Request) -> Request:
        """What could not be taken back is not lent."""
        return replace(request, preemptible=False) if request.preemptible and not self.policy.preemption else request

    def _count(self, run: Run, sign: int) -> None:
        request = run.request
        self.quotas.add(request, run.load, sign, staying=not run.running.stopping)
        if request.shape.spread and request.group:
            for placement in run.running.placements:
                self.placer.members[request.group, placement.node] += sign
