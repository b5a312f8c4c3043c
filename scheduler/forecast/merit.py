"""A job's place in the core's order, in a form that can be compared between passes."""

from scheduler.core.fairshare import Pressures
from scheduler.core.ranking import GAIN_PER_DAY, Ranking
from scheduler.core.state import State
from scheduler.core.types import Request


class Merits:
    """Ranks by the usage and run times of one moment. All jobs gain alike with age, so their order then stays."""

    def __init__(self, state: State, now_s: float) -> None:
        self._state, self._now_s = state, now_s
        self._ranking = Ranking(state, now_s)
        self._pressures: dict[tuple[str, str], float] = {}

    def of(self, request: Request) -> float:
        """The lowest goes first."""
        state, owner = self._state, (request.project, request.user)
        by_age = GAIN_PER_DAY * (request.submitted_s - self._now_s) / 86_400
        if state.policy.order == "arrival":
            return by_age
        if owner not in self._pressures:
            team = state.shares.project(request.project).team
            rivals = {it for it in state.queue.owners if state.shares.project(it[0]).team == team}
            self._pressures[owner] = Pressures(state.shares, sorted({owner, *rivals}), self._now_s).of(owner)
        work = self._ranking.log_work(request, state.needs.of(request.shape))
        return work + by_age + state.policy.fair_share_strength * self._pressures[owner]
