"""A node pool's settings. The service judges what is typed."""

from typing import Any

from django import forms
from django.conf import settings

from portal.web.forms.text import Duration, choice, optional
from scheduler.scaling.models import Joining, Mode, NodePool
from scheduler.scaling.providers import programs


class _DurationOrNone(Duration):
    def clean(self, value: Any) -> Any:
        return super().clean(value) if (value or "").strip() else None


class _Names(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return super().clean(value).replace(",", " ").split()


def _number(label: str, help_text: str = "", empty: str = "") -> forms.IntegerField:
    widget = forms.NumberInput({"placeholder": empty, "min": 0})
    return forms.IntegerField(label=label, required=not empty, help_text=help_text, widget=widget)


def _amount(label: str, help_text: str, empty: str = "") -> forms.DecimalField:
    widget = forms.TextInput({"placeholder": empty, "inputmode": "decimal"})
    label = f"{label} ({settings.GPUYARD_CURRENCY})"
    return forms.DecimalField(label=label, required=not empty, help_text=help_text, widget=widget)


class PoolForm(forms.Form):
    mode = choice("Mode", Mode.choices, "One that only recommends records what it would do, and calls no provider.")
    gpus = _number("GPUs")
    gpu_model = optional("GPU model", "NVIDIA H100 80GB HBM3", "As the driver names it, or some of those words.")
    gpu_memory_gib = _number("Memory of a GPU (GiB)", empty="Unknown")
    cuda_version = optional("CUDA version", "Unknown")
    cpus = _number("CPUs")
    memory_gib = _number("Memory (GiB)")
    fabric = optional("Fabric", "None", "The fast network that they share.")
    storages = _Names(label="Storages", required=False, help_text="By name, beside those of the cluster.")
    hourly_cost = _amount("Cost of an hour", "What the provider charges for one node. The cheapest pool grows first.")
    monthly_cap = _amount("Monthly cap", "Near it the pool stops growing, and at it the nodes drain.", "None")
    min_nodes = _number("Minimum", "Kept even when they are idle.")
    max_nodes = _number("Maximum")
    cooldown_s = Duration(label="Cool-down", help_text="Between one change of size and the next.")
    idle_s = Duration(label="Release after an idle time of", help_text="Such as 10m.")
    waiting_jobs = _number("Waiting jobs", "That its nodes could run.", "Off")
    forecast_wait_s = _DurationOrNone(
        label="Forecast wait",
        required=False,
        help_text="The longest among those jobs, such as 30m.",
        widget=forms.TextInput({"placeholder": "Off"}),
    )
    utilisation_percent = _number("Utilisation (%)", "The share of the cluster's GPUs that jobs hold.", "Off")
    waiting_cost = _amount("Cost of the waiting work", "What those jobs would be billed in an hour.", "Off")
    program = choice("Program", help_text="A file in the folder that GPUYARD_PROVIDER_DIR names on the server.")
    url = optional("Or a webhook", "https://", "Its host must be among the webhook destinations in the admin.")
    hosts = _Names(label="Known hosts", required=False, help_text="By name, for a pool that powers hosts on.")
    arrive_within_s = Duration(label="Give a node up after", help_text="If it has not joined by then.")

    def __init__(self, data: Any, pool: NodePool) -> None:
        initial = {name: getattr(pool, name) for name in PoolForm.base_fields if name not in ("storages", "hosts")}
        for name in ("hourly_cost", "monthly_cap", "waiting_cost"):
            initial[name] = None if initial[name] is None else f"{initial[name].normalize():f}"
        initial["joining"] = pool.joining
        if pool.pk:
            initial |= {name: [it.name for it in getattr(pool, name).all()] for name in ("storages", "hosts")}
        super().__init__(data, initial=initial)
        names = sorted({*programs(), *filter(None, [pool.program])})
        self.fields["program"].widget.choices = [("", "None"), *zip(names, names, strict=True)]
        if pool.pk and pool.joining != Joining.POWER:
            del self.fields["hosts"]


class NewPoolForm(PoolForm):
    name = forms.CharField(help_text="Lower-case letters, digits and hyphens. Its nodes are named after it.")
    joining = choice("Its nodes are", Joining.choices, "This cannot be changed later.")
