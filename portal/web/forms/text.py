from collections.abc import Sequence
from datetime import date
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator

from scheduler.jobs.units import format_duration, parse_whole_seconds


class TextArea(forms.CharField):
    """A browser sends every line break of a text area as CRLF, which a shell would take as part of the command."""

    def __init__(self, *, rows: int, placeholder: str = "", **options: Any) -> None:
        attrs = {"rows": rows, "placeholder": placeholder, "spellcheck": "false", "autocapitalize": "none"}
        super().__init__(widget=forms.Textarea(attrs), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class Duration(forms.CharField):
    """Seconds, typed as in a job file."""

    def prepare_value(self, value: Any) -> Any:
        return format_duration(value) if isinstance(value, int) else value

    def clean(self, value: Any) -> int:
        try:
            return parse_whole_seconds(super().clean(value))
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


def optional(label: str, placeholder: str = "", help_text: str = "") -> forms.CharField:
    widget = forms.TextInput({"placeholder": placeholder, "spellcheck": "false", "autocapitalize": "none"})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


def choice(label: str, choices: Sequence[tuple[str, str]] = (), help_text: str = "") -> forms.CharField:
    """Taken as text, so that the service is the one to say what is wrong with it."""
    return forms.CharField(label=label, required=False, help_text=help_text, widget=forms.Select(choices=choices))


def day_field(label: str, *, required: bool = True) -> forms.DateField:
    limits = [MinValueValidator(date(1970, 1, 2)), MaxValueValidator(date(8999, 1, 1))]
    return forms.DateField(label=label, required=required, widget=forms.TextInput({"type": "date"}), validators=limits)
