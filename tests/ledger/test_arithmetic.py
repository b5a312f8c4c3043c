"""A cost is the exact product, rounded once, with a half going to the even step."""

from decimal import Decimal
from fractions import Fraction

from hypothesis import example, given, settings
from hypothesis import strategies as st

from billing.pricing import MONEY_STEP, cost, cost_of_used

amounts = st.decimals(0, 100_000, places=6)


@settings(derandomize=True, deadline=None)
@given(amounts, amounts, amounts)
@example(Decimal("0.000005"), Decimal("0.00001"), Decimal(3600))
@example(Decimal("0.000015"), Decimal("0.00001"), Decimal(3600))
def test_costs_are_exact(rate, units, seconds):
    steps = Fraction(rate) * Fraction(units) / Fraction(MONEY_STEP)
    assert cost_of_used(rate, units) == round(steps) * MONEY_STEP
    assert cost(rate, units, seconds) == round(steps * Fraction(seconds) / 3600) * MONEY_STEP
