"""What hard budgets refuse."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from scheduler.budgets.balances import ZERO, Balance, balances, hard_budgets_over, projects_under
from scheduler.budgets.bookings import booked_costs, priced
from scheduler.budgets.periods import period_of
from scheduler.budgets.wording import day, money
from scheduler.errors import BudgetExceeded
from scheduler.jobs.services import Submission
from scheduler.sharing.models import Reservation


class Purse:
    """The hard budgets over some projects, locked until the transaction ends. Every hold is taken from one."""

    def __init__(self, projects: Iterable[int]) -> None:
        budgets = hard_budgets_over(list(projects), lock=True)
        self._left = {balance: balance.headroom for balance in balances(budgets)}
        covered = projects_under(budgets)
        self._over: dict[int, list[Balance]] = {}
        for balance in self._left:
            for project in covered[balance.budget]:
                self._over.setdefault(project, []).append(balance)

    def tightest(self, project: int) -> Balance | None:
        return min(self._over.get(project, ()), key=self._left.__getitem__, default=None)

    def left(self, project: int) -> Decimal | None:
        """None if no hard budget is over the project."""
        tightest = self.tightest(project)
        return max(self._left[tightest], ZERO) if tightest else None

    def take(self, project: int, amount: Decimal) -> bool:
        if (left := self.left(project)) is not None and amount > left:
            return False
        for balance in self._over.get(project, ()):
            self._left[balance] -= amount
        return True

    def require(self, project: int, amount: Decimal, *, what: str) -> None:
        if not self.take(project, amount) and (balance := self.tightest(project)):
            left = self.left(project) or ZERO
            raise _exceeded(
                f"{what} may cost {money(amount)}, and the {balance.budget} has {money(left)} left beside what "
                "running jobs and reservations hold. Ask for less, or ask for more budget.",
                balance,
                amount,
                left,
            )


def require_affordable(submission: Submission) -> None:
    """An order is refused only by what is spent. If other jobs' holds are in its way, it waits."""
    hourly = submission.ceiling is None
    needed = submission.first_hour if submission.ceiling is None else submission.ceiling
    for balance in balances(hard_budgets_over([submission.project.pk])):
        if needed > balance.unspent:
            what = "An hour of this service may cost" if hourly else "This job may cost up to"
            advice = "Ask for fewer or smaller replicas" if hourly else "Shorten its time_limit, give it a max_cost"
            until = f" until {day(balance.renews_at)}" if balance.renews_at else ""
            raise _exceeded(
                f"{what} {money(needed)}, and the {balance.budget} has {money(balance.unspent)} left{until}. "
                f"{advice}, or ask for more budget.",
                balance,
                needed,
                balance.unspent,
            )


def require_bookable(reservation: Reservation) -> None:
    """Call it before the reservation is saved. Each period that it touches must be able to pay for its part."""
    if not (budgets := hard_budgets_over([reservation.project_id], lock=True)):
        return
    [wanted] = priced([reservation])
    covered = projects_under(budgets)
    for balance in balances(budgets):
        others = [it for bookings in booked_costs(covered[balance.budget]).values() for it in bookings]
        moment: datetime = wanted.start
        while moment < wanted.end:
            start, moment = period_of(balance.budget, moment)
            if start == balance.start:
                left, when = balance.amount - balance.spent - balance.held, ""
            else:
                taken = balance.held_by_jobs if start == balance.end else ZERO
                taken += sum(it.cost_in(start, moment) for it in others)
                left, when = balance.budget.amount - taken, f" in the {balance.budget.period} from {day(start)}"
            if (needed := wanted.cost_in(start, moment)) > (left := max(left, ZERO)):
                raise _exceeded(
                    f"This reservation costs {money(needed)}{when}, used or not, and the {balance.budget} has "
                    f"{money(left)} left for it. Book less, or ask for more budget.",
                    balance,
                    needed,
                    left,
                )


def _exceeded(message: str, balance: Balance, needed: Decimal, left: Decimal) -> BudgetExceeded:
    return BudgetExceeded(message, budget=balance.budget.pk, needed=f"{needed:f}", left=f"{left:f}")
