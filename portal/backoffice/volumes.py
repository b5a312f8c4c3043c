"""Storage, the volumes on it, and the data sets that operators publish."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site
from projects.actor import Actor
from projects.data_sets import publish_data_set, withdraw_data_set
from projects.models import DataSet, Storage, Volume
from projects.services.volumes import create_volume
from scheduler.volumes.services import delete_volume, set_folder_made, set_volume_quota
from scheduler.volumes.usage import in_words


@admin.register(Storage, site=site)
class StorageAdmin(SettingAdmin):
    fixed_fields = ("name",)  # Waiting jobs name it.
    fields = list_display = ("name", "path", "everywhere", "volume_quota_mib", "volumes_per_project")


@admin.register(Volume, site=site)
class VolumeAdmin(SettingAdmin):
    fixed_fields = ("name", "project", "storage", "encrypted")
    list_display = ["name", "project", "storage", "used", "quota_mib", "encrypted", "folder_made"]
    list_filter = ["storage", "encrypted", "project"]
    search_fields = ["name"]

    @admin.display(ordering="used_bytes")
    def used(self, volume: Volume) -> str | None:
        return None if volume.used_bytes is None else in_words(volume.used_bytes)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Volume]:
        return super().get_queryset(request).filter(deleted_at=None)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (*self.fixed_fields, "quota_mib", *(["folder_made"] if obj else []))

    def create(self, actor: Actor, item: Volume, changed: list[str]) -> Volume:
        choices: dict[str, Any] = {"quota_mib": item.quota_mib, "encrypted": item.encrypted}
        return create_volume(actor=actor, project=item.project, name=item.name, storage=item.storage.name, **choices)

    def change(self, actor: Actor, item: Volume, changed: list[str]) -> None:
        if "quota_mib" in changed:
            set_volume_quota(actor=actor, volume=item, quota_mib=item.quota_mib)
        if "folder_made" in changed:
            set_folder_made(actor=actor, volume=item, made=item.folder_made)

    def remove(self, actor: Actor, item: Volume) -> None:
        delete_volume(actor=actor, volume=item)


@admin.register(DataSet, site=site)
class DataSetAdmin(SettingAdmin):
    fixed_fields = ("name", "storage", "path")  # Waiting jobs were placed by them.
    fields = ("name", "description", "storage", "path", "everyone", "teams", "projects")
    list_display = ["name", "storage", "path", "everyone"]
    filter_horizontal = ["teams", "projects"]
    search_fields = ["name"]

    def create(self, actor: Actor, item: DataSet, changed: list[str]) -> DataSet:
        return publish_data_set(actor=actor, data_set=item)

    def change(self, actor: Actor, item: DataSet, changed: list[str]) -> None:
        publish_data_set(actor=actor, data_set=item)

    def remove(self, actor: Actor, item: DataSet) -> None:
        withdraw_data_set(actor=actor, data_set=item)
