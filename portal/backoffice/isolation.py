from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site
from portal.web.forms.isolation import EgressForm, IsolationForm
from projects.actor import Actor
from scheduler.isolation.models import Egress, EgressPolicy, Isolation
from scheduler.isolation.queries import isolation
from scheduler.isolation.services import change_isolation, set_egress_policy


class _IsolationForm(IsolationForm, forms.ModelForm):
    pass


class _EgressForm(EgressForm, forms.ModelForm):
    pass


@admin.register(Isolation, site=site)
class IsolationAdmin(SettingAdmin):
    """There is one, so its list is its form."""

    form = _IsolationForm
    fields = list(IsolationForm.base_fields)
    deletable = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Isolation:
        return isolation()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.change_view(request, "1")

    def change(self, actor: Actor, item: Isolation, changed: list[str]) -> None:
        change_isolation(actor=actor, **{field: getattr(item, field) for field in changed})


@admin.register(EgressPolicy, site=site)
class EgressPolicyAdmin(SettingAdmin):
    form = _EgressForm
    fields = ["project", "mode", "allow"]
    fixed_fields = ("project",)
    list_display = ["project", "mode"]
    list_filter = ["mode"]
    list_select_related = ["project"]
    search_fields = ["project__slug"]

    def create(self, actor: Actor, item: EgressPolicy, changed: list[str]) -> EgressPolicy:
        return set_egress_policy(actor=actor, project=item.project, mode=item.mode, allow=item.allow)

    def change(self, actor: Actor, item: EgressPolicy, changed: list[str]) -> None:
        self.create(actor, item, changed)

    def remove(self, actor: Actor, item: EgressPolicy) -> None:
        set_egress_policy(actor=actor, project=item.project, mode=Egress.OPEN).delete()
