from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone

from projects.models import Role, slug_rule
from projects.scopes import Scope


class TokenForm(forms.Form):
    name = forms.CharField(help_text="Where you will use it, such as laptop.")
    days = forms.TypedChoiceField(
        label="Expires",
        choices=[(7, "In 7 days"), (30, "In 30 days"), (90, "In 90 days"), (365, "In a year"), ("", "Never")],
        initial=90,
        coerce=int,
        required=False,
    )
    access = forms.ChoiceField(choices=[("all", "All that the account may do"), ("some", "Only some")], required=False)
    scopes = forms.MultipleChoiceField(choices=Scope.choices, widget=forms.CheckboxSelectMultiple, required=False)

    def limits(self) -> dict[str, Any]:
        days = self.cleaned_data["days"]
        return {
            "expires_at": timezone.now() + timedelta(days=days) if days else None,
            "scopes": self.cleaned_data["scopes"] if self.cleaned_data["access"] == "some" else None,
        }


class ServiceTokenForm(TokenForm):
    name = forms.CharField(required=False, help_text="Optional. What it is for, such as deploy.")


class ServiceAccountForm(TokenForm):
    name = forms.CharField(max_length=40, validators=[slug_rule], help_text="What will use it, such as nightly-ci.")
    role = forms.ChoiceField(
        choices=Role.choices,
        initial=Role.MEMBER,
        help_text="A viewer reads, a member also runs jobs, and a manager also runs the project.",
    )
    field_order = ["name", "role"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["days"].label = "Its first token expires"


class CodeForm(forms.Form):
    code = forms.CharField(
        max_length=20,
        help_text="As your terminal shows it, such as BCDF-GHJK.",
        widget=forms.TextInput(attrs={"autocomplete": "off", "autocapitalize": "characters", "autofocus": True}),
    )
