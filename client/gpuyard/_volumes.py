"""The part of `Client` that keeps volumes and data sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import Volume, _Record, load

if TYPE_CHECKING:
    from gpuyard._volume_files import Files


@dataclass(frozen=True, repr=False, eq=False)
class DataSet(_Record):
    name: str
    description: str
    storage: str
    path: str
    everyone: bool
    teams: list[str]
    projects: list[str]
    created_at: datetime


class Volumes(Part):
    def volumes(self, *, project: str | None = None) -> list[Volume]:
        return [load(Volume, volume) for volume in self._list(f"{self._project_route(project)}/volumes")]

    def volume(self, name: str, *, project: str | None = None) -> Volume:
        return load(Volume, self._api.get(self._volume_route(name, project)))

    def create_volume(
        self,
        name: str,
        *,
        storage: str | None = None,
        project: str | None = None,
        quota: str | None = None,
        encrypted: bool = False,
    ) -> Volume:
        given = {"storage": storage, "quota": quota, "encrypted": encrypted}
        volume = {"name": name} | {key: value for key, value in given.items() if value}
        return load(Volume, self._api.send("POST", f"{self._project_route(project)}/volumes", volume))

    def set_volume_quota(self, name: str, quota: str | None, *, project: str | None = None) -> Volume:
        """Such as "500GB", or None for no quota."""
        return load(Volume, self._api.send("PATCH", self._volume_route(name, project), {"quota": quota}))

    def delete_volume(self, name: str, *, project: str | None = None) -> None:
        """With all its files."""
        self._api.send("DELETE", self._volume_route(name, project))

    def volume_files(self, name: str, *, project: str | None = None) -> "Files":
        from gpuyard._volume_files import Files

        return Files(self._api, self._volume_route(name, project))

    def data_sets(self) -> list[DataSet]:
        return [load(DataSet, data_set) for data_set in self._list("/datasets")]

    def data_set_files(self, name: str) -> "Files":
        from gpuyard._volume_files import Files

        return Files(self._api, f"/datasets/{segment(name)}")

    def publish_data_set(
        self,
        name: str,
        *,
        description: str = "",
        storage: str | None = None,
        path: str = "",
        everyone: bool = False,
        teams: Sequence[str] = (),
        projects: Sequence[str] = (),
    ) -> DataSet:
        """`path` is a folder below the storage. With none, operators fill it through `data_set_files`."""
        audience = {"everyone": everyone, "teams": list(teams), "projects": list(projects)}
        body = {"name": name, "description": description, "path": path, **audience}
        return load(DataSet, self._api.send("POST", "/datasets", body | ({"storage": storage} if storage else {})))

    def change_data_set(self, name: str, **changes: Any) -> DataSet:
        """Any of `description`, `everyone`, `teams` and `projects`."""
        return load(DataSet, self._api.send("PATCH", f"/datasets/{segment(name)}", changes))

    def withdraw_data_set(self, name: str) -> None:
        """Its files stay on the storage."""
        self._api.send("DELETE", f"/datasets/{segment(name)}")

    def _volume_route(self, name: str, project: str | None) -> str:
        return f"{self._project_route(project)}/volumes/{segment(name)}"
