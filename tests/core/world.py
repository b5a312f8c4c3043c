"""A pool that tests play forward by hand. Like the live tick, it builds a new snapshot for every pass."""

from dataclasses import fields, replace

from scheduler.core.booking import book
from scheduler.core.decide import decide
from scheduler.core.fairshare import totals_of
from scheduler.core.history import History
from scheduler.core.pool import Pool
from scheduler.core.standing import Tenant, standings_of
from scheduler.core.types import (
    Booking,
    Gpu,
    Maintenance,
    Node,
    Policy,
    Quota,
    Request,
    Resource,
    Running,
    Shape,
    Snapshot,
)
from tests.core.checker import check_plan

HOUR, DAY = 3600, 86_400
GIB = 1024


def standings(snapshot, policy):
    pool = Pool(snapshot.nodes)
    tenants = [Tenant(it.request.project, it.started_s, pool.run_of(it).load) for it in snapshot.running]
    return standings_of(tenants, totals_of(pool), snapshot, policy)


def node(name, gpus=8, model="H100", *, cpus=64, memory_gib=512, gpu=None, **settings):
    cards = tuple(Gpu(f"{name}/{index}", model, **(gpu or {})) for index in range(gpus))
    return Node(name, cpus * 1000, memory_gib * GIB, cards, **settings)


def nodes(count, gpus=8, **settings):
    return [node(f"n{index}", gpus, **settings) for index in range(count)]


def with_gpus(host, indexes, **changes):
    gpus = (replace(gpu, **changes) if index in indexes else gpu for index, gpu in enumerate(host.gpus))
    return replace(host, gpus=tuple(gpus))


def gpu_quota(guarantee=0, ceiling=None, model=None, **dates):
    resource = Resource("gpus", frozenset([model]) if model else None)
    return Quota(resource, guarantee * 1000, None if ceiling is None else ceiling * 1000, **dates)


def shape(gpus=1, *, cpus=None, memory_gib=None, models=None, **settings):
    return Shape(
        gpu_milli=round(gpus * 1000),
        cpu_milli=None if cpus is None else round(cpus * 1000),
        memory_mib=None if memory_gib is None else memory_gib * GIB,
        gpu_models=None if models is None else frozenset(models),
        **settings,
    )


class World:
    """Jobs go by name. Every plan is put to the checker."""

    def __init__(self, *hosts, projects=None, teams=None, **policy):
        self.nodes, self.projects, self.teams = list(hosts), projects or {}, teams or {}
        self.policy, self.history = Policy(**policy), History()
        self.now_s = 0
        self.waiting, self.running = {}, {}
        self.bookings, self.maintenance, self.promises = [], [], ()
        self.names, self.run_s = [], {}
        self.started_s, self.evicted = {}, []

    def submit(self, name, gpus=1, *, project="p", user="u", hours=1, runs_hours=None, **settings):
        own = {field.name: settings.pop(field.name) for field in fields(Request) if field.name in settings}
        request = Request(len(self.names), project, user, shape(gpus, **settings), self.now_s, hours * HOUR, **own)
        self.names.append(name)
        self.waiting[name], self.run_s[name] = request, (runs_hours or hours) * HOUR
        self.history.note_submitted(request.shape)

    def start(self, name, gpus=1, **settings):
        self.submit(name, gpus, **settings)
        assert name in self.tick(), self.why(name)

    def book(self, project, gpus, from_hour, until_hour, **settings):
        period = from_hour * HOUR, until_hour * HOUR
        answer = book(self.snapshot(), self.policy, project, shape(gpus, **settings), *period)
        if isinstance(answer, Booking):
            self.bookings.append(answer)
        return answer

    def maintain(self, names, from_hour, until_hour):
        self.maintenance.append(Maintenance(frozenset(names), from_hour * HOUR, until_hour * HOUR))

    def snapshot(self):
        return Snapshot(
            self.now_s,
            tuple(self.nodes),
            tuple(self.running.values()),
            tuple(self.waiting.values()),
            self.projects,
            self.teams,
            tuple(self.bookings),
            tuple(self.maintenance),
            self.promises,
            self.history,
        )

    def tick(self):
        """One pass. Gives the names of the jobs that it starts."""
        snapshot = self.snapshot()
        self.plan = plan = decide(snapshot, self.policy)
        self.check(snapshot, plan)
        self.promises = plan.promises
        for start in plan.starts:
            name = self.names[start.id]
            self.running[name] = Running(self.waiting.pop(name), start.placements, self.now_s)
            self.started_s[name] = self.now_s
        for eviction in plan.evictions:
            name = self.names[eviction.victim]
            self.running[name] = replace(self.running[name], stopping=True)
            self.evicted.append(name)
        return [self.names[start.id] for start in plan.starts]

    def check(self, snapshot, plan):
        check_plan(snapshot, self.policy, plan)

    def finish(self, name):
        """An evicted job waits again."""
        running = self.running.pop(name)
        self.history.note_ended(running, self.now_s, self.policy, interrupted=running.stopping)
        if running.stopping:
            self.waiting[name] = running.request

    def end_s(self, name):
        return self.running[name].started_s + self.run_s[name]

    def step(self, seconds):
        """Time passes, victims and jobs that are done leave, and there is one pass."""
        self.now_s += seconds
        for name, running in list(self.running.items()):
            if running.stopping or self.end_s(name) <= self.now_s:
                self.finish(name)
        return self.tick()

    def run_until(self, time_s):
        """With a pass whenever a job ends."""
        while self.now_s < time_s:
            self.step(min([time_s, *map(self.end_s, self.running)]) - self.now_s)

    def why(self, name):
        return self.plan.waits[self.waiting[name].id]

    def hosts(self, name):
        return [placement.node for placement in self.running[name].placements]

    def gpus(self, name):
        return [uuid for placement in self.running[name].placements for uuid in placement.gpus]
