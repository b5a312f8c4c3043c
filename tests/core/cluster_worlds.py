"""Pools of several clusters, and the rules for choosing among them, checked by plain counting."""

from dataclasses import replace

from scheduler.core.types import ClusterPolicy, Offer, Running
from tests.core.checker import _Check, _node_suits
from tests.core.random_worlds import RandomWorld
from tests.core.world import HOUR, World


class Moving:
    """Carries moves from pass to pass, as the live tick does."""

    def set_up(self, prices=None, **clusters):
        self.prices, self.clusters = prices or {}, clusters
        self.moves, self.made = {}, []

    def submit(self, name, gpus=1, **settings):
        offers = tuple(Offer(cluster, price, price) for cluster, price in self.prices.items())
        if "clusters" in settings:
            settings["clusters"] = frozenset(settings["clusters"])
        super().submit(name, gpus, prices=offers, **settings)

    def snapshot(self):
        listed = {it.id for it in (*self.waiting.values(), *(run.request for run in self.running.values()))}
        moves = tuple(move for move in self.moves.values() if move.id in listed)
        return replace(super().snapshot(), clusters=self.clusters, moves=moves)

    def check(self, snapshot, plan):
        check = ClusterCheck(snapshot, self.policy, plan)
        check.every_job_starts_or_has_a_reason()
        check.gangs_are_whole_and_suited()
        check.nothing_is_overcommitted()
        check.ceilings_budgets_and_throttles_hold()
        check.guarantees_stay_reclaimable()
        check.windows_are_respected()
        check.promised_room_will_be_free()
        check.evictions_are_justified()
        check.jobs_leave_home_only_by_a_move()
        check.migrations_are_justified()
        check.held_places_are_left_alone()

    def tick(self):
        started = super().tick()
        for start in self.plan.starts:
            self.moves.pop(start.id, None)
        for move in self.plan.moves:
            self.made.append(move)
            if move.placements:
                self.moves[move.id], run = move, self.running[name := self.names[move.id]]
                self.running[name] = replace(run, stopping=True, request=replace(run.request, moved_s=self.now_s))
        return started

    def cluster(self, name):
        (cluster,) = {node.cluster for node in self.nodes if node.name in self.hosts(name)}
        return cluster


class ClusterWorld(Moving, World):
    def __init__(self, *hosts, prices=None, clusters=None, **settings):
        self.set_up(prices, **clusters or {})
        super().__init__(*hosts, **settings)


class RandomClusters(Moving, RandomWorld):
    NAMES = ("x", "y", "z")

    def __init__(self, seed):
        self.set_up()
        super().__init__(seed)
        dice = self.dice
        self.nodes += [self._node(f"more{index}") for index in range(3)]
        self.nodes = [
            replace(node, cluster=name, pods=dice.random() < 0.2, storages=frozenset(dice.sample("sst", 2)))
            for node, name in zip(self.nodes, self.NAMES * 3, strict=False)
        ]
        self.bookings = []
        self.set_up({name: dice.choice([1, 1, 2, 4]) for name in self.NAMES}, **dict(map(self._policy, self.NAMES)))

    def submit(self, name, gpus=1, **settings):
        dice = self.dice
        if dice.random() < 0.3:
            settings["clusters"] = dice.sample(self.NAMES, dice.choice([1, 2]))
        settings["choose"] = dice.choice(["soonest", "cheapest"])
        settings["storages"] = frozenset(dice.choice(["", "s", "t"]))
        settings["allowance"] = dice.choice([None, 2 * settings["hours"], 100])
        super().submit(name, gpus, resumable=dice.random() < 0.8, **settings)

    def _policy(self, name):
        dice = self.dice
        return name, ClusterPolicy(
            overflow=dice.random() < 0.3,
            takes_moves=dice.random() < 0.85,
            move_waiting_at=dice.choice([None, 0, 0.5]),
            move_waiting_after_s=dice.choice([0, 600]),
            migrate_at=dice.choice([None, 0.3, 0.6]),
            migrate_to_save=dice.choice([None, 0.3, 0.6]),
            min_run_s=dice.choice([0, 600]),
            cool_down_s=dice.choice([0, HOUR]),
        )


class ClusterCheck(_Check):
    def jobs_leave_home_only_by_a_move(self):
        moves = {move.id: move for move in (*self.snapshot.moves, *self.plan.moves)}
        promised = {it.id for it in self.snapshot.promises if it.kind == "preempting"}
        for run in self.started:
            request, cluster, move = run.request, self._cluster(run), moves.get(run.request.id)
            assert cluster in self._home(request) or (move and move.target == cluster), "it left its home"
            if move in self.plan.moves and request.id not in promised:
                policy = self._policy(move.source)
                assert move.source in self._home(request)
                assert cluster not in self._home(request)
                assert self._load(cluster, self.snapshot.running) < self._load(move.source, self.snapshot.running)
                assert self._load(move.source, self.snapshot.running) >= policy.move_waiting_at
                assert self.now_s - request.submitted_s >= policy.move_waiting_after_s
                self._may_go(request, move, request.limit_s)

    def migrations_are_justified(self):
        running = {run.request.id: run for run in self.snapshot.running}
        for move in (move for move in self.plan.moves if move.placements):
            run, policy = running[move.id], self._policy(move.source)
            request, there = run.request, Running(run.request, move.placements, self.now_s)
            assert request.resumable
            assert not run.stopping
            assert move.id not in self.victims
            assert (self._cluster(run), self._cluster(there)) == (move.source, move.target)
            assert move.source != move.target
            assert self.now_s - run.started_s >= policy.min_run_s
            assert request.moved_s is None or self.now_s - request.moved_s >= policy.cool_down_s
            assert len(move.placements) == request.shape.nodes
            assert all(_node_suits(request.shape, self.nodes[it.node]) for it in move.placements)
            assert len({self.nodes[it.node].pods for it in move.placements}) == 1
            self._may_go(request, move, run.started_s + request.limit_s - self.now_s)
            if move.cause == "cost":
                assert _price(request, move.target) <= _price(request, move.source) * (1 - policy.migrate_to_save)
            else:
                assert policy.migrate_at is not None
                assert request.shape.choose != "cheapest" or _price(request, move.target) <= _price(
                    request, move.source
                )

    def held_places_are_left_alone(self):
        running = {run.request.id: run.request for run in self.snapshot.running}
        moves = (*self.snapshot.moves, *self.plan.moves)
        held = [
            Running(running[it.id], it.placements, self.now_s) for it in moves if it.placements and it.id in running
        ]
        for place in held:
            assert self._has_room(place, [it for it in (*self.after, *held) if it is not place]), "its place is taken"

    def _may_go(self, request, move, left_s):
        assert self._policy(move.target).takes_moves
        there, here = _price(request, move.target), _price(request, move.source)
        assert request.allowance is None or there <= here or there * left_s / HOUR <= request.allowance, "too dear"

    def _home(self, request):
        shape, names = request.shape, request.shape.clusters or {node.cluster for node in self.snapshot.nodes}
        home = {name for name in names if self.fits(replace(shape, clusters=frozenset([name])), "", [])}
        if shape.clusters is None:
            home = {name for name in home if not self._policy(name).overflow} or home
        least = min(_price(request, name) for name in home)
        return {name for name in home if shape.choose == "soonest" or _price(request, name) == least}

    def _load(self, cluster, runs):
        nodes = [node for node in self.snapshot.nodes if node.cluster == cluster and node.open]
        names, gpus = {node.name for node in nodes}, {gpu.uuid for node in nodes for gpu in node.gpus if gpu.usable}
        held = [it for run in runs if not run.stopping for it in run.placements if it.node in names]
        return max(
            sum(it.cpu_milli for it in held) / max(sum(node.cpu_milli for node in nodes), 1),
            sum(it.memory_mib for it in held) / max(sum(node.memory_mib for node in nodes), 1),
            sum(it.milli_per_gpu * len(gpus.intersection(it.gpus)) for it in held) / max(1000 * len(gpus), 1),
        )

    def _cluster(self, run):
        (cluster,) = {self.nodes[placement.node].cluster for placement in run.placements}
        return cluster

    def _policy(self, name):
        return self.snapshot.clusters.get(name, ClusterPolicy())


def _price(request, cluster):
    return next((offer.most for offer in request.prices if offer.cluster == cluster), 0)
