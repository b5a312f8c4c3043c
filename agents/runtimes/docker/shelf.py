"""The images that this agent has pulled, and who may run them. Any other image is the operator's, and for all."""

import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agents.protocol import Launch, repository_of
from agents.state import Kept, write_private

_NOTE_USE_EVERY_S = 600

Image = Mapping[str, Any]  # as the engine lists or describes it


class Pulled(BaseModel):
    names: set[str] = set()
    used_at: float = 0
    projects: set[str] | None = None  # those that have shown that they may pull it; None is all


class _Contents(BaseModel):
    images: dict[str, Pulled] = {}  # by id
    # An image is in the engine before it is on the shelf, and stays off it if its pull is cancelled or the agent dies.
    # So a pull with a project's login first notes its repository, and the ids of the images that it cannot be.
    private_repositories: set[str] = set()
    operators: set[str] = set()


class Shelf:
    def __init__(self, state: Path) -> None:
        self._path = state / "images.json"
        self._kept = Kept(self._path, _Contents)
        self._contents = self._kept.value
        self._lock = threading.RLock()

    def get(self, image_id: str) -> Pulled | None:
        return self._contents.images.get(image_id)

    def longest_unused_first(self) -> list[tuple[str, Pulled]]:
        with self._lock:
            return sorted(self._contents.images.items(), key=lambda item: item[1].used_at)

    def has_private(self) -> bool:
        with self._lock:
            contents = self._contents
            return bool(contents.private_repositories) or any(it.projects for it in contents.images.values())

    def is_operators(self, image: Image) -> bool:
        with self._lock:
            contents, repositories = self._contents, repositories_of(image)
            if image["Id"] in contents.images:
                return False
            if image["Id"] in contents.operators or not contents.private_repositories:
                return True
            # The engine stores an image a moment before it names it.
            return bool(repositories) and repositories.isdisjoint(contents.private_repositories)

    def lends(self, image: Image, project: str) -> bool:
        """Whether the project may have the image without asking its registry."""
        with self._lock:
            if pulled := self.get(image["Id"]):
                return pulled.projects is None or project in pulled.projects
            return self.is_operators(image)

    def note_use(self, image_id: str) -> None:
        with self._lock:
            if (pulled := self.get(image_id)) and time.time() - pulled.used_at > _NOTE_USE_EVERY_S:
                pulled.used_at = time.time()
                self._kept.save()

    def expect(self, launch: Launch, held: Iterable[Image]) -> set[str]:
        """Call it before a pull. It gives the ids of the operator's images, or raises OSError."""
        with self._lock:
            self._contents.operators = operators = {image["Id"] for image in held if self.is_operators(image)}
            if launch.registry_login:
                self._contents.private_repositories.add(repository_of(launch.image))
                write_private(self._path, self._contents.model_dump_json(), flush=True)
            return operators

    def add(self, image_id: str, launch: Launch) -> None:
        with self._lock:
            pulled = self._contents.images.setdefault(image_id, Pulled(projects=set()))
            pulled.names.add(launch.image)
            pulled.used_at = time.time()
            if launch.registry_login is None:
                pulled.projects = None
            elif pulled.projects is not None:
                pulled.projects.add(launch.project)
            self._kept.save()

    def remove(self, image_id: str) -> None:
        with self._lock:
            self._contents.images.pop(image_id, None)
            self._kept.save()

    def private_sources(self, image: Image) -> set[str]:
        """The repositories from which projects' logins have brought it. None, if it is for all."""
        with self._lock:
            if pulled := self.get(image["Id"]):
                return set() if pulled.projects is None else set(map(repository_of, pulled.names))
            return set() if self.is_operators(image) else repositories_of(image) & self._contents.private_repositories


def names_of(image: Image) -> list[str]:
    names = [*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ())]
    return [name for name in names if not name.startswith("<none>")]


def repositories_of(image: Image) -> set[str]:
    return set(map(repository_of, names_of(image)))
