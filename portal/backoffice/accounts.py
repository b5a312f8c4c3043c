"""Users, their tokens, and the audit trail."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.forms import AdminUserCreationForm
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html
from django.views.decorators.debug import sensitive_variables

from portal.backoffice.base import ReadOnlyAdmin, SettingAdmin, service_action
from portal.backoffice.site import site
from portal.identity.tokens import session_actor
from portal.web.formats import in_words
from projects.actor import Actor
from projects.audit import record
from projects.models import ApiToken, AuditRecord, User
from projects.services.accounts import revoke_token, save_user
from projects.services.platform_roles import FLAGS

_OPERATOR_HELP = "An operator can do everything in every project, and uses this admin."
_PASSWORD_HELP = "At least 10 characters, and not a common password."


class NewUserForm(AdminUserCreationForm):
    usable_password = None  # type: ignore[assignment]
    is_superuser = forms.BooleanField(label="Operator", required=False, help_text=_OPERATOR_HELP)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["password1"].help_text = _PASSWORD_HELP
        self.fields["password1"].required = self.fields["password2"].required = True


class UserForm(forms.ModelForm):
    class Meta:
        labels = {"is_superuser": "Operator"}
        help_texts = {
            "is_superuser": _OPERATOR_HELP,
            "is_finance": "Sees and keeps all money, and no job's logs, outputs or secrets.",
            "is_auditor": "Reads the audit trail and reviews access, and changes nothing.",
            "is_active": "Untick it to shut the user and their tokens out. Their jobs and charges stay.",
            "username": "",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._access = self.fields.keys() & {"is_active", *FLAGS.values()}
        for name in self._access:
            self.fields[name].show_hidden_initial = not self.is_bound or self.add_initial_prefix(name) in self.data

    def clean(self) -> dict[str, Any]:
        """A box that was left alone must not bring back access that has ended since the page was opened."""
        untouched = self._access - set(self.changed_data)
        return self.cleaned_data | {name: getattr(self.instance, name) for name in untouched}


@admin.register(User, site=site)
class UserAdmin(SettingAdmin, auth_admin.UserAdmin):
    for_auditors = True
    form = UserForm
    add_form = NewUserForm
    add_form_template = None
    deletable = False
    # The audit trail names people by username.
    fixed_fields = ("username", "service_of", "sign_in", "date_joined", "last_login")
    add_fieldsets = [(None, {"fields": ["username", "email", "password1", "password2", *FLAGS.values()]})]
    fieldsets = [
        (None, {"fields": ["username", "first_name", "last_name", "email", "sign_in"]}),
        ("Access", {"fields": ["is_active", *FLAGS.values(), "service_of", "date_joined", "last_login"]}),
    ]
    list_display = [
        "username",
        "email",
        "operator",
        "is_finance",
        "is_auditor",
        "is_active",
        "service_of",
        "last_login",
    ]
    list_filter = [*FLAGS.values(), "is_active"]
    list_select_related = ["service_of"]
    filter_horizontal = []

    def create(self, actor: Actor, item: User, changed: list[str]) -> User:
        save_user(actor=actor, user=item)
        return item

    def change(self, actor: Actor, item: User, changed: list[str]) -> None:
        save_user(actor=actor, user=item, changed=changed)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fixed = super().get_readonly_fields(request, obj)
        if obj == request.user:  # So that the last operator cannot lock everyone out.
            return (*fixed, "is_active", "is_superuser")
        return (*fixed, *FLAGS.values()) if obj and obj.service_of_id else fixed

    @sensitive_variables()
    @transaction.atomic
    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        user = self.get_object(request, id)
        if user and user.service_of_id:
            raise PermissionDenied
        response = super().user_change_password(request, id, form_url)
        if user and User.objects.exclude(password=user.password).filter(pk=user.pk).exists():
            record(session_actor(request), "user.password_changed", target=user)
        return response

    @admin.display(boolean=True, ordering="is_superuser")
    def operator(self, user: User) -> bool:
        return user.is_superuser

    @admin.display(description="Password")
    def sign_in(self, user: User) -> str:
        if user.service_of_id:
            return "None: a service account has only tokens."
        url = reverse("admin:auth_user_password_change", args=[user.pk])
        return format_html('<a href="{}">Set a new password</a>', url)


@admin.register(ApiToken, site=site)
class TokenAdmin(ReadOnlyAdmin):
    for_auditors = True
    list_display = ("name", "hint", "user", "scopes", "last_used_at", "expires_at", "revoked_at")
    fields = (*list_display, "created_at", "last_used_from")
    list_filter = [("revoked_at", admin.EmptyFieldListFilter)]
    search_fields = ["name", "hint", "user__username"]
    actions = [
        service_action(
            "revoke",
            "Revoked",
            lambda actor, token: revoke_token(actor=actor, token=token),
            warning="Whatever uses them loses access at once.",
        )
    ]


@admin.register(AuditRecord, site=site)
class AuditAdmin(ReadOnlyAdmin):
    for_auditors = True
    list_display = ["at", "actor", "action", "target", "project", "summary"]
    fields = ["at", "actor", "address", "action", "refused", "target", "project", "details", "token_id", "position"]
    list_filter = ["at", "refused", "project"]
    list_select_related = ["project"]
    search_fields = ["actor", "action", "target"]
    search_help_text = "By actor, action or target."

    @admin.display(description="Details")
    def summary(self, entry: AuditRecord) -> str:
        return in_words(entry.details)[:200]
