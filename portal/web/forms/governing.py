"""The filters of the audit trail and of the access review."""

from typing import Any

from django import forms

from billing.days import ONE_DAY, start_of
from portal.web.forms.text import day_field
from projects.models import PlatformRole


def _text(label: str, placeholder: str) -> forms.CharField:
    return forms.CharField(
        label=label, required=False, max_length=200, widget=forms.TextInput({"placeholder": placeholder})
    )


class AuditForm(forms.Form):
    text = _text("Search", "job:12, a GPU, a secret")
    actor = _text("Who", "Anyone")
    project = forms.CharField(required=False, widget=forms.Select)
    refused = forms.NullBooleanField(
        label="Outcome", widget=forms.Select(choices=[("", "All"), ("false", "Done"), ("true", "Refused")])
    )
    first = day_field("First day", required=False)
    last = day_field("Last day", required=False)

    def __init__(self, data: Any, projects: list[str] | None) -> None:
        """Without `projects` it is one project's."""
        super().__init__(data)
        if projects is None:
            del self.fields["project"]
        else:
            self.fields["project"].widget.choices = [("", "All"), *((slug, slug) for slug in projects)]

    @property
    def query(self) -> dict[str, Any]:
        """As the API takes it."""
        given = dict(self.cleaned_data)
        first, last = given.pop("first"), given.pop("last")
        given |= {"from": first and start_of(first), "to": last and start_of(last + ONE_DAY)}
        return {name: value for name, value in given.items() if value not in (None, "")}


class AccessForm(forms.Form):
    text = _text("Search", "Name or e-mail")
    scope = forms.CharField(label="Access to", required=False, widget=forms.Select)
    flagged = forms.BooleanField(
        label="Show", required=False, widget=forms.Select(choices=[("", "Everyone"), ("true", "Only the flagged")])
    )

    def __init__(self, data: Any, scopes: list[tuple[str, str]]) -> None:
        super().__init__(data)
        self.fields["scope"].widget.choices = scopes


class PlatformRoleForm(forms.Form):
    username = forms.CharField(widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "none"}))
    role = forms.ChoiceField(
        choices=PlatformRole.choices,
        initial=PlatformRole.AUDITOR,
        help_text="An operator can do everything. Finance keeps the money. An auditor reads this page and the trail.",
    )


class TeamForm(forms.Form):
    slug = forms.CharField(label="Short name", help_text="Such as research.")
    name = forms.CharField(required=False, max_length=100)
