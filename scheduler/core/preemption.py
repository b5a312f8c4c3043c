"""Makes room for a blocked job by evicting preemptible ones, if it will then fit."""

from collections.abc import Hashable, Sequence

from scheduler.core.claims import Floats
from scheduler.core.needs import UNBOUNDED, Leeway, Need, Room
from scheduler.core.pool import FIRST_GPU, Run
from scheduler.core.quotas import Limit
from scheduler.core.relief import leeway_without, relieve
from scheduler.core.rights import Right, Rights
from scheduler.core.state import State
from scheduler.core.timeline import Timeline
from scheduler.core.types import Eviction, Placement, Request
from scheduler.core.usage import rates_of
from scheduler.core.victims import Search, Victims

# In one pass. Jobs beyond the first two limits have their turn in the next pass.
MAX_BENEFICIARIES = 100
MAX_NODES_CLEARED = 400
MAX_FAILED_SEARCHES = 100
_RESTART_S = 1  # counted as lost by every victim, so that fewer is better when no work is lost

Made = tuple[list[Eviction], tuple[Placement, ...]]


class Preemption:
    def __init__(self, state: State, timeline: Timeline) -> None:
        self._state, self._timeline = state, timeline
        ripe_s = timeline.now_s - state.policy.min_run_s
        self._runs = [run for _, run in sorted(state.preemptible.items()) if run.running.started_s <= ripe_s]
        self._indexes = {run: index for index, run in enumerate(self._runs)}
        self.rights = Rights(state.quotas, timeline, self._runs)
        self._victims: Victims | None = None
        self._beneficiaries = self._nodes_cleared = 0
        self._failed: set[Hashable] = set()
        self._unrelieved: set[Hashable] = set()
        # The most that a right could free. An answer from earlier in the pass is enough to rule a job out.
        self._best_cases: dict[Hashable, Room] = {}

    @property
    def spent(self) -> bool:
        return (
            self._beneficiaries >= MAX_BENEFICIARIES
            or self._nodes_cleared >= MAX_NODES_CLEARED
            or len(self._failed) >= MAX_FAILED_SEARCHES
        )

    def may_help(self, project: str, priority: int) -> bool:
        """Whether such a job has a right to evict anything, as things stand."""
        if self.spent:
            return False
        rights = [Right(project, priority, it) for it in (None, *self._state.quotas.unused_guarantees(project))]
        return bool(self._timeline.open_bookings(project)) or any(self.rights.eligible(it) is not None for it in rights)

    def make_room(self, request: Request, need: Need, leeway: Leeway) -> Made | None:
        """Marks the victims as stopping in the state, and gives the placements that the job will have."""
        if self.spent:
            return None
        made = None
        if entitlement := self._state.quotas.entitlement(request.project, need, leeway):
            right = Right(request.project, request.priority, entitlement.account)
            made = self._attempt(request, need, entitlement.leeway, right)
        right = Right(request.project, request.priority)
        made = made or self._attempt(request, need, leeway, right)
        if need.count and self._timeline.open_bookings(request.project):
            made = made or self._attempt(request, need, leeway, right._replace(inside_booking=True))
        return made

    def make_quota(self, request: Request, need: Need) -> Made | None:
        """The same for a job that is over a ceiling, under which there may be runs that it has a right to evict."""
        quotas, project = self._state.quotas, request.project
        rights = [(Right(project, request.priority), UNBOUNDED)]
        if entitlement := quotas.entitlement(project, need, UNBOUNDED):
            rights.insert(0, (Right(project, request.priority, entitlement.account), entitlement.leeway))
        for right, inside in rights:
            if self.spent or len(self._unrelieved) >= MAX_FAILED_SEARCHES or (right, need) in self._unrelieved:
                continue
            eligible = self.rights.eligible(right)
            if eligible is None or not (candidates := eligible & self.rights.under_ceilings_of(project)).any():
                continue
            cheapest = sorted(candidates.nonzero()[0].tolist(), key=self._find_victims().lost.__getitem__)
            leaving = self._state.leaving()

            def allowed(runs: Sequence[Run], right: Right = right) -> bool:
                return self.rights.allow_together(right, [self._indexes[run] for run in runs])

            first = relieve(quotas, request, need, leaving, [self._runs[index] for index in cheapest], allowed)
            if first is not None:
                leeway = leeway_without(quotas, request, need, [*leaving, *first])
                assert isinstance(leeway, Leeway)
                indexes = tuple(self._indexes[run] for run in first)
                if made := self._attempt(request, need, leeway.within(inside), right, indexes):
                    return made
            self._unrelieved.add((right, need))
        return None

    def _attempt(
        self, request: Request, need: Need, leeway: Leeway, right: Right, first: tuple[int, ...] = ()
    ) -> Made | None:
        """`first` are victims that are already chosen, for the quota that they hold."""
        state, timeline, project = self._state, self._timeline, request.project
        if (eligible := self.rights.eligible(right)) is None:
            return None
        moments = timeline.moments_from_now(request, state.policy.grace_s + request.limit_s)
        if (earlier := self._best_cases.get((right, moments))) and not earlier.fits(need, project, leeway):
            return None
        if not request.preemptible:
            unlent = timeline.unlent(request, need, leeway, moments)
            if isinstance(unlent, Limit):
                return None
            leeway = unlent
        if (case := (right, moments, need, leeway, first)) in self._failed:
            return None

        def may_go(run: Run) -> bool:
            return run in self._indexes and bool(eligible[self._indexes[run]])

        victims = self._find_victims()
        barred = self._unbooked(project) if right.inside_booking else 0
        rooms = [(it[0], timeline.left_before_evicting(it, may_go) - barred) for it in moments]
        best_case = self._best_cases[right, moments] = victims.room_without(eligible, rooms)
        if not best_case.fits(need, project, leeway):
            return None

        def allowed(more: Sequence[int]) -> bool:
            return self.rights.allow_together(right, [*first, *more])

        further, after_first = eligible, rooms
        if first:
            further = eligible & ~victims.mask(first)
            after_first = [(room[0], victims.room_without(victims.mask(first), [room]).left) for room in rooms]
        chosen = Search(victims, project, need, leeway, after_first, further, best_case, allowed).cheapest()
        if chosen is None:
            self._failed.add(case)
            return None
        chosen += first
        for index in reversed(first):  # A later or larger victim may have made this one needless.
            rest = [other for other in chosen if other != index]
            left = leeway_without(state.quotas, request, need, [*state.leaving(), *(self._runs[it] for it in rest)])
            room = victims.room_without(victims.mask(rest), rooms)
            if isinstance(left, Leeway) and room.fits(need, project, left.within(leeway)):
                chosen, leeway = rest, left.within(leeway)

        evictions = []
        for index in sorted(chosen):
            run = self._runs[index]
            evictions.append(Eviction(run.request.id, request.id, self.rights.cause(right, index)))
            timeline.changed(run, -1)
            state.stop(run)
            timeline.changed(run, 1)
            self.rights.changed(run.request.project, index)
        self._beneficiaries += 1
        self._nodes_cleared += need.shape.nodes
        room = Room(state.pool, timeline.room_later(moments).left - barred)
        return evictions, state.placer.place(timeline, request, need, room, leeway)

    def _find_victims(self) -> Victims:
        self._victims = self._victims or Victims(self._state.pool, self._runs, list(map(self._lost, self._runs)))
        return self._victims

    def _unbooked(self, project: str) -> Floats:
        """The capacity of the GPUs that the project has not booked for now."""
        unbooked = self._state.pool.capacity.copy()
        unbooked[:FIRST_GPU] = 0
        for hold in self._timeline.open_bookings(project):
            unbooked.flat[hold.cells] = 0
        return unbooked

    def _lost(self, run: Run) -> float:
        running = run.running
        saved_s = max(running.started_s, running.checkpoint_s or running.started_s)
        return self._state.shares.dominant(rates_of(running)) * (max(self._timeline.now_s - saved_s, 0) + _RESTART_S)
