"""Rates and corrections. The services judge what is typed."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.conf import settings
from django.utils import timezone

from billing.models import Meter, Rate
from portal.web.forms.clusters import offer_clusters
from portal.web.forms.text import choice, optional

_KINDS = {"": None, "yes": True, "no": False}


def _moment(label: str, help_text: str) -> forms.DateTimeField:
    widget = forms.TextInput({"type": "datetime-local"})
    return forms.DateTimeField(label=label, required=False, widget=widget, help_text=help_text)


class RateForm(forms.Form):
    meter = forms.ChoiceField(choices=[(meter.value, f"{meter.noun}, per {meter.unit}") for meter in Meter])
    per_hour = forms.DecimalField(widget=forms.NumberInput({"step": "any"}))
    gpu_model = optional("GPU model", "Any", "Whole words of its name, such as A100.")
    queue = choice("Queue")
    preemptible = forms.ChoiceField(
        label="Jobs", required=False, choices=[("", "All"), ("yes", "Preemptible"), ("no", "Not preemptible")]
    )
    cluster = choice("Cluster", help_text="A cluster's own rate wins there over every rate for all.")
    effective_from = _moment("From", "Leave it empty to start now.")
    effective_until = _moment("Until", "Left empty, it lasts until a newer rate takes over.")

    def __init__(self, *args: Any, queues: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["per_hour"].label = f"Price ({settings.GPUYARD_CURRENCY})"
        self.fields["queue"].widget.choices = [("", "Any"), *((name, name) for name in queues)]
        offer_clusters(self, "cluster", "Any")
        for name in ("effective_from", "effective_until"):
            self.fields[name].label = f"{self.fields[name].label} ({timezone.get_current_timezone_name()})"

    def rate(self) -> Rate:
        given = self.cleaned_data
        return Rate(
            **given
            | {"preemptible": _KINDS[given["preemptible"]], "effective_from": given["effective_from"] or timezone.now()}
        )


class CorrectionForm(forms.Form):
    project = forms.CharField(widget=forms.Select)
    amount = forms.DecimalField(widget=forms.NumberInput({"step": "any"}), help_text="Below zero gives money back.")
    reason = forms.CharField(help_text="The project sees it, also on its statement.")
    job = forms.IntegerField(required=False, min_value=1, help_text="The number of an ended job that it concerns.")
    month = forms.DateField(
        required=False,
        input_formats=["%Y-%m"],
        widget=forms.TextInput({"type": "month", "placeholder": "2026-03"}),
        error_messages={"invalid": "Write a month as 2026-03."},
        help_text="The month that it concerns, if not this one. A closed month is corrected on the next statement.",
    )
    key = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, projects: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["project"].widget.choices = [(slug, slug) for slug in projects]
        self.fields["amount"].label = f"Amount ({settings.GPUYARD_CURRENCY})"
