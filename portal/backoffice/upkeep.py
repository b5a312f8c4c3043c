"""MIG re-cuts and rolling drains."""

from collections import Counter, defaultdict
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin import widgets
from django.http import HttpRequest
from django.utils.html import escape, format_html

from portal.backoffice.base import SettingAdmin, service_action
from portal.backoffice.site import site
from projects.actor import Actor
from projects.errors import Invalid
from scheduler.inventory import mig, upgrades
from scheduler.inventory.models import Device, Node, Recut, RollingDrain
from scheduler.inventory.queries import nodes_named
from scheduler.jobs.units import parse_whole_seconds


class Deadline(forms.CharField):
    def __init__(self, **options: Any) -> None:
        words = "Such as 0, 30m or 2h. Jobs that still run then get their grace period, and are queued again."
        super().__init__(label="Stop jobs after", max_length=40, help_text=words, **options)

    def clean(self, value: Any) -> int | None:
        if not (text := super().clean(value)):
            return None
        try:
            return parse_whole_seconds(text)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class OrderAdmin(SettingAdmin):
    """For what an operator asks for with a form, and can afterwards only read or cancel."""

    deletable = False
    order_form: type[forms.ModelForm]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.list_display if obj else list(self.order_form.base_fields)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, **kwargs | ({} if obj else {"form": self.order_form}))


def _in_words(layout: list[str]) -> str:
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in Counter(layout).items()) or "whole"


def _cards() -> list[tuple[str, list[tuple[str, str]]]]:
    slices = defaultdict(list)
    for card, profile in Device.objects.filter(present=True).exclude(card="").values_list("card", "mig_profile"):
        slices[card].append(profile)
    choices = []
    for node, cards in Node.objects.filter(retired=False).exclude(mig_cards=[]).values_list("name", "mig_cards"):
        labels = []
        for card in cards:
            now = _in_words(slices[card["uuid"]]) if slices[card["uuid"]] or not card["enabled"] else "no slice"
            labels.append((f"{node} {card['uuid']}", f"{node}, GPU {card['index']}, {card['model']}: {now}"))
        choices.append((node, labels))
    return choices


def _offers() -> str:
    cards = Node.objects.filter(retired=False).exclude(mig_cards=[]).values_list("mig_cards", flat=True)
    offers = {card["model"]: sorted(card["profiles"]) for some in cards for card in some if card["profiles"]}
    return " ".join(f"{model} offers {', '.join(names)}." for model, names in sorted(offers.items()))


class RecutForm(forms.ModelForm):
    gpu = forms.ChoiceField(label="GPU", choices=_cards, help_text="It takes no new job, and is cut when it has none.")
    layout = forms.CharField(max_length=400, widget=widgets.AdminTextInputWidget)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["layout"].help_text = escape(f"Such as “3g.40gb, 2 x 1g.10gb”, or “whole”. {_offers()}")
        self.initial.pop("layout", None)

    def clean_gpu(self) -> str:
        name, _, self.instance.card = self.cleaned_data["gpu"].partition(" ")
        self.instance.node = Node.objects.get(name=name)
        return self.cleaned_data["gpu"]

    def clean_layout(self) -> list[str]:
        try:
            return mig.parse_layout(self.cleaned_data["layout"])
        except Invalid as refusal:
            raise forms.ValidationError(refusal.errors[0][1]) from None


@admin.register(Recut, site=site)
class RecutAdmin(OrderAdmin):
    order_form = RecutForm
    list_display = ["id", "node", "index", "slices", "state", "error", "created_at"]
    list_filter = ["state"]
    search_fields = ["node__name"]
    actions = [service_action("cancel", "Cancelled", lambda actor, recut: mig.cancel_recut(actor=actor, recut=recut))]

    def create(self, actor: Actor, item: Recut, changed: list[str]) -> Recut:
        item.index = (recut := mig.ask_for_recut(actor=actor, node=item.node, card=item.card, layout=item.layout)).index
        return recut

    @admin.display(description="Layout")
    def slices(self, recut: Recut) -> str:
        return _in_words(recut.layout)


class NodePicker(widgets.FilteredSelectMultiple):
    def render(self, *args: Any, **kwargs: Any) -> Any:
        # The admin's script puts the picker first in its parent, which would be before the label.
        return format_html("<div>{}</div>", super().render(*args, **kwargs))


class RollingDrainForm(forms.ModelForm):
    nodes = forms.ModelMultipleChoiceField(
        Node.objects.filter(retired=False), widget=NodePicker("nodes", is_stacked=False)
    )
    at_once = forms.IntegerField(
        initial=1,
        min_value=1,
        max_value=1_000,
        help_text="The next node drains when you have returned one, and it is well.",
    )
    within_s = Deadline(required=False)
    reason = forms.CharField(max_length=200, required=False, widget=widgets.AdminTextInputWidget)

    def clean_nodes(self) -> Any:
        self.instance.waiting = [node.name for node in self.cleaned_data["nodes"]]
        return self.cleaned_data["nodes"]


@admin.register(RollingDrain, site=site)
class RollingDrainAdmin(OrderAdmin):
    order_form = RollingDrainForm
    list_display = ["id", "reason", "at_once", "out_now", "progress", "created_at", "ended_at"]
    actions = [
        service_action("cancel", "Cancelled", lambda actor, roll: upgrades.cancel_rolling_drain(actor=actor, roll=roll))
    ]

    def create(self, actor: Actor, item: RollingDrain, changed: list[str]) -> RollingDrain:
        return upgrades.start_rolling_drain(
            actor=actor,
            nodes=nodes_named(item.waiting),
            at_once=item.at_once,
            within_s=item.within_s,
            reason=item.reason,
        )

    def out_now(self, roll: RollingDrain) -> str:
        return ", ".join(roll.out)

    def progress(self, roll: RollingDrain) -> str:
        return f"{len(roll.done)} of {len(roll.done) + len(roll.out) + len(roll.waiting)} done"
