"""What every part of `Client` shares."""

from collections.abc import Iterator
from typing import Any

from gpuyard._config import Config
from gpuyard._errors import ConfigError
from gpuyard._http import Api, segment
from gpuyard._records import User, load

MAX_PAGE_SIZE = 1000


class Part:
    _api: Api
    _config: Config

    def me(self) -> User:
        reply = self._api.get("/me")
        if not {"username", "projects"} <= reply.keys():
            raise self._api.not_gpuyard()
        return load(User, reply)

    def _list(self, route: str) -> Iterator[Any]:
        return self._api.pages(route, {"limit": MAX_PAGE_SIZE})

    def _project_route(self, project: str | None) -> str:
        slug = project or self._config.project
        if not slug:
            mine = self.me().projects
            if len(mine) != 1:
                choice = f"Yours are: {', '.join(mine)}." if mine else "You are in none yet; ask a project's manager."
                raise ConfigError(f"Name a project with --project. {choice}", code="no_project")
            slug = mine[0]
        return f"/projects/{segment(slug)}"


def without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
