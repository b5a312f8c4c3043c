"""What `budgets/parts/bar.html` draws."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from django.utils import timezone

from portal.web import formats
from scheduler.budgets.alerts import expected_spends
from scheduler.budgets.balances import Balance


def budget_bars(balances: Iterable[Balance], *, with_forecast: bool = True) -> list[dict[str, Any]]:
    found = list(balances)
    forecasts = expected_spends(found, timezone.now()) if with_forecast else [None] * len(found)
    return list(map(_bar, found, forecasts))


def _bar(balance: Balance, forecast: Decimal | None) -> dict[str, Any]:
    spent = max(balance.spent, Decimal(0))
    scale = max(balance.amount, spent + balance.held) or 1
    verdict = None
    if balance.spent > balance.amount:
        verdict = "Overspent", "red"
    elif not balance.unspent:
        verdict = "Used up", "red"
    elif forecast is not None and forecast > balance.amount:
        verdict = "Heading for an overrun", "amber"
    elif balance.budget.hard and not balance.available:
        verdict = "The rest is held", "amber"
    return {
        "balance": balance,
        "budget": balance.budget,
        "forecast": forecast,
        "verdict": verdict,
        "top_up": balance.amount - balance.budget.amount,
        "widths": {
            "spent": formats.percent(float(spent / scale)),
            "held": formats.percent(float((spent + balance.held) / scale)),
            "amount": formats.percent(float(balance.amount / scale)) if scale > balance.amount else "",
        },
    }
