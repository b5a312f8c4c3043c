"""Weights, reservations and maintenance. The services judge what is typed."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from django import forms
from django.utils import timezone

from portal.web.forms.text import TextArea, choice, optional
from portal.web.summaries import Stock, mig_choices, model_choices
from projects.errors import NotFound, quoted
from scheduler.inventory.models import Node
from scheduler.inventory.queries import nodes_named
from scheduler.jobs.spec import Resources


class WeightForm(forms.Form):
    owner = forms.CharField(label="Team or project", widget=forms.Select)
    user = optional("User", "Nobody", "Name one to weigh them against the project's other users.")
    weight = forms.DecimalField(help_text="Twice the weight earns twice the share, when all want more. The usual is 1.")

    def __init__(self, *args: Any, teams: Sequence[str], projects: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["owner"].widget.choices = [
            *((f"team:{slug}", f"Team {slug}") for slug in teams),
            *((f"project:{slug}", f"Project {slug}") for slug in projects),
        ]


class WindowForm(forms.Form):
    starts_at = forms.DateTimeField(
        label="From",
        required=False,
        widget=forms.TextInput({"type": "datetime-local"}),
        help_text="Leave it empty to start now.",
    )
    ends_at = forms.DateTimeField(label="Until", widget=forms.TextInput({"type": "datetime-local"}))
    note = optional("Note", "What it is for")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("starts_at", "ends_at"):
            self.fields[name].label = f"{self.fields[name].label} ({timezone.get_current_timezone_name()})"

    def window(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in ("starts_at", "ends_at", "note")}


class ReservationForm(WindowForm):
    project = forms.CharField(widget=forms.Select)
    gpus = optional("GPUs on each node", "1")
    nodes = optional("Nodes", "1")
    gpu_models = choice("GPU model")
    mig = choice("MIG slice", help_text="One on each node, instead of GPUs.")
    simulated = forms.BooleanField(label="Book simulated GPUs", required=False)

    def __init__(self, *args: Any, projects: Sequence[str], stock: Sequence[Stock], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["project"].widget.choices = [(slug, slug) for slug in projects]
        self.fields["gpu_models"].widget.choices = model_choices(stock)
        self.fields["mig"].widget.choices = mig_choices(stock)
        if not any(kind.mig_profile for kind in stock):
            del self.fields["mig"]
        if len({kind.simulated for kind in stock}) < 2:
            del self.fields["simulated"]

    def resources(self) -> dict[str, Any]:
        given = {key: value for key, value in self.cleaned_data.items() if value and key in Resources.model_fields}
        if "gpu_models" in given:
            given["gpu_models"] = [given["gpu_models"]]
        return given if "mig" in given else {"gpus": 1} | given


class MaintenanceForm(WindowForm):
    nodes = TextArea(
        rows=3,
        max_length=50_000,
        placeholder="gpu-1, gpu-2",
        help_text="Their names, with commas. A * stands for any text, as in gpu-*.",
    )

    def clean_nodes(self) -> list[Node]:
        pool = list(Node.objects.filter(retired=False).values_list("name", flat=True))
        names = []
        for word in dict.fromkeys(re.findall(r"[^\s,;]+", self.cleaned_data["nodes"])):
            matching = [name for name in pool if fnmatchcase(name, word)] if "*" in word else [word]
            if not matching:
                raise forms.ValidationError(f"No node's name matches {quoted(word)}.")
            names += matching
        try:
            return nodes_named(names)
        except NotFound as refusal:
            raise forms.ValidationError(refusal.errors[0][1]) from None
