"""The part of `Client` that saves jobs as templates, and runs them or past jobs again."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpuyard._config import StrPath, decode
from gpuyard._errors import ApiError, NotFoundError
from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import Job, _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class Template(_Record):
    id: int
    name: str
    project: str
    owner: str
    shared: bool
    job: Mapping[str, Any]
    upload: Mapping[str, Any] | None
    updated_at: datetime


class Templates(Part):
    def run_again(self, job_id: int) -> Job:
        """Submit the same job, in the folder that was uploaded for it."""
        return load(Job, self._api.send("POST", f"/jobs/{segment(job_id)}/again"))

    def templates(self, *, project: str | None = None) -> list[Template]:
        """The caller's own, and those shared with their projects, by name."""
        found = (load(Template, each) for each in self._api.pages("/templates", {"project": project}))
        return sorted(found, key=lambda template: (template.name.casefold(), template.id))

    def template(self, name_or_id: str | int, *, project: str | None = None) -> Template:
        if isinstance(name_or_id, int):
            return load(Template, self._api.get(f"/templates/{segment(name_or_id)}"))
        known = self.templates(project=project)
        named = [it for it in known if it.name == name_or_id] or [it for it in known if str(it.id) == name_or_id]
        if not named:
            raise NotFoundError(f"You have no template {name_or_id!r}. `gpuyard templates` lists them.")
        if len(named) > 1:
            choices = ", ".join(f"{it.id} ({it.owner}'s, in {it.project})" for it in named)
            raise ApiError(f"Several templates are named {name_or_id!r}. Give one's id: {choices}.")
        return named[0]

    def save_template(
        self,
        name: str,
        job: Mapping[str, Any] | StrPath | bytes | int,
        *,
        folder: StrPath | None = None,
        project: str | None = None,
        shared: bool = False,
    ) -> Template:
        """`job` is as for `submit`, or the id of a past job, whose project and folder are then the template's."""
        from gpuyard._submit import check_and_upload, read_job_file

        if isinstance(job, int):
            if folder is not None or project is not None:
                raise ApiError("A template of a past job has that job's project and folder. Name neither.")
            body: dict[str, Any] = {"from_job": job}
        else:
            content = job if isinstance(job, Mapping | bytes) else read_job_file(job)
            body = check_and_upload(self._api, self._config, content, folder=folder, project=project)
            body["job"] = decode(content) if isinstance(content, bytes) else content
        return load(Template, self._api.send("POST", "/templates", body | {"name": name, "shared": shared}))

    def change_template(self, template_id: int, **changes: Any) -> Template:
        """Any of `name`, `shared` and `job`."""
        return load(Template, self._api.send("PATCH", f"/templates/{segment(template_id)}", changes))

    def delete_template(self, template_id: int) -> None:
        self._api.send("DELETE", f"/templates/{segment(template_id)}")

    def run_template(self, template_id: int) -> Job:
        return load(Job, self._api.send("POST", f"/templates/{segment(template_id)}/run"))
