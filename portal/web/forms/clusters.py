"""A cluster's settings, and the choice of one. The services judge what is typed."""

from collections.abc import Sequence
from typing import Any, cast

from django import forms
from django.db.models import Q

from portal.web.forms.text import Duration, optional
from projects.models import Storage
from scheduler.clusters.queries import Overview, cluster_names


def offer_clusters(form: forms.BaseForm, field: str, any_label: str, names: Sequence[str] | None = None) -> None:
    """In a pool of one cluster there is nothing to choose, so the field goes."""
    names = cluster_names() if names is None else names
    if len(names) > 1:
        form.fields[field].widget.choices = [("", any_label), *zip(names, names, strict=True)]
    else:
        del form.fields[field]


def _percentage(label: str, help_text: str) -> forms.IntegerField:
    widget = forms.NumberInput({"placeholder": "Off", "min": 0, "max": 100})
    return forms.IntegerField(label=f"{label} (%)", required=False, help_text=help_text, widget=widget)


class NewClusterForm(forms.Form):
    name = forms.CharField(help_text="Lower-case letters, digits and hyphens. Job files and rates use it.")
    description = optional("Description", "Such as: rented by the hour, in Frankfurt", "Every user can read it.")
    storages = forms.ModelMultipleChoiceField(
        Storage.objects.filter(everywhere=False),
        label="Storages that all its nodes reach",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    overflow = forms.BooleanField(
        label="Overflow only",
        required=False,
        help_text="It takes only jobs that name it, fit nowhere else, or are moved to it.",
    )


class ClusterForm(NewClusterForm):
    takes_moves = forms.BooleanField(label="Other clusters' thresholds may move jobs to it", required=False)
    move_waiting_at = _percentage("At a load of", "Jobs that wait for it may start in a less loaded cluster.")
    move_waiting_after_s = Duration(label="After a wait of", help_text="Such as 10m.")
    migrate_at = _percentage("At a load of", "They migrate to a cluster that stays less loaded.")
    migrate_to_save = _percentage("To save", "They migrate to where they cost this much less.")
    min_run_s = Duration(label="Minimum run", help_text="No job migrates sooner after its start.")
    cool_down_s = Duration(label="Cool-down", help_text="No job migrates sooner after its last move.")

    def __init__(self, data: Any, *, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        # One that is marked "everywhere" for now stays on offer, or saving would drop it.
        listed = Q(pk__in=[storage.pk for storage in initial["storages"]])
        offered = Storage.objects.filter(Q(everywhere=False) | listed)
        cast("forms.ModelMultipleChoiceField[Storage]", self.fields["storages"]).queryset = offered


class JoinForm(forms.Form):
    kind = forms.ChoiceField(choices=[("host", "A host"), ("kubernetes", "Kubernetes")])


class MoveForm(forms.Form):
    cluster = forms.CharField(label="To", widget=forms.Select)
    task = forms.IntegerField(min_value=0, max_value=2**31 - 1, help_text="Its index in the array.")
    reason = optional("Reason", "", "The job's owner is told it.")

    def __init__(self, data: Any, *, others: Sequence[Overview], is_array: bool) -> None:
        super().__init__(data)
        self.fields["cluster"].widget.choices = [
            (it.cluster.name, f"{it.cluster}: {it.gpus.free:g} of {it.gpus.total:g} GPUs free")
            for it in sorted(others, key=lambda it: (not it.ready, -it.gpus.free))
        ]
        if not is_array:
            del self.fields["task"]
