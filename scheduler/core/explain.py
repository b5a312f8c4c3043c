"""Why each job waits, in words and numbers that change only when the facts do."""

from collections.abc import Hashable

import numpy as np

from scheduler.core.amounts import number, quantity
from scheduler.core.fit import why_never
from scheduler.core.needs import UNBOUNDED, Leeway, Need, Room
from scheduler.core.pool import CPU, FIRST_GPU, MEMORY
from scheduler.core.quotas import Limit
from scheduler.core.sweep import Sweep
from scheduler.core.timeline import Moment
from scheduler.core.types import WHOLE, Promise, Request, Resource, Wait

_HOST_RESOURCES = {CPU: Resource("cpus"), MEMORY: Resource("memory")}
_PROMISED = {"protected": "it is next in line, to start", "reserved": "reserved to start"}
_BEHIND = Wait("behind", "waits behind an earlier job")
_KEPT = {
    "maintenance": ("maintenance", "down for maintenance", "planned maintenance"),
    "booking": ("booked", "booked by another project", "another project's booking"),
    "reserved": ("held", "kept for a job ahead of it", "the start of a job ahead of it"),
    "protected": ("held", "kept for a job ahead of it", "the start of a job ahead of it"),
}


class Explainer:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._state, self._timeline = sweep, sweep.state, sweep.timeline
        self._shortages: dict[Hashable, Wait] = {}
        self._obstacles: dict[Hashable, Wait] = {}
        self._shares_left: dict[Hashable, float] = {}
        self._wants: dict[Hashable, str] = {}

    def waits(self) -> dict[int, Wait]:
        waits: dict[int, Wait] = {}
        short_of_room: dict[Need, Wait] = {}  # the commonest case, which is the same for everybody
        admit = self._state.quotas.admit
        for cohort in self._state.queue.cohorts.values():
            request, need = cohort.jobs[0], cohort.need
            leeway = admit(request, need)
            if leeway is not UNBOUNDED or (wait := short_of_room.get(need)) is None:
                wait = leeway if isinstance(leeway, Wait) else self._obstacle(request, need, leeway)
                if leeway is UNBOUNDED and not need.shares and not self._timeline.free.fits(need, ""):
                    short_of_room[need] = wait
            for request in cohort.jobs:
                waits[request.id] = wait
        for promise in self._sweep.promises:
            waits[promise.id] = self._promised(promise)
        return waits

    def _promised(self, promise: Promise) -> Wait:
        start_s = promise.start_s if promise.start_s > self._sweep.now_s else None
        routes = self._state.routes
        where = f" in {routes.cluster_of(promise.placements)}" if routes else ""
        if promise.kind == "preempting":
            return Wait("preempting", f"other jobs are stopping to make room, and it will start{where}", start_s)
        request, cohort = self._state.queue.jobs[promise.id]
        obstacle = self._obstacle(request, cohort.need, self._sweep.leeways[promise.id])
        ending = _PROMISED[promise.kind] + where
        ending += " as soon as the jobs that are due to end have left" * (start_s is None)
        code = "reserved" if promise.kind == "reserved" else obstacle.code
        return Wait(code, f"{obstacle.message}; {ending}", start_s)

    def _obstacle(self, request: Request, need: Need, leeway: Leeway) -> Wait:
        timeline, project = self._timeline, request.project
        if not timeline.free.fits(need, project, leeway):
            key = need, need.shares and timeline.pool.project_number(project), leeway
            return self._shortages.get(key) or self._shortages.setdefault(key, self.shortage(need, project, leeway))
        moments = self._others(request, timeline.moments_from_now(request, request.limit_s, borrow=request.preemptible))
        if not timeline.room_now(moments).fits(need, project, leeway):
            case = need, need.shares and timeline.pool.project_number(project), leeway, moments
            return self._obstacles.get(case) or self._obstacles.setdefault(
                case, self._kept(need, project, leeway, moments)
            )
        if not request.preemptible:
            unlent = timeline.unlent(request, need, leeway, moments)
            if isinstance(unlent, Limit) or not timeline.room_now(moments).fits(need, project, unlent):
                return self._guaranteed(request, need, leeway)
        return _BEHIND

    def _others(self, request: Request, moments: tuple[Moment, ...]) -> tuple[Moment, ...]:
        """A job is not held back by the room that is kept for it."""
        if (own := self._sweep.holds.get(request.id)) is None:
            return moments
        return tuple((time_s, tuple(hold for hold in holds if hold is not own)) for time_s, holds in moments)

    def _kept(self, need: Need, project: str, leeway: Leeway, moments: tuple[Moment, ...]) -> Wait:
        timeline = self._timeline
        last = next(
            last
            for last in range(len(moments))
            if not timeline.room_now(moments[: last + 1]).fits(need, project, leeway)
        )
        time_s, holds = moments[last]
        hold = holds[0]
        if len({_KEPT[hold.kind] for hold in holds}) > 1:
            hosts = timeline.free.hosts(need, project, leeway)
            hold = max(holds, key=lambda hold: (hosts[hold.cells % timeline.pool.width].any(), hold.start_s))
        code, state, event = _KEPT[hold.kind]
        if time_s > timeline.now_s:
            return Wait(code, f"needs {self._want(need)}; there is room, but its time limit would run into {event}")
        return Wait(code, f"needs {self._want(need)}; the room that is free is {state}")

    def _guaranteed(self, request: Request, need: Need, leeway: Leeway) -> Wait:
        timeline, project = self._timeline, request.project
        unkept = timeline.unlent(request, need, leeway, ((timeline.now_s, ()),))
        if not isinstance(unkept, Limit) and timeline.free.fits(need, project, unkept):
            return Wait("held", f"needs {self._want(need)}; what is not guaranteed to others is kept for other work")
        rest = ""
        if isinstance(unkept, Limit):
            rest = f"; that leaves {quantity(unkept.resource, unkept.left)} for jobs that are not preemptible"
        cause = "what is idle is guaranteed to others, and only preemptible jobs may borrow it"
        return Wait("guaranteed", f"needs {self._want(need)}; {cause}{rest}")

    def shortage(self, need: Need, project: str, leeway: Leeway) -> Wait:
        free, empty = self._timeline.free, self._state.empty
        if not empty.fits(need, ""):
            if reason := why_never(need.shape, free.pool.nodes):
                return Wait("never", f"cannot run here: {reason}")
            if Room(free.pool, free.pool.without_others).fits(need, ""):
                return Wait("unavailable", f"needs {self._want(need)}; other pods in Kubernetes hold the room for that")
            return Wait("unavailable", f"needs {self._want(need)}; the nodes or GPUs for that are out of service")
        if leeway != UNBOUNDED and (free.fits(need, project) or not empty.fits(need, project, leeway)):
            return Wait("quota", f"needs {self._want(need)}, and its quota has no room for {_barred(need, leeway)}")
        return Wait("resources", f"needs {self._want(need)}; {self._lack(need, project, free)}")

    def _lack(self, need: Need, project: str, free: Room) -> str:
        if need.shape.nodes > 1 and (most := free.most_hosts(need, project)):
            return f"{most} such {'node has' if most == 1 else 'nodes have'} room"
        nodes = need.hardware.nodes
        if need.count:
            gpus = free.gpus(need, project)
            if gpus.most < need.count:
                if not need.shares:
                    return f"the most free is {gpus.most}"
                return f"the most free to its project is {self._share_left(need, project) / WHOLE:g}"
            nodes = gpus.counts >= need.count
        with_cpus = nodes & (free.left[CPU] >= need.cpu.least)
        row, amount, nodes = (MEMORY, need.memory, with_cpus) if with_cpus.any() else (CPU, need.cpu, nodes)
        best = int(np.where(nodes, free.left[row] - amount.least, -np.inf).argmax())
        resource = _HOST_RESOURCES[row]
        least = amount.least[best] if isinstance(amount.least, np.ndarray) else amount.least
        where = "where the GPUs are free, " if need.count else ""
        return (
            f"{where}it needs {quantity(resource, least)}, "
            f"and the most free is {number(resource, max(free.left[row, best], 0))}"
        )

    def _share_left(self, need: Need, project: str) -> float:
        free = self._timeline.free
        if (key := (need.hardware, sharer := free.pool.project_number(project))) not in self._shares_left:
            self._shares_left[key] = free.left[FIRST_GPU:][need.hardware.gpus & (free.pool.sharer == sharer)].max(
                initial=0
            )
        return self._shares_left[key]

    def _want(self, need: Need) -> str:
        shape = need.shape
        key = need if self._state.routes else (shape.nodes, shape.within, shape.gpu_milli, need.hardware)
        if key not in self._wants:
            what = "room"
            if need.count:
                what = quantity(Resource("gpus", shape.gpu_models, shape.mig_profile), shape.gpu_milli)
            where = "one node" if shape.nodes == 1 else f"each of {shape.nodes} nodes"
            together = f" in one {shape.within}" if shape.nodes > 1 and shape.within != "cluster" else ""
            self._wants[key] = f"{what} on {where}{together}{self._clusters(need)}"
        return self._wants[key]

    def _clusters(self, need: Need) -> str:
        """Where it waits, if something keeps it from other clusters."""
        shape, routes = need.shape, self._state.routes
        if routes is None or not (shape.clusters or shape.waits_in or shape.storages):
            return ""
        names = sorted(routes.possible(shape) & (shape.waits_in or frozenset(routes.names)) or shape.clusters or ())
        return f" in {' or '.join(names)}" if 0 < len(names) < len(routes.names) else ""


def _barred(need: Need, leeway: Leeway) -> str:
    if barred := leeway.barred & need.hardware.models:
        return f"that many {' or '.join(sorted(barred))}"
    return "the CPUs or memory that go with them"
