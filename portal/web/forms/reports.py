"""The period and the filters of a report, and the file of an import."""

import base64
from typing import Any

from django import forms
from django.utils import timezone

from billing.days import ONE_DAY, start_of
from billing.fleet.report import DEFAULT_TARGET_PERCENT
from billing.months import next_month
from billing.reports.report import GROUPINGS, MAX_DAYS
from portal.imports.sheet import ANSWERS, MAX_BYTES
from portal.web.forms.text import day_field

FILTERS = ("team", "project", "user", "gpu_model", "scenario")


def _hidden(label: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, max_length=200, widget=forms.HiddenInput)


class PeriodForm(forms.Form):
    """Both days count. What the address leaves out is filled in, so that the form shows what the page shows."""

    first = day_field("First day")
    last = day_field("Last day")

    def __init__(self, given: Any) -> None:
        month = timezone.localdate().replace(day=1)
        defaults = {name: field.initial for name, field in self.base_fields.items()}
        defaults |= {"first": month.isoformat(), "last": (next_month(month) - ONE_DAY).isoformat()}
        super().__init__(defaults | {name: value for name, value in given.items() if value})

    def clean(self) -> None:
        first, last = self.cleaned_data.get("first"), self.cleaned_data.get("last")
        if first and last and last < first:
            self.add_error("last", "This is before the first day.")
        elif first and last and (last - first).days >= MAX_DAYS:
            self.add_error("last", "A report covers at most ten years.")


class ReportForm(PeriodForm):
    simulated = forms.NullBooleanField(
        label="Jobs", widget=forms.Select(choices=[("", "All"), ("false", "Real only"), ("true", "Simulated only")])
    )
    by = forms.ChoiceField(choices=[(name, name) for name in GROUPINGS], initial="project", widget=forms.HiddenInput)
    team = _hidden("Team")
    project = _hidden("Project")
    user = _hidden("User")
    gpu_model = _hidden("GPU model")
    scenario = _hidden("Scenario")

    @property
    def query(self) -> dict[str, Any]:
        """As the API takes it."""
        given = self.cleaned_data
        filters = {name: given[name] for name in (*FILTERS, "simulated") if given[name] not in (None, "")}
        return {"from": start_of(given["first"]), "to": start_of(given["last"] + ONE_DAY), **filters}


class FleetForm(PeriodForm):
    target = forms.IntegerField(
        label="Target utilisation, %", min_value=1, max_value=100, initial=DEFAULT_TARGET_PERCENT
    )


class ImportForm(forms.Form):
    """The preview carries the file along, so the server keeps nothing between the steps."""

    file = forms.FileField(label="CSV file", required=False, widget=forms.FileInput({"accept": ".csv,.tsv,.txt"}))
    content = forms.CharField(required=False, widget=forms.HiddenInput)

    def clean(self) -> None:
        if upload := self.cleaned_data.get("file"):
            self.cleaned_data["data"] = upload.read(MAX_BYTES + 1)
        elif content := self.cleaned_data.get("content"):
            try:
                self.cleaned_data["data"] = base64.urlsafe_b64decode(content)
            except ValueError:
                self.add_error("file", "The file was damaged on its way. Choose it again.")
        elif "file" not in self.errors:
            self.add_error("file", "Choose a file.")

    @property
    def answers(self) -> dict[str, str]:
        return {name: self.data[name] for name, options in ANSWERS.items() if self.data.get(name) in options}

    @property
    def carried(self) -> str:
        return base64.urlsafe_b64encode(self.cleaned_data["data"]).decode()
