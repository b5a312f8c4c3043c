"""How the pool is divided: queues, quotas, weights, the policy, and windows of time."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from portal.backoffice.base import ReadOnlyAdmin, SettingAdmin, service_action
from portal.backoffice.site import site
from portal.web import formats
from portal.web.tags import minute
from projects.actor import Actor
from scheduler.control.reservations import cancel_window
from scheduler.jobs.models import Queue
from scheduler.sharing.models import Maintenance, PoolPolicy, Quota, Reservation, Share, Window, not_over
from scheduler.sharing.queries import pool_policy
from scheduler.sharing.services import save_queue, set_weight


class QueueForm(forms.ModelForm):
    def _get_validation_exclusions(self) -> set[str]:
        # The service takes the mark off the queue that had it.
        return super()._get_validation_exclusions() | {"is_default"}  # type: ignore[misc]


@admin.register(Queue, site=site)
class QueueAdmin(SettingAdmin):
    form = QueueForm
    list_display = ["name", "priority", "time_limit", "longest", "is_default", "preemptible", "open_to"]
    filter_horizontal = ["teams", "projects"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Queue]:
        return super().get_queryset(request).prefetch_related("teams", "projects")

    def create(self, actor: Actor, item: Queue, changed: list[str]) -> Queue:
        return save_queue(actor=actor, queue=item, **{name: getattr(item, name) for name in changed})

    def change(self, actor: Actor, item: Queue, changed: list[str]) -> None:
        self.create(actor, item, changed)

    @admin.display(description="Default time limit", ordering="default_time_limit_s")
    def time_limit(self, queue: Queue) -> str:
        return formats.duration(queue.default_time_limit_s)

    @admin.display(ordering="max_time_limit_s")
    def longest(self, queue: Queue) -> str | None:
        return formats.duration(queue.max_time_limit_s) if queue.max_time_limit_s else None

    def open_to(self, queue: Queue) -> str:
        return formats.some([*(f"team {team}" for team in queue.teams.all()), *queue.projects.all()]) or "Everyone"


@admin.register(Quota, site=site)
class QuotaAdmin(SettingAdmin):
    fixed_fields = ("team", "project", "resource")
    fields = [*fixed_fields, "gpu_model", "mig_profile", "guarantee", "ceiling", "starts_at", "ends_at"]
    list_display = ["__str__", "guaranteed", "at_most", "starts", "ends"]
    autocomplete_fields = list_select_related = ("team", "project")
    list_filter = ["resource", "team", "project"]
    search_fields = ["team__slug", "project__slug", "gpu_model"]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name in ("starts_at", "ends_at"):
            kwargs["label"] = f"{db_field.verbose_name.capitalize()} ({timezone.get_current_timezone_name()})"
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    @admin.display(description="Guarantee", ordering="guarantee")
    def guaranteed(self, quota: Quota) -> str:
        return formats.quantity(quota.guarantee)

    @admin.display(description="Ceiling", ordering="ceiling")
    def at_most(self, quota: Quota) -> str | None:
        return None if quota.ceiling is None else formats.quantity(quota.ceiling)

    @admin.display(ordering="starts_at")
    def starts(self, quota: Quota) -> str | None:
        return minute(quota.starts_at) if quota.starts_at else None

    @admin.display(ordering="ends_at")
    def ends(self, quota: Quota) -> str | None:
        return minute(quota.ends_at) if quota.ends_at else None


@admin.register(Share, site=site)
class ShareAdmin(SettingAdmin):
    fixed_fields = autocomplete_fields = list_select_related = ("team", "project", "user")
    list_display = ["__str__", "weight"]
    search_fields = ["team__slug", "project__slug", "user__username"]

    def create(self, actor: Actor, item: Any, changed: list[str]) -> Share:
        username = item.user.username if item.user else ""
        return set_weight(actor=actor, owner=item.team or item.project, username=username, weight=item.weight)

    def change(self, actor: Actor, item: Any, changed: list[str]) -> None:
        self.create(actor, item, changed)


@admin.register(PoolPolicy, site=site)
class PolicyAdmin(SettingAdmin):
    """There is one policy, so its list is its form. Until it is first saved, that shows the defaults."""

    deletable = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> PoolPolicy:
        return pool_policy()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.change_view(request, "1")


class OpenFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("open", "Upcoming or active"), ("over", "Ended or cancelled")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        still_open = not_over(timezone.now())
        return queryset.filter(still_open if self.value() == "open" else ~still_open) if self.value() else queryset


class WindowAdmin(ReadOnlyAdmin):
    """A window is booked on the portal's form, and never edited."""

    booking_page: str
    search_fields = ["note", "created_by"]
    actions = [
        service_action(
            "cancel",
            "Cancelled",
            lambda actor, window: cancel_window(actor=actor, window=window),
            warning="Other jobs may then take their nodes.",
        )
    ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return True

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        return redirect(self.booking_page)

    @admin.display(ordering="starts_at")
    def period(self, window: Window) -> str:
        return formats.period(timezone.localtime(window.starts_at), timezone.localtime(window.ends_at))


@admin.register(Reservation, site=site)
class ReservationAdmin(WindowAdmin):
    booking_page = "book"
    list_display = ("id", "project", "booked", "period", "state", "note", "trouble")
    fields = [*list_display, "on_nodes", "simulated", "created_by"]
    list_filter = [OpenFilter, "project"]

    def booked(self, reservation: Reservation) -> str:
        return formats.in_words(reservation.resources)

    def on_nodes(self, reservation: Reservation) -> str:
        return ", ".join(placement["node"] for placement in reservation.placements)


@admin.register(Maintenance, site=site)
class MaintenanceAdmin(WindowAdmin):
    booking_page = "plan-maintenance"
    list_display = ["id", "on_nodes", "period", "state", "note", "created_by"]
    fields = ["nodes", "period", "state", "note", "created_by"]
    list_filter = [OpenFilter]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Maintenance]:
        return super().get_queryset(request).prefetch_related("nodes")

    def on_nodes(self, window: Maintenance) -> str:
        return formats.some(window.nodes.all())
