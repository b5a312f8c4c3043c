"""Single sign-on: who is which account, and which group has which role."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from portal.backoffice.base import SettingAdmin, service_action
from portal.backoffice.site import site
from portal.identity.tokens import session_actor
from portal.sign_on.accounts import give_own_account, link, unlink
from portal.sign_on.models import GroupRule, Identity
from portal.sign_on.rules import add_rule, remove_rule
from projects.actor import Actor


class LinkForm(forms.ModelForm):
    keep_password = forms.BooleanField(
        label="Keep the account's password",
        required=False,
        help_text="For emergencies. The account then stays usable when the provider shuts the person out.",
    )

    def clean_user(self) -> Any:
        if self.cleaned_data["user"] is None:
            raise forms.ValidationError("Choose the account that they sign in as.")
        return self.cleaned_data["user"]

    def validate_unique(self) -> None:
        """Left to `link`, which replaces a former provider's identity."""


@admin.register(Identity, site=site)
class IdentityAdmin(SettingAdmin):
    form = LinkForm
    fixed_fields = ("subject",)
    readonly_fields = (
        *("issuer", "name", "email", "email_verified", "group_names"),
        *("confirmed_at", "groups_confirmed_at", "is_rechecked", "lapsed", "problem"),
    )
    autocomplete_fields = ["user"]
    list_display = ["__str__", "user", "email", "email_verified", "confirmed_at", "is_rechecked", "problem"]
    list_filter = [("user", admin.EmptyFieldListFilter), "lapsed"]
    list_select_related = ["user"]
    search_fields = ["subject", "name", "email", "user__username"]
    actions = [
        service_action("admit", "Made an account for", lambda actor, it: give_own_account(actor=actor, identity=it))
    ]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["subject", "user", "keep_password", *(self.readonly_fields if obj else ())]

    def save_model(self, request: HttpRequest, obj: Any, form: forms.ModelForm, change: bool) -> None:
        if "user" in form.changed_data:
            keep = form.cleaned_data["keep_password"]
            obj.pk = link(actor=session_actor(request), user=obj.user, subject=obj.subject, keep_password=keep).pk

    def remove(self, actor: Actor, item: Identity) -> None:
        unlink(actor=actor, identity=item)

    @admin.display(description="Groups")
    def group_names(self, identity: Identity) -> str:
        return ", ".join(identity.groups) or "None"

    @admin.display(description="Rechecked", boolean=True)
    def is_rechecked(self, identity: Identity) -> bool:
        return bool(identity.refresh_ciphertext)


@admin.register(GroupRule, site=site)
class GroupRuleAdmin(SettingAdmin):
    fields = list_display = ("group", "role", "project", "team")
    list_select_related = ["project", "team"]
    search_fields = ["group", "project__slug", "team__slug"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # Each of its fields is what a rule is.

    def create(self, actor: Actor, item: GroupRule, changed: list[str]) -> GroupRule:
        add_rule(actor=actor, rule=item)
        return item

    def remove(self, actor: Actor, item: GroupRule) -> None:
        remove_rule(actor=actor, rule=item)
