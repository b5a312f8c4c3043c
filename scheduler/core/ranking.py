"""The order inside one priority. A rank is the logarithm of a product of powers, and the lowest goes first."""

from functools import cached_property
from math import log
from typing import TypeVar

import numpy as np

from scheduler.core.amounts import gpu_fraction
from scheduler.core.claims import Floats
from scheduler.core.fairshare import Pressures
from scheduler.core.needs import Need, Room
from scheduler.core.queue import Cohort
from scheduler.core.state import State
from scheduler.core.types import Request

_LIMIT_WEIGHT = 0.3  # of the time limit beside the prediction, which is often wrong
_SIZE_POWER = -1  # small jobs find gaps by themselves; room for a large one is rare, and dear to make again
GAIN_PER_DAY = 0.5
# Protecting a job idles GPUs, so one that fits now goes first unless it is much worse. The handicap fades with age.
_BLOCKED_HANDICAP = 5
_HANDICAP_HALVES_AFTER_S = 4 * 3600
_MANY = 100  # cohorts, from which arrays are quicker

Rank = tuple[float, float, int, Cohort]
_Ages = TypeVar("_Ages", float, Floats)


class Ranking:
    """For one pass."""

    def __init__(self, state: State, now_s: float) -> None:
        self._state, self._now_s = state, now_s
        self._owners = list(state.queue.owners)
        self._log_sizes: dict[Need, float] = {}

    def of(self, cohort: Cohort, free: Room) -> Rank:
        state, first = self._state, cohort.jobs[0]
        if state.policy.order == "arrival":
            return 0, first.submitted_s, first.id, cohort
        age_s = max(self._now_s - state.queue.waiting_since_s(first), 0)
        rank = self._log_work(cohort) - GAIN_PER_DAY * age_s / 86_400
        if len(self._owners) > 1:
            rank += state.policy.fair_share_strength * self._pressures.of(cohort.owner)
        if not free.fits(cohort.need, first.project):
            rank += handicap(age_s)
        # Cut short, so that the order of additions never breaks a tie.
        return (rank + 1e-7) // 1e-6, first.submitted_s, first.id, cohort

    def of_each(self, cohorts: list[Cohort], free: Room) -> list[Rank]:
        """The same as `of`, and several times as quick for a long queue."""
        state = self._state
        if len(cohorts) < _MANY or state.policy.order == "arrival":
            return [self.of(cohort, free) for cohort in cohorts]
        firsts, since_s = [cohort.jobs[0] for cohort in cohorts], state.queue.waiting_since_s
        ages_s = np.maximum(self._now_s - np.array([since_s(it) if it.group else it.submitted_s for it in firsts]), 0)
        revisions = {owner: times.revision for owner, times in state.history.run_times.items()}
        works = [it.log_work if it.revision == revisions.get(it.owner, 0) else self._log_work(it) for it in cohorts]
        ranks = np.array(works) - GAIN_PER_DAY * ages_s / 86_400
        if len(self._owners) > 1:
            pressures = {owner: self._pressures.of(owner) for owner in {it.owner for it in cohorts}}
            ranks += state.policy.fair_share_strength * np.array([pressures[it.owner] for it in cohorts])
        fitting = {need for need in {it.need for it in cohorts} if not need.shares and free.fits(need, "")}
        fits = [free.fits(it.need, it.owner[0]) if it.need.shares else it.need in fitting for it in cohorts]
        ranks += np.where(fits, 0, handicap(ages_s))
        cut = ((ranks + 1e-7) // 1e-6).tolist()
        return [(rank, it.submitted_s, it.id, cohort) for rank, it, cohort in zip(cut, firsts, cohorts, strict=True)]

    def changed(self, project: str) -> None:
        """Call it when the project has started a job."""
        if len(self._owners) > 1:
            self._pressures.changed(project)

    def log_work(self, request: Request, need: Need) -> float:
        predicted, limit = self._state.history.log_run_s(request), log(max(request.limit_s, 1))
        return (1 - _LIMIT_WEIGHT) * predicted + _LIMIT_WEIGHT * limit + _SIZE_POWER * self._log_size(need)

    @cached_property
    def _pressures(self) -> Pressures:
        return Pressures(self._state.shares, self._owners, self._now_s)

    def _log_work(self, cohort: Cohort) -> float:
        """The part that changes only when a job of the same user ends."""
        times = self._state.history.run_times.get(cohort.owner)
        if cohort.revision != (revision := times.revision if times else 0):
            cohort.revision, cohort.log_work = revision, self.log_work(cohort.jobs[0], cohort.need)
        return cohort.log_work

    def _log_size(self, need: Need) -> float:
        if (found := self._log_sizes.get(need)) is None:
            shape = need.shape
            rates = shape.gpu_milli * gpu_fraction(shape.mig_profile), need.cpu.smallest, need.memory.smallest
            found = self._log_sizes[need] = log(shape.nodes * self._state.shares.dominant(rates) or 1e-9)
        return found


def handicap(age_s: _Ages) -> _Ages:
    """What is added to the rank of a job that does not fit now."""
    return _BLOCKED_HANDICAP / (1 + age_s / _HANDICAP_HALVES_AFTER_S)
