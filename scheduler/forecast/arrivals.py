"""The jobs that are still to come, and may overtake: those of earlier days, submitted again at the same hours."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import count

from scheduler.core.types import Request
from scheduler.forecast.draws import chance
from scheduler.forecast.run_times import is_endless

DAY_S = 86_400
MAX_ARRIVALS = 5000
MAX_TASKS_OF_A_GROUP = 100  # so that one array does not push out all the rest
_DAYS_KEPT = 14
# Forecasts matter when jobs wait, and people then submit less than on an ordinary day.
_SHARE_REPEATED = 0.75
_HORIZON_S = 7 * DAY_S


@dataclass(slots=True)
class Arrivals:
    recent: list[Request] = field(default_factory=list)  # in order of submission

    def note(self, request: Request) -> None:
        recent = self.recent
        if is_endless(request):
            return
        if request.group and sum(it.group == request.group for it in recent[-MAX_TASKS_OF_A_GROUP:]) >= (
            MAX_TASKS_OF_A_GROUP
        ):
            return
        recent.insert(bisect_right(recent, request.submitted_s, key=_submitted_s), request)
        too_old = bisect_right(recent, recent[-1].submitted_s - _DAYS_KEPT * DAY_S, key=_submitted_s)
        del recent[: max(too_old, len(recent) - MAX_ARRIVALS)]

    def after(self, now_s: float, play: int) -> Iterator[Request]:
        """In order. Play 0 repeats the last day, play 1 the last two, and so on.

        Their ids are negative, and they spend no budget.
        """
        recent = self.recent
        if not recent:
            return
        known_days = max(int((now_s - recent[0].submitted_s) // DAY_S), 1)
        period_s = (play % known_days + 1) * DAY_S
        first, last = (bisect_right(recent, time_s, key=_submitted_s) for time_s in (now_s - period_s, now_s))
        ids = count(-1, -1)
        for shift_s in range(period_s, period_s + _HORIZON_S, period_s):
            for request in recent[first:last]:
                if request.submitted_s + shift_s > now_s + _HORIZON_S:
                    return
                if chance("arrival", request.id, play) >= _SHARE_REPEATED:
                    continue
                yield replace(
                    request,
                    id=next(ids),
                    submitted_s=request.submitted_s + shift_s,
                    group=request.group and f"{request.group}+{shift_s}",
                    cost=Decimal(0),
                )


def _submitted_s(request: Request) -> float:
    return request.submitted_s
