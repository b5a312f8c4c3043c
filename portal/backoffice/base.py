"""What the admin's pages share. Each of them writes through a service, and so leaves an audit record."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import Model, QuerySet
from django.forms import Form, ModelForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.template.response import TemplateResponse

from portal.backoffice.counting import EstimatingPaginator
from portal.identity.tokens import session_actor
from portal.web.pages import show_refusal
from projects.actor import Actor
from projects.audit import record
from projects.errors import Refusal
from projects.services.records import delete_setting, save_setting

_NEVER_SHOWN = ("password", "digest", "ciphertext")
_LISTED_IN_A_QUESTION = 20


class BaseAdmin(admin.ModelAdmin):
    list_per_page = 50
    show_full_result_count = False
    paginator = EstimatingPaginator
    for_finance = False  # Finance may do here what an operator may.
    for_auditors = False  # Auditors may look.

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may_write(request) or (self.for_auditors and getattr(request.user, "audits", False))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self._may_write(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may_write(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may_write(request)

    def get_actions(self, request: HttpRequest) -> Any:
        return super().get_actions(request) if self._may_write(request) else {}

    def _may_write(self, request: HttpRequest) -> bool:
        return bool(getattr(request.user, "keeps_books" if self.for_finance else "is_superuser", False))

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # A filter in the address would give a hash away, a letter at a time.
        return not any(word in lookup for word in _NEVER_SHOWN) and super().lookup_allowed(lookup, value, request)


class ReadOnlyAdmin(BaseAdmin):
    """For records that only GPUyard writes. `service_action` adds what an operator can do with them."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class SettingAdmin(BaseAdmin):
    """For a plain setting, this is all it takes: the model's own checks apply, and every write is audited.

    A model with a service of its own overrides `create`, `change` or `remove` to call it.
    """

    fixed_fields: tuple[str, ...] = ()  # Given when the record is added, and read-only afterwards.
    deletable = True

    def create(self, actor: Actor, item: Any, changed: list[str]) -> Model:
        save_setting(actor=actor, item=item, changed=changed)
        return item

    def change(self, actor: Actor, item: Any, changed: list[str]) -> None:
        save_setting(actor=actor, item=item, changed=changed)

    def remove(self, actor: Actor, item: Any) -> None:
        delete_setting(actor=actor, item=item)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (*self.readonly_fields, *(self.fixed_fields if obj else ()))

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.deletable and super().has_delete_permission(request, obj)

    def save_model(self, request: HttpRequest, obj: Any, form: ModelForm, change: bool) -> None:
        columns = {field.name for field in self.opts.concrete_fields}
        changed = [name for name in (form.changed_data if change else form.fields) if name in columns]
        if not change:
            obj.pk = self.create(session_actor(request), obj, changed).pk
        elif changed:
            self.change(session_actor(request), obj, changed)

    def save_related(self, request: HttpRequest, form: ModelForm, formsets: Any, change: bool) -> None:
        """Many-to-many fields are saved and audited here. Inlines are not saved, as no service would see them."""
        form.save_m2m()
        names = [field.name for field in self.opts.many_to_many if field.name in form.changed_data]
        if values := {name: [str(each) for each in form.cleaned_data[name]] for name in names}:
            project = getattr(form.instance, "project", None)
            action = f"{self.opts.model_name}.changed"
            record(session_actor(request), action, target=form.instance, project=project, values=values)

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        return super().construct_change_message(request, form, [], add)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.remove(session_actor(request), obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        for item in queryset:
            self.delete_model(request, item)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Refusal as refusal:
            # The write is rolled back. A second pass draws the form as it was typed, with the refusal on it.
            request.refusal = refusal  # type: ignore[attr-defined]
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change=change, **kwargs)
        if not hasattr(request, "refusal"):
            return form
        refusal: Refusal = request.refusal

        class RefusedForm(form):
            def full_clean(self) -> None:
                super().full_clean()
                show_refusal(self, refusal)

        return RefusedForm

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().delete_view(request, *args, **kwargs)
        except Refusal as refusal:
            messages.error(request, str(refusal))
            return redirect(request.path)


def service_action(
    name: str, done: str, call: Callable[..., object], warning: str = "", form: type[Form] = Form
) -> Any:
    """A list's action, which calls a service for each chosen row.

    With a `warning`, it asks first, and the call also gets the answers to `form`.
    """

    def act(page: admin.ModelAdmin, request: HttpRequest, chosen: QuerySet[Any]) -> HttpResponse | None:
        answers = form(request.POST if "confirmed" in request.POST or not warning else None)
        if not answers.is_valid():
            return _ask_first(page, request, chosen, name, warning, answers)
        count = 0
        for item in chosen:
            try:
                call(session_actor(request), item, **answers.cleaned_data)
                count += 1
            except Refusal as refusal:
                messages.error(request, str(refusal))
        if count:
            messages.success(request, f"{done} {count} {page.opts.verbose_name}{pluralize(count)}.")
        return None

    act.__name__ = name
    return admin.action(description=f"{name.capitalize()} selected %(verbose_name_plural)s")(act)


def _ask_first(
    page: admin.ModelAdmin, request: HttpRequest, chosen: QuerySet[Any], name: str, warning: str, form: Form
) -> HttpResponse:
    count = chosen.count()
    context = {
        "title": f"{name.capitalize()} {count} {page.opts.verbose_name}{pluralize(count)}?",
        "opts": page.opts,
        "action": name,
        "warning": warning,
        "form": form,
        "listed": chosen[:_LISTED_IN_A_QUESTION],
        "unlisted": max(0, count - _LISTED_IN_A_QUESTION),
        "ticked": request.POST.getlist(ACTION_CHECKBOX_NAME),
        "across": request.POST.get("select_across", "0"),
    }
    return TemplateResponse(request, "admin/confirm_action.html", page.admin_site.each_context(request) | context)
