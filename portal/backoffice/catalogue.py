"""The catalogue's scenarios and their presets."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from marketplace.catalogue.models import Preset, Scenario
from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site
from portal.web.forms.text import TextArea


@admin.register(Scenario, site=site)
class ScenarioAdmin(SettingAdmin):
    fields = ["title", "slug", "summary", "kind", "position", "offered", "one_click", "its_presets"]
    readonly_fields = ["its_presets"]
    fixed_fields = ("kind",)  # Its presets were checked as jobs of this kind.
    list_display = ["title", "kind", "position", "offered", "one_click", "its_presets"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Scenario]:
        return super().get_queryset(request).prefetch_related("presets")

    @admin.display(description="Presets")
    def its_presets(self, scenario: Scenario) -> str:
        if scenario.pk is None:
            return "Add them once the scenario is saved."
        links = ((reverse("admin:marketplace_preset_change", args=[it.pk]), it.name) for it in scenario.presets.all())
        listed = format_html_join("", '<a href="{}">{}</a> · ', links)
        add = reverse("admin:marketplace_preset_add")
        return format_html('{}<a class="addlink" href="{}?scenario={}">Add one</a>', listed, add, scenario.pk)


class PresetForm(forms.ModelForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, rows in (("job_file", 14), ("starter_text", 20)):
            plain = self.fields[name]
            self.fields[name] = TextArea(
                rows=rows, strip=False, label=plain.label, required=plain.required, help_text=plain.help_text
            )
            self.fields[name].widget.attrs["class"] = "vLargeTextField code"


@admin.register(Preset, site=site)
class PresetAdmin(SettingAdmin):
    form = PresetForm
    fields = ["scenario", "name", "summary", "needs", "position", "job_file", "starter_name", "starter_text"]
    list_display = ["name", "scenario", "position", "summary"]
    list_filter = ["scenario"]
    list_select_related = ["scenario"]
