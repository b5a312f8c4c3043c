"""Budgets, requests for more, and more time. The services judge what is typed."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings

from portal.web.forms.text import optional
from scheduler.budgets.models import Budget, Period
from scheduler.jobs.units import parse_duration_s

Choices = Sequence[tuple[str, str]]


class Amount(forms.DecimalField):
    """A comma might part thousands or cents, so it is not guessed at."""

    def __init__(self, **options: Any) -> None:
        errors = {"invalid": "Give a number with no currency or commas, such as 5000 or 12.50."}
        widget = forms.TextInput({"inputmode": "decimal"})
        super().__init__(max_digits=23, decimal_places=10, error_messages=errors, widget=widget, **options)


class BudgetForm(forms.Form):
    amount = Amount()
    period = forms.ChoiceField(choices=Period.choices)
    hard = forms.TypedChoiceField(
        label="When it runs out",
        choices=[("False", "Only warn (soft)"), ("True", "Stop spending (hard)")],
        coerce=lambda text: text == "True",
    )
    warn_at = optional("Warn at", "Never", "Percentages of the amount.")

    def __init__(self, data: Any, budget: Budget | None = None, **initial: Any) -> None:
        shown = budget or Budget()
        own = {"period": shown.period, "hard": shown.hard, "warn_at": ", ".join(map(str, shown.warn_at))}
        super().__init__(data, initial=own | ({"amount": plain(budget.amount)} if budget else initial))
        self.fields["amount"].label = f"Amount ({settings.GPUYARD_CURRENCY})"

    def clean_warn_at(self) -> list[int]:
        words = re.findall(r"[^\s,;%]+", self.cleaned_data["warn_at"])
        if not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
            raise forms.ValidationError("Give whole percentages, such as 50, 80, 100.")
        return list(map(int, words))


class NewBudgetForm(BudgetForm):
    owner = forms.ChoiceField(label="Team or project")
    field_order = ["owner"]

    def __init__(self, data: Any, owners: Choices, **initial: Any) -> None:
        super().__init__(data, **initial)
        self.fields["owner"].choices = owners  # type: ignore[attr-defined]


class AskForm(forms.Form):
    limit = forms.ChoiceField()
    more = Amount(label="How much more", help_text="In the currency, or in what the quota counts.")
    lasting = forms.TypedChoiceField(
        label="For how long",
        choices=[("False", "This month or quarter only"), ("True", "From now on")],
        coerce=lambda text: text == "True",
    )
    reason = forms.CharField(label="What it is for", max_length=1000)

    def __init__(self, data: Any, limits: Choices, limit: str = "") -> None:
        super().__init__(data, initial={"limit": limit})
        self.fields["limit"].choices = limits  # type: ignore[attr-defined]


class AnswerForm(forms.Form):
    more = Amount(label="Grant", required=False)
    answer = forms.CharField(label="Note to the asker", required=False, max_length=1000)


class ExtensionForm(forms.Form):
    by = forms.CharField(label="How much longer", max_length=40, widget=forms.TextInput({"placeholder": "Such as 2h"}))

    def clean_by(self) -> int:
        try:
            return math.ceil(parse_duration_s(self.cleaned_data["by"]))
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


def plain(amount: Decimal) -> str:
    return f"{amount.normalize():f}"
