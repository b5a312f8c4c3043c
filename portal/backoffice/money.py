"""The rate card and the ledger."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import AdminSplitDateTime
from django.http import HttpRequest
from django.utils import timezone

from billing.models import Charge, Kind, Meter, Rate
from billing.queries import rates_in_force
from portal.backoffice.base import ReadOnlyAdmin, SettingAdmin
from portal.backoffice.site import site
from portal.web import formats
from projects.actor import Actor
from scheduler.costs.entries import set_rate


class RateForm(forms.ModelForm):
    preemptible = forms.NullBooleanField(
        label="Jobs",
        required=False,
        widget=forms.Select(choices=[("", "All"), ("true", "Preemptible"), ("false", "Not preemptible")]),
    )
    effective_from = forms.SplitDateTimeField(
        required=False,
        widget=AdminSplitDateTime,
        help_text="Leave it empty for now. The rate takes over from any earlier one for the same meter and model.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.pop("effective_from", None)

    def clean_effective_from(self) -> Any:
        return self.cleaned_data["effective_from"] or timezone.now()


class StandingFilter(admin.SimpleListFilter):
    title = parameter_name = "standing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("now", "In force"), ("later", "Not yet in force")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "now":
            return queryset.filter(pk__in=[rate.pk for rate in rates_in_force()])
        return queryset.filter(effective_from__gt=timezone.now()) if self.value() == "later" else queryset


@admin.register(Rate, site=site)
class RateAdmin(SettingAdmin):
    """Rates are only added, since charges point at the rate that made them."""

    for_finance = True
    form = RateForm
    deletable = False
    fields = ["meter", "gpu_model", "queue", "preemptible", "cluster", "per_hour", "effective_from", "effective_until"]
    list_display = ["meter", "gpu_model", "terms", "price", "effective_from", "effective_until"]
    list_filter = [StandingFilter, "meter"]
    search_fields = ["gpu_model"]
    search_help_text = "By GPU model. To change a price, add a newer rate."

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def create(self, actor: Actor, item: Rate, changed: list[str]) -> Rate:
        return set_rate(actor=actor, rate=item)

    @admin.display(description="Price", ordering="per_hour")
    def price(self, rate: Rate) -> str:
        return f"{formats.price(rate.per_hour)} per {rate.unit}"


@admin.register(Charge, site=site)
class ChargeAdmin(ReadOnlyAdmin):
    for_finance = True
    list_display = ["reference", "project", "user", "kind", "meter", "sku", "used", "ended_at", "cost", "simulated"]
    list_filter = ["ended_at", "kind", "meter", "late", ("rate", admin.EmptyFieldListFilter), "project"]
    list_select_related = ["project", "user"]
    search_fields = ["=reference", "=user__username"]
    search_help_text = "By reference, such as job:12, or by username."

    @admin.display(description="Quantity, or reason")
    def used(self, charge: Charge) -> str:
        if charge.kind != Kind.USAGE:
            return charge.reason
        meter = Meter(charge.meter)
        return f"{formats.quantity(meter.in_units(charge.quantity))} {meter.unit}"

    @admin.display(description="Amount", ordering="amount")
    def cost(self, charge: Charge) -> str:
        return "No rate" if charge.kind == Kind.USAGE and not charge.rate_id else formats.money(charge.amount)
