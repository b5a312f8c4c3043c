"""What the fleet's true cost is made from."""

from django.contrib import admin

from billing.models import Hardware, SiteCost
from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site


@admin.register(Hardware, site=site)
class HardwareAdmin(SettingAdmin):
    for_finance = True
    list_display = [
        "name",
        "quantity",
        "gpu_model",
        "gpus",
        "purchase_price",
        "purchased_on",
        "life_months",
        "retired_on",
    ]
    list_filter = ["gpu_model"]
    search_fields = ["name", "gpu_model"]
    search_help_text = "By name or GPU model. To import a list, see Costs, Hardware in the portal."


@admin.register(SiteCost, site=site)
class SiteCostAdmin(SettingAdmin):
    for_finance = True
    list_display = ["effective_from", "tariff", "pue", "overhead_per_month"]
