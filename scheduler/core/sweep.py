"""One pass over the queue.

Jobs whose victims are leaving go first, then jobs that fit inside a guarantee, then the rest. The last two go by
priority, and inside a priority the job that has waited too long goes before those ranked by `Ranking`.
"""

from dataclasses import replace
from enum import Enum, auto
from heapq import heapify, heappop, heappush
from math import inf
from typing import Literal

from scheduler.core.needs import Leeway, Need, Room
from scheduler.core.pool import Run
from scheduler.core.preemption import Made, Preemption
from scheduler.core.protection import earliest, pin
from scheduler.core.queue import Cohort
from scheduler.core.quotas import Limit
from scheduler.core.ranking import Rank, Ranking
from scheduler.core.relief import leeway_without
from scheduler.core.state import State
from scheduler.core.timeline import Hold
from scheduler.core.types import ENDLESS_S, Eviction, Move, Placement, Promise, Request, Running, Start, Wait

_PATIENCE_S = 60
_Protection = Literal["protected", "reserved"]


class _Outcome(Enum):
    SERVED = auto()  # it starts, or its victims have been chosen
    KEPT_FOR = auto()  # it is protected or reserved
    PASSED_OVER = auto()


class Sweep:
    def __init__(self, state: State, now_s: float, *, thorough: bool) -> None:
        self.state, self.now_s = state, now_s
        self._loads = state.open_ways(now_s)
        self.timeline = state.timeline(now_s)
        self.moves: list[Move] = []
        self.starts: list[Start] = []
        self.evictions: list[Eviction] = []
        self.promises: list[Promise] = []
        self.holds: dict[int, Hold] = {}  # of the protected and reserved jobs
        self.leeways: dict[int, Leeway] = {}  # theirs, before their own needs were counted against quotas
        self._halted = False  # without backfill, by the first blocked job
        self._preemption = Preemption(state, self.timeline) if state.policy.preemption and state.preemptible else None
        # With nothing but room to go by, a pass in which no waiting job fits can change nothing.
        self._may_end_early = state.queue.plain and not (thorough or self._preemption or state.quotas.enforced)
        self._room_checked: Room | None = None
        self._protected_priority = -inf
        self._overdue_served: set[int] = set()
        self._blocked: set[Cohort] = set()
        self._levels: dict[int, list[Cohort]] = {}  # by priority
        self._ranking = Ranking(state, now_s)
        self._kept: list[Run] = []
        self._pledged: list[Run] = []
        self._awaited: list[Run] = []  # the room of jobs that are stopping in another cluster

    def run(self) -> None:
        state = self.state
        self._serve_beneficiaries()
        if self._finished():
            return
        for cohort in state.queue.cohorts.values():
            self._levels.setdefault(cohort.jobs[0].priority, []).append(cohort)
        priorities = sorted(self._levels, reverse=True)
        if state.quotas.guaranteed:
            self._serve_guarantees(priorities)
        for priority in priorities:
            self._serve_overdue(priority)
            self._serve(priority, self._levels[priority])

    def close(self) -> None:
        """Takes back from the state all that was for this pass only."""
        state = self.state
        for run in self._kept:
            self._give_up(run)
            state.quotas.spend(run.request, -1)
        for run in self._pledged:
            state.quotas.add(run.request, run.load, -1, staying=False)
            state.quotas.spend(run.request, -1)
        for run in self._awaited:
            state.release(run)
        state.promises = tuple(self.promises)

    def migrate(self, run: Run, move: Move) -> None:
        self.timeline.changed(run, -1)
        self.state.stop(run)
        self.timeline.changed(run, 1)
        self.state.moves[move.id] = move
        self.moves.append(move)
        self._await(run.request, move)

    def _await(self, request: Request, move: Move) -> None:
        state = self.state
        room = state.pool.room_for(replace(request, group=""), move.placements, self.now_s + state.policy.grace_s)
        state.claim(room)
        self.timeline.changed(room, 1)
        self._awaited.append(room)

    def _serve_beneficiaries(self) -> None:
        """A job that has stopped to move is one too."""
        state = self.state
        promises = {it.id: it for it in state.promises if it.kind == "preempting" and it.id in state.queue.jobs}
        for move in state.moves.values():
            if move.placements and move.id in state.runs:
                self._await(state.runs[move.id].request, move)
            elif move.placements and move.id in state.queue.jobs:
                promises.setdefault(move.id, Promise(move.id, "preempting", self.now_s, move.placements))
        for promise in promises.values():
            self._honour(promise)
        # A victim may hang. Once it is well overdue, its beneficiary takes its turn again if other room is free.
        free, needs = self.timeline.free, self.state.needs
        for run in [run for run in self._kept if free.fits(needs.of(run.request.shape), run.request.project)]:
            if self.now_s > (promise := promises[run.request.id]).start_s + _PATIENCE_S:
                self._give_up(run)
                self._took(run, -1)
                self._kept.remove(run)
                self.promises.remove(promise)

    def _honour(self, promise: Promise) -> None:
        """Starts a job on the room that its victims have left, or keeps that room for one more pass."""
        state, timeline = self.state, self.timeline
        request, cohort = state.queue.jobs[promise.id]
        admitted = state.quotas.admit(request, cohort.need)
        over_ceiling = isinstance(admitted, Wait) and admitted.code == "quota"
        leeway = leeway_without(state.quotas, request, cohort.need, state.leaving()) if over_ceiling else admitted
        if not isinstance(leeway, Leeway):
            return
        moments = timeline.moments_from_now(request, request.limit_s)
        if not request.preemptible:
            unlent = timeline.unlent(request, cohort.need, leeway, moments)
            if isinstance(unlent, Limit):
                return
            leeway = unlent
        room = timeline.room_now(moments)
        if not over_ceiling and room.takes(cohort.need, request.project, leeway, promise.placements):
            self._start(request, promise.placements)
        elif timeline.room_later(moments).takes(cohort.need, request.project, leeway, promise.placements):
            self._keep(request, promise.placements, promise.start_s)

    def _give_up(self, kept: Run) -> None:
        self.state.release(kept)
        self.state.queue.add(kept.request)

    def _serve_guarantees(self, priorities: list[int]) -> None:
        quotas = self.state.quotas
        outranked: set[str] = set()  # projects with a more urgent job that must take its turn with the rest
        for priority in priorities:
            cohorts = [
                cohort
                for cohort in self._levels[priority]
                if cohort.owner[0] in quotas.guaranteed and cohort.owner[0] not in outranked
            ]
            owed = {project for project in quotas.guaranteed if any(quotas.unused_guarantees(project))}
            hopeful = [cohort for cohort in cohorts if cohort.jobs and cohort.owner[0] in owed]
            if inside := [cohort for cohort in hopeful if self._inside_guarantee(cohort.jobs[0])]:
                for higher in priorities[: priorities.index(priority) + 1]:
                    self._serve_overdue(higher)
                self._serve(priority, inside, only_guaranteed=True)
            if priority != priorities[-1]:
                outranked.update(
                    cohort.owner[0]
                    for cohort in cohorts
                    if cohort.jobs
                    and cohort not in self._blocked
                    and cohort.owner[0] not in outranked
                    and self._could_run(cohort)
                )

    def _serve_overdue(self, priority: int) -> None:
        """Starts the jobs that have waited too long, oldest first, until one has to be reserved."""
        state = self.state
        if priority in self._overdue_served or state.policy.reserve_after_s is None:
            return
        self._overdue_served.add(priority)
        # A reservation stays with its job, even if an older one has since come out from behind a quota.
        for promise in state.promises:
            if promise.kind != "reserved" or promise.id not in state.queue.jobs:
                continue
            request, cohort = state.queue.jobs[promise.id]
            if request.priority != priority:
                continue
            if self._finished() or self._try(request, cohort, "reserved") is _Outcome.KEPT_FOR:
                return
        latest_s, since_s = self.now_s - state.policy.reserve_after_s, state.queue.waiting_since_s
        heap = [
            (since_s(cohort.jobs[0]), cohort.jobs[0].id, cohort)
            for cohort in self._levels[priority]
            if cohort.jobs and cohort.jobs[0].submitted_s <= latest_s
        ]
        heapify(heap)
        while heap and heap[0][0] <= latest_s and not self._finished():
            cohort = heappop(heap)[-1]
            outcome = self._try(cohort.jobs[0], cohort, "reserved")
            if outcome is _Outcome.KEPT_FOR:
                return
            if outcome is _Outcome.SERVED and cohort.jobs:
                heappush(heap, (since_s(cohort.jobs[0]), cohort.jobs[0].id, cohort))

    def _serve(self, priority: int, cohorts: list[Cohort], *, only_guaranteed: bool = False) -> None:
        heap, hopeless = self._in_order(priority, cohorts), 0
        while heap and not self._finished():
            cohort = heappop(heap)[-1]
            request = cohort.jobs[0]
            if priority <= self._protected_priority and not self._has_a_chance(cohort):
                if (hopeless := hopeless + 1) > len(heap) / 100:  # The room has probably run out.
                    heap, hopeless = self._thinned(priority, heap), 0
                continue
            # A rank only worsens as jobs start, so it is enough to bring it up to date when its turn comes.
            if self.starts and heap and (rank := self._ranking.of(cohort, self.timeline.free)) > heap[0]:
                heappush(heap, rank)
                continue
            if only_guaranteed and not self._inside_guarantee(request):
                continue
            outcome = self._try(request, cohort, "protected" if priority > self._protected_priority else None)
            if outcome is not _Outcome.SERVED:
                self._blocked.add(cohort)
            elif cohort.jobs:
                heappush(heap, self._ranking.of(cohort, self.timeline.free))
            if outcome is _Outcome.KEPT_FOR:
                heap = self._thinned(priority, heap)

    def _thinned(self, priority: int, heap: list[Rank]) -> list[Rank]:
        hopeful = set(self._with_a_chance(priority, [rank[-1] for rank in heap]))
        heapify(heap := [rank for rank in heap if rank[-1] in hopeful])
        return heap

    def _in_order(self, priority: int, cohorts: list[Cohort]) -> list[Rank]:
        """A heap. Ranking is the dear part of a pass, so it leaves out the cohorts that nothing could come of."""
        if self._finished():
            return []
        cohorts = [cohort for cohort in cohorts if cohort.jobs and cohort not in self._blocked]
        if priority <= self._protected_priority:
            cohorts = self._with_a_chance(priority, cohorts)
        heap = self._ranking.of_each(cohorts, self.timeline.free)
        heapify(heap)
        return heap

    def _with_a_chance(self, priority: int, cohorts: list[Cohort]) -> list[Cohort]:
        evicting: set[str] = set()
        if preemption := self._preemption:
            evicting = {it for it in {cohort.owner[0] for cohort in cohorts} if preemption.may_help(it, priority)}
        free = self.timeline.free
        too_large = {need for need in {it.need for it in cohorts} if not (need.shares or free.fits(need, ""))}
        return [it for it in cohorts if it.owner[0] in evicting or (it.need not in too_large and self._has_room(it))]

    def _has_a_chance(self, cohort: Cohort) -> bool:
        preemption, request = self._preemption, cohort.jobs[0]
        return self._has_room(cohort) or bool(preemption and preemption.may_help(request.project, request.priority))

    def _has_room(self, cohort: Cohort) -> bool:
        timeline, request = self.timeline, cohort.jobs[0]
        if not timeline.free.fits(cohort.need, request.project):
            return False
        moments = timeline.moments_from_now(request, request.limit_s, borrow=request.preemptible)
        return timeline.room_now(moments).fits(cohort.need, request.project)

    def _may_evict(self) -> bool:
        return self._preemption is not None and not self._preemption.spent

    def _try(self, request: Request, cohort: Cohort, if_blocked: _Protection | None) -> _Outcome:
        state, timeline, need = self.state, self.timeline, cohort.need
        has_room = timeline.free.fits(need, request.project)
        if not (has_room or if_blocked or self._may_evict()):
            return _Outcome.PASSED_OVER
        leeway = state.quotas.admit(request, need)
        if isinstance(leeway, Wait):
            if leeway.code == "quota" and self._preemption and (found := self._preemption.make_quota(request, need)):
                return self._evict_for(request, found)
            return _Outcome.PASSED_OVER
        if has_room:
            moments = timeline.moments_from_now(request, request.limit_s, borrow=request.preemptible)
            now = leeway if request.preemptible else timeline.unlent(request, need, leeway, moments)
            if not isinstance(now, Limit) and (room := timeline.room_now(moments)).fits(need, request.project, now):
                self._start(request, state.placer.place(timeline, request, need, room, now))
                return _Outcome.SERVED
        if self._preemption and (found := self._preemption.make_room(request, need, leeway)):
            return self._evict_for(request, found)
        if if_blocked and self._protect(request, need, leeway, if_blocked):
            self._blocked.add(cohort)
            return _Outcome.KEPT_FOR
        return _Outcome.PASSED_OVER

    def _evict_for(self, request: Request, made: Made) -> _Outcome:
        evictions, placements = made
        self.evictions += evictions
        self._keep(request, placements, self.now_s + self.state.policy.grace_s)
        return _Outcome.SERVED

    def _start(self, request: Request, placements: tuple[Placement, ...]) -> None:
        state = self.state
        state.queue.remove(request.id)
        self._took(state.start(Running(request, placements, self.now_s)))
        self._ranking.changed(request.project)
        self.starts.append(Start(request.id, placements))
        if state.routes and state.moves.pop(request.id, None) is None and self._loads:
            self._note_move(request, state.routes.cluster_of(placements))

    def _note_move(self, request: Request, target: str) -> None:
        routes, loads = self.state.routes, self._loads
        if routes and (home := routes.home(request)) and target not in home:
            source = way.source if (way := routes.way_out(request, loads)) else min(home)
            reason = f"It waited for {source} at a load of {loads[source]:.0%}, and {target} had room."
            self.moves.append(Move(request.id, source, target, "load", reason))

    def _keep(self, request: Request, placements: tuple[Placement, ...], start_s: float) -> None:
        """Claims the room at once, beside the victims that are still on it."""
        state = self.state
        state.queue.remove(request.id)
        run = state.pool.room_for(request, placements, max(start_s, self.now_s))
        state.claim(run)
        self._took(run)
        self._kept.append(run)
        self.promises.append(Promise(request.id, "preempting", start_s, placements))

    def _took(self, run: Run, sign: int = 1) -> None:
        self.timeline.changed(run, sign)
        self.state.quotas.spend(run.request, sign)
        if self._preemption:
            self._preemption.rights.changed(run.request.project)

    def _protect(self, request: Request, need: Need, leeway: Leeway, kind: _Protection) -> bool:
        state = self.state
        # Nothing firm can be promised on capacity that its owner may take back.
        borrow = request.preemptible and kind == "protected"
        # In the end every job and window is over. Most jobs that would not fit even then are held up by guarantees.
        at_best = leeway if borrow else self.timeline.unlent(request, need, leeway, ((inf, ()),))
        if isinstance(at_best, Limit) or not state.empty.fits(need, request.project, at_best):
            return False
        if (opening := earliest(self.timeline, request, need, leeway, borrow=borrow)) is None:
            return False
        if opening.start_s - self.now_s > ENDLESS_S / 2:
            return False  # It waits for work that never ends, and the next job has better use for the protection.
        placements = pin(state.pool, request.project, need, opening)
        run = state.pool.room_for(request, placements, opening.start_s)
        hold = self.holds[request.id] = Hold.of(kind, run)
        if borrow:
            hold.load = None
        if kind == "reserved" and not self._inside_guarantee(request):
            hold.priority = request.priority
        self.timeline.keep(hold)
        self.leeways[request.id] = leeway
        # Otherwise its project's later jobs could use up the quota or budget that it needs.
        state.quotas.add(request, run.load, 1, staying=False)
        state.quotas.spend(request, 1)
        self._pledged.append(run)
        self.promises.append(Promise(request.id, kind, opening.start_s, placements))
        self._protected_priority = max(self._protected_priority, request.priority)
        self._halted = not state.policy.backfill
        return True

    def _inside_guarantee(self, request: Request) -> bool:
        quotas = self.state.quotas
        if request.project not in quotas.guaranteed:
            return False
        need = self.state.queue.jobs[request.id][1].need
        leeway = quotas.admit(request, need)
        return not isinstance(leeway, Wait) and quotas.entitlement(request.project, need, leeway) is not None

    def _could_run(self, cohort: Cohort) -> bool:
        leeway = self.state.quotas.admit(cohort.jobs[0], cohort.need)
        return not isinstance(leeway, Wait) and self.state.empty.fits(cohort.need, cohort.owner[0], leeway)

    def _finished(self) -> bool:
        free = self.timeline.free
        if self._may_end_early and free is not self._room_checked:
            if not any(free.fits(need, project) for need, project in self.state.queue.wanted):
                return True
            self._room_checked = free
        return self._halted
