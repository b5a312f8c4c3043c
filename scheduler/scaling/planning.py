"""Which node pools grow and which shrink. Like the core that it asks, it has no clock, dice or I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from scheduler.core.fit import suits
from scheduler.core.types import Node, Plan, Policy, Request, Shape, Snapshot
from scheduler.scaling.limits import busy_for_s, is_capped, room_to_grow, threshold_reached
from scheduler.scaling.trials import Starts, World, copies, fewest, nodes_of, starts_in
from scheduler.scaling.types import Group, Outlook, Present, Verdict

# More nodes would do nothing for a task that waits with one of these.
OWN_LIMITS = ("quota", "quota_ended", "budget", "throttle")
_AT_THE_CAP = "The spending cap is reached."


def plan_scaling(snapshot: Snapshot, policy: Policy, groups: Sequence[Group], outlook: Outlook) -> dict[str, Verdict]:
    """Pools that only recommend come second, so that they never take demand away from those that act."""
    planner = _Planner(World(snapshot, policy), sorted(groups, key=lambda it: (it.hourly_cost, it.name)), outlook)
    for acts in (True, False):
        if peers := [group for group in planner.groups if group.acts == acts]:
            planner.grow(peers)
            for group in peers:
                planner.withdraw(group)
    planner.shrink()
    return planner.verdicts


def _above_maximum(group: Group) -> str:
    return f"The pool is above its maximum of {group.max_nodes:,}."


@dataclass(frozen=True, slots=True)
class _Offer:
    group: Group
    nodes: list[Node]
    reason: str = ""  # none for draining nodes, which cost nothing to take back


class _Planner:
    def __init__(self, world: World, groups: Sequence[Group], outlook: Outlook) -> None:
        self.groups, self._outlook = groups, outlook
        self.verdicts = {group.name: Verdict() for group in groups}
        self._today = self._world = world  # The second gains the nodes, and the starts, that have been decided on.
        self._nodes = {node.name: node for node in world.snapshot.nodes}
        self._busy = busy_for_s(world.snapshot)
        self._capped = {group.name for group in groups if is_capped(group, self._busy, outlook)}
        self._wanted: set[str] = set()

    def grow(self, groups: Sequence[Group]) -> None:
        for group in groups:
            self._keep_minimum(group)
        plan = self._world.plan()
        self._wanted |= {placement.node for promise in plan.promises for placement in promise.placements}
        self._settle(starts_in(plan))
        if not self._world.snapshot.waiting:
            return
        offers = [_Offer(group, self._draining(group)) for group in groups]
        offers += filter(None, (self._offer(group, plan) for group in groups))
        if not (offers := [offer for offer in offers if offer.nodes]):
            return
        offers, starts = self._fewest(offers)
        if (paid_for := [self._within_cap(offer, starts) for offer in offers]) != offers:
            offers, starts = self._fewest(paid_for)
        # A pool that is cooling down takes part above, or its demand would go to a dearer one.
        if cooling := [offer for offer in offers if offer.reason and offer.group.cooling]:
            self._wanted |= nodes_of(starts)
            for offer in cooling:
                self.verdicts[offer.group.name].obstacle = "cooldown"
            offers, starts = self._fewest([offer for offer in offers if offer not in cooling])
        for offer in offers:
            self._accept(offer, starts)
        self._settle(starts)

    def _fewest(self, offers: Sequence[_Offer]) -> tuple[list[_Offer], Starts]:
        counts, starts = fewest(self._world, [offer.nodes for offer in offers])
        return [replace(it, nodes=it.nodes[:count]) for it, count in zip(offers, counts, strict=True) if count], starts

    def _within_cap(self, offer: _Offer, starts: Starts) -> _Offer:
        """Each job takes its time limit from what is left for the next, as it would once it ran."""
        group, snapshot = offer.group, self._world.snapshot
        if not offer.reason or group.unspent is None:
            return offer
        busy, limits = busy_for_s(snapshot), {request.id: request.limit_s for request in snapshot.waiting}
        unused, used = {node.name for node in offer.nodes}, 0
        for task_id, placements in starts.items():
            names = {placement.node for placement in placements}
            if new := names & unused:
                room, _ = room_to_grow(group, busy, self._outlook)
                if used + len(new) > room - self.verdicts[group.name].add:
                    return replace(offer, nodes=offer.nodes[:used])
                unused, used = unused - new, used + len(new)
            busy |= {name: max(busy.get(name, 0), limits[task_id]) for name in names}
        return offer

    def withdraw(self, group: Group) -> None:
        """A provider is asked for one node at a time, so demand or the limits may change before a request's turn."""
        verdict = self.verdicts[group.name]
        if not group.unsent or verdict.add or verdict.take_back:
            return
        choices = [
            (group.unsent if group.name in self._capped else 0, _AT_THE_CAP),
            (min(self._size(group) - group.max_nodes, group.unsent), _above_maximum(group)),
            (self._unneeded(group), "No waiting job needs it any more, and the provider had not been asked yet."),
        ]
        verdict.withdraw, verdict.withdrawal_reason = max(choices, key=lambda choice: choice[0])

    def _unneeded(self, group: Group) -> int:
        if (spare := min(group.unsent, -self._lacking(group))) <= 0:
            return 0
        nodes = copies(group.template, f"{group.name}/coming", group.coming)[-spare:]
        (needed,), _ = fewest(self._today.having(self._world.snapshot.nodes).without(nodes), [nodes])
        return spare - needed

    def shrink(self) -> None:
        snapshot = self._today.snapshot
        booked = {placement.node for booking in snapshot.bookings for placement in booking.placements}
        booked |= {placement.node for move in snapshot.moves for placement in move.placements}
        idle: dict[str, Group] = {}
        for group in self.groups:
            verdict = self.verdicts[group.name]
            free = [it for it in group.present if not (it.draining or it.kept or it.name in booked)]
            free.sort(key=lambda it: (not it.broken, self._busy.get(it.name, -1), -it.idle_s, it.name))
            if group.name in self._capped:
                verdict.drain = {it.name: _AT_THE_CAP for it in free}
                continue
            excess = max(self._size(group) - group.max_nodes, 0)
            verdict.drain = {it.name: _above_maximum(group) for it in free[:excess]}
            for node, reason in self._idle(group, free[excess:]):
                verdict.drain[node.name], idle[node.name] = reason, group
        # An idle node may be all that backs a guarantee, without which a job could not start on another.
        without = self._today.having(replace(self._nodes[name], open=False) for name in idle)
        if idle and not without.starts().keys() >= self._today.starts().keys():
            for name, group in idle.items():
                del self.verdicts[group.name].drain[name]

    def _idle(self, group: Group, nodes: Sequence[Present]) -> Iterator[tuple[Present, str]]:
        verdict = self.verdicts[group.name]
        # Nodes on their way may never come, so they do not stand in for those that the minimum keeps.
        serving = sum(not (it.draining or it.broken or it.name in verdict.drain) for it in group.present)
        for node in nodes:
            if node.name in self._busy or node.name in self._wanted or node.idle_s < group.idle_s:
                continue
            if node.broken:
                yield node, "It is lost or unhealthy, and holds no job."
            elif serving > group.min_nodes and not (group.cooling or verdict.add or verdict.take_back):
                serving -= 1
                yield node, "It has been idle for as long as the pool allows, and no waiting job needs it."

    def _size(self, group: Group) -> int:
        """Without the nodes that are being let go."""
        verdict = self.verdicts[group.name]
        change = verdict.add + len(verdict.take_back) - verdict.withdraw
        return sum(not it.draining for it in group.present) + group.coming + change

    def _lacking(self, group: Group) -> int:
        """Of its minimum."""
        return group.min_nodes - self._size(group) + sum(it.broken and not it.draining for it in group.present)

    def _keep_minimum(self, group: Group) -> None:
        verdict = self.verdicts[group.name]
        if (lacking := self._lacking(group)) > 0:
            back = self._draining(group)[:lacking]
            room, obstacle = room_to_grow(group, self._busy, self._outlook)
            verdict.take_back, verdict.add = [node.name for node in back], min(lacking - len(back), room)
            verdict.growth_reason = f"The pool is below its minimum of {group.min_nodes:,}."
            verdict.obstacle = obstacle if len(back) + verdict.add < lacking else ""
            self._world = self._world.having(back)
        self._world = self._world.having(copies(group.template, f"{group.name}/coming", group.coming + verdict.add))

    def _draining(self, group: Group) -> list[Node]:
        """Those that may be taken back, as they would then be. The busiest come first, as they stay longest anyway."""
        taken = self.verdicts[group.name].take_back
        names = [it.name for it in group.present if it.draining and not (it.kept or it.broken or it.name in taken)]
        names.sort(key=lambda name: (-self._busy.get(name, -1), name))
        room = 0 if group.name in self._capped else max(group.max_nodes - self._size(group), 0)
        return [replace(self._nodes[name], open=True) for name in names[:room]]

    def _offer(self, group: Group, plan: Plan) -> _Offer | None:
        verdict, snapshot = self.verdicts[group.name], self._world.snapshot

        @cache
        def fits(shape: Shape) -> bool:
            return suits(shape, group.template)

        if not (suited := [request for request in snapshot.waiting if fits(request.shape)]):
            return None
        room, obstacle = room_to_grow(group, busy_for_s(snapshot), self._outlook)
        room = max(room - verdict.add, 0)
        # What is guaranteed to others stays idle, so a job may need more nodes than it runs on.
        accounts = [*(it.quotas for it in snapshot.projects.values()), *(it.quotas for it in snapshot.teams.values())]
        if not any(quota.guarantee for quotas in accounts for quota in quotas):
            room = min(room, sum(request.shape.nodes for request in suited))
        largest = max(request.shape.nodes for request in suited)
        nodes = copies(group.template, f"{group.name}/new", max(room, largest))
        if not (wanting := self._wanting(suited, nodes)):
            return None
        verdict.wanting = len(wanting)
        if not (reason := threshold_reached(group, wanting, plan.waits, snapshot, self._outlook)):
            verdict.obstacle = verdict.obstacle or "threshold"
            return None
        if room < min(request.shape.nodes for request in wanting):
            verdict.obstacle = obstacle
        return _Offer(group, nodes[:room], reason)

    def _wanting(self, suited: Sequence[Request], nodes: Sequence[Node]) -> list[Request]:
        waits = self._world.having(nodes).plan().waits
        return [it for it in suited if it.id not in waits or waits[it.id].code not in OWN_LIMITS]

    def _accept(self, offer: _Offer, starts: Starts) -> None:
        verdict, names = self.verdicts[offer.group.name], [node.name for node in offer.nodes]
        here = set(names)
        served = sum(any(it.node in here for it in placements) for placements in starts.values()) or len(starts)
        effect = f"This starts {served:,} waiting {'job' if served == 1 else 'jobs'}."
        if offer.reason:
            verdict.add += len(names)
            verdict.growth_reason, verdict.obstacle = f"{offer.reason[0].upper()}{offer.reason[1:]}. {effect}", ""
        else:
            verdict.take_back += names
            verdict.growth_reason, verdict.obstacle = f"Demand has returned. {effect}", ""
        self._world = self._world.having(offer.nodes)

    def _settle(self, starts: Starts) -> None:
        self._wanted |= nodes_of(starts)
        for task_id, placements in starts.items():
            for placement in placements:
                if placement.node not in self._nodes:
                    self.verdicts[placement.node.partition("/")[0]].awaited_by.add(task_id)
        self._world = self._world.after(starts)
