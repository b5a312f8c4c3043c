from typing import Any

from django import forms

from projects.models import Storage
from scheduler.jobs.units import parse_size_mib


class SizeField(forms.CharField):
    """In MiB, or None where it is left empty."""

    def __init__(self, **options: Any) -> None:
        super().__init__(label="Quota", required=False, **options)

    def clean(self, value: Any) -> int | None:
        text = super().clean(value)
        try:
            return parse_size_mib(text) if text else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class VolumeForm(forms.Form):
    name = forms.CharField(help_text="Such as datasets.")
    storage = forms.CharField(widget=forms.Select, required=False)
    quota_mib = SizeField(help_text="Such as 500GB. Left empty, it gets the storage's, if that has one.")
    encrypted = forms.BooleanField(
        label="Encrypt it at rest",
        required=False,
        help_text="Only hosts with gocryptfs can mount it, and it is slower. This cannot be changed later.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["storage"].widget.choices = list(Storage.objects.values_list("name", "name"))


class QuotaForm(forms.Form):
    quota_mib = SizeField(help_text="Such as 500GB. Leave it empty for none.")
