"""Finds a job's image, pulls it only if the engine lacks it, and in time removes what it pulled."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound

from agents.errors import CannotStart
from agents.protocol import HUB, Ending, Launch, comes_from, repository_of
from agents.runtimes.docker.engine import ENGINE_ERRORS, explain
from agents.runtimes.docker.pull import Pull
from agents.runtimes.docker.shelf import Image, Pulled, Shelf, names_of, repositories_of
from agents.runtimes.inside import require_allowed, unavailable

log = logging.getLogger(__name__)

SPARED_FOR_S = 3_600  # whatever the disk's state, as a job may be about to start from it
_ANOTHERS = "This node has it, but from another project's login"


class Images:
    def __init__(self, api: docker.APIClient, state: Path) -> None:
        self._api = api
        self._shelf = Shelf(state)

    def ensure(
        self, launch: Launch, note: Callable[[str], None], tell: Callable[[str], None], pause: Callable[[float], None]
    ) -> dict[str, Any]:
        """Gives the engine's description of the image. `note` writes to the job's log, and `tell` to its events."""
        name = launch.image
        # The name becomes part of a URL of the engine.
        if not name or {"", ".", ".."} & set(name.split("/")):
            raise unavailable(name, "that is not an image's name")
        require_allowed(launch, [name])
        try:
            image = self._api.inspect_image(name)
        except NotFound:
            whose = ""
        except APIError as error:
            raise unavailable(name, explain(error)) from None
        else:
            if by_id := repository_of(name) not in repositories_of(image):  # The engine takes a name for an id too.
                require_allowed(launch, names_of(image))
            if self._shelf.lends(image, launch.project):
                self._shelf.note_use(image["Id"])
                return image
            if by_id and "/" not in name and "@" not in name:
                raise CannotStart(f"{name} is the id of another project's image.", Ending.IMAGE_UNAVAILABLE)
            whose = f". {_ANOTHERS}"
        note(f"Pulling the image {name}.")
        try:
            return self._pull(launch, tell, pause)
        except ENGINE_ERRORS as error:
            raise unavailable(name, explain(error) + whose) from None

    def prune(self, keep_s: float, needs_room: Callable[[], bool]) -> None:
        """Removes images, longest unused first. It leaves alone any that this agent did not pull."""
        shelf = self._shelf.longest_unused_first()
        in_use = self._in_use() if shelf else set()
        for image_id, pulled in shelf:
            unused_s = time.time() - pulled.used_at
            if image_id in in_use:
                self._shelf.note_use(image_id)
            elif unused_s > SPARED_FOR_S and (unused_s > keep_s or needs_room()) and self._remove(image_id, pulled):
                log.info("Removed the unused image %s.", ", ".join(pulled.names))

    def _pull(self, launch: Launch, tell: Callable[[str], None], pause: Callable[[float], None]) -> dict[str, Any]:
        if "@" in launch.image and self._shelf.has_private():
            # The engine answers a pull by digest from what it has, and asks no registry. This does ask.
            login = launch.registry_login
            self._api.inspect_distribution(launch.image, auth_config=login.model_dump() if login else None)
        operators = self._shelf.expect(launch, self._api.images())
        Pull(self._api, launch.image, launch.registry_login).follow(tell, pause)
        image = self._api.inspect_image(launch.image)
        # An image that was here under another name is the operator's: for every project, and never removed.
        if image["Id"] in operators:
            return image
        if repository_of(launch.image) not in repositories_of(image):
            raise unavailable(launch.image, "the engine gave another image for that name")
        if not self._proves_access(launch, image):
            pulled = self._shelf.get(image["Id"]) or Pulled(names=set(names_of(image)))
            self._api.remove_image(launch.image)
            if image["Id"] in self._in_use() or not self._remove(image["Id"], pulled):
                advice = "and cannot check this copy while a job uses that. An operator can list this registry"
                raise unavailable(launch.image, f"{_ANOTHERS}, {advice}")
            return self._pull(launch, tell, pause)
        self._shelf.add(image["Id"], launch)
        return image

    def _proves_access(self, launch: Launch, image: Image) -> bool:
        """The engine fetches nothing of an image that it has, so a project's own registry need only name its id."""
        repository, pulled = repository_of(launch.image), self._shelf.get(image["Id"])
        sources = self._shelf.private_sources(image) - (set() if pulled else {repository})
        same_registry = all(comes_from(launch.image, [source.partition("/")[0]]) for source in sources)
        known = pulled is not None and launch.project in (pulled.projects or ())
        return same_registry or known or comes_from(launch.image, [HUB, *launch.registries])

    def _in_use(self) -> set[str]:
        return {container["ImageID"] for container in self._api.containers(all=True)}

    def _remove(self, image_id: str, pulled: Pulled) -> bool:
        """Returns whether it is gone. A name that somebody else has given it keeps it."""
        try:
            for name in list(pulled.names):
                with suppress(NotFound):
                    if self._api.inspect_image(name)["Id"] == image_id:
                        self._api.remove_image(name)
            with suppress(NotFound):
                if self._api.inspect_image(image_id).get("RepoTags"):
                    return False
                self._api.remove_image(image_id)
        except APIError:
            return False
        self._shelf.remove(image_id)
        return True
