"""The rate card and the ledger."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import AdminSplitDateTime
from django.http import HttpRequest
from django.utils import timezone

from billing.models import Charge, Rate
from billing.queries import rates_in_force
from billing.services import add_rate
from portal.backoffice.base import ReadOnlyAdmin, SettingAdmin
from portal.backoffice.site import site
from portal.web import formats
from projects.actor import Actor


class RateForm(forms.ModelForm):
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

    form = RateForm
    deletable = False
    fields = ["meter", "gpu_model", "per_hour", "effective_from"]
    list_display = ["meter", "gpu_model", "price", "effective_from"]
    list_filter = [StandingFilter, "meter"]
    search_fields = ["gpu_model"]
    search_help_text = "By GPU model. To change a price, add a newer rate."

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def create(self, actor: Actor, item: Rate, changed: list[str]) -> Rate:
        return add_rate(
            actor=actor,
            meter=item.meter,
            gpu_model=item.gpu_model,
            per_hour=item.per_hour,
            effective_from=item.effective_from,
        )

    @admin.display(description="Per hour", ordering="per_hour")
    def price(self, rate: Rate) -> str:
        return formats.price(rate.per_hour)


@admin.register(Charge, site=site)
class ChargeAdmin(ReadOnlyAdmin):
    list_display = ["reference", "project", "user", "meter", "sku", "held", "ended_at", "cost", "simulated"]
    list_filter = ["ended_at", "meter", ("rate", admin.EmptyFieldListFilter), "project"]
    list_select_related = ["project", "user"]
    search_fields = ["=reference", "=user__username"]
    search_help_text = "By reference, such as job:12, or by username."

    @admin.display(description="Held")
    def held(self, charge: Charge) -> str:
        seconds = (charge.ended_at - charge.started_at).total_seconds()
        return f"{formats.quantity(charge.units)} for {formats.duration(seconds)}"

    @admin.display(description="Amount", ordering="amount")
    def cost(self, charge: Charge) -> str:
        return formats.money(charge.amount) if charge.rate_id else "No rate"

    @admin.display(description="Kind")
    def simulated(self, charge: Charge) -> str:
        return "Simulated" if charge.simulated else "Real"
