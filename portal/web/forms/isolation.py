import re
from typing import Any

from django import forms

from scheduler.isolation.models import Egress

_ONE_A_LINE = "One on each line: a name, an address or a network, with a port if only that is meant."


class Entries(forms.CharField):
    """A list in a text area. Line breaks, commas and spaces all part its entries."""

    def __init__(self, label: str, placeholder: str, help_text: str) -> None:
        attrs = {"rows": 4, "placeholder": placeholder, "spellcheck": "false", "autocapitalize": "none"}
        super().__init__(label=label, required=False, help_text=help_text, widget=forms.Textarea(attrs))

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return re.findall(r"[^\s,]+", super().clean(value))

    def has_changed(self, initial: Any, data: Any) -> bool:
        return re.findall(r"[^\s,]+", data or "") != (initial or [])


def _mode(label: str, help_text: str) -> forms.ChoiceField:
    choices = [
        (Egress.OPEN.value, "Open: anything that is not closed"),
        (Egress.LIST.value, "Allow-list: only what is listed"),
        (Egress.NONE.value, "None: nothing outside"),
    ]
    return forms.ChoiceField(label=label, choices=choices, help_text=help_text)


class EgressForm(forms.Form):
    mode = _mode("Jobs may connect to", "A change reaches running jobs within seconds.")
    allow = Entries("Allow-list", "pypi.org:443\nfiles.pythonhosted.org:443\n10.2.0.0/16", _ONE_A_LINE)


class IsolationForm(forms.Form):
    floor_mode = _mode("Floor", "A project's own policy can only narrow it.")
    floor_allow = Entries("The floor's allow-list", "mirror.example.com:443", _ONE_A_LINE)
    closed = Entries("Also closed", "10.0.0.0/8", "Networks that no job should reach, such as the office's.")
    opened = Entries(
        "Opened all the same",
        "localhost:3128\n10.2.0.7:443",
        "Exceptions from what is closed. localhost is each job's own host. Policies still apply.",
    )
    registries = Entries(
        "Allowed registries",
        "registry.example.com\nnvcr.io/nvidia\ndocker.io/library/python",
        "One on each line, with a path to narrow it. Leave it empty to allow all.",
    )
