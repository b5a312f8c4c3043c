"""Measures what projects keep on this host's storage, when the server says that it is this host's turn."""

import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from agents.errors import CannotStart
from agents.files.owner import Owner
from agents.protocol import FolderSize, SurveyReport
from agents.server import Server, ServerError

log = logging.getLogger(__name__)

FIRST_AFTER_S = 30
EVERY_S = 300


class Surveyor:
    """It has a thread of its own, since a large or hanging mount may take any time."""

    def __init__(self, server: Server, owner: Owner, local_checkpoints: Path) -> None:
        self._server = server
        self._owner = owner
        self._local_checkpoints = local_checkpoints

    def start(self) -> None:
        threading.Thread(target=self._work, name="surveys", daemon=True).start()

    def survey(self) -> None:
        for order in self._server.surveys().orders:
            root = Path(order.root) if order.root else self._local_checkpoints
            try:
                # Storage that is not mounted looks empty, and must not be reported so.
                if order.root is None or (root / "volumes").is_dir() or (root / "checkpoints").is_dir():
                    self._server.send_sizes(SurveyReport(ticket=order.ticket, folders=list(self._sizes(root))))
            except OSError as error:
                log.warning("Cannot measure %s: %s", root, error)

    def _sizes(self, root: Path) -> Iterator[FolderSize]:
        for folder in _folders_in(root / "checkpoints"):
            yield FolderSize(project=folder.name, size=self._size_of(folder))
        for project in _folders_in(root / "volumes"):
            for folder in _folders_in(project):
                yield FolderSize(project=project.name, volume=folder.name, size=self._size_of(folder))

    def _size_of(self, folder: Path) -> int | None:
        try:
            return self._owner.size_of(folder)
        except (CannotStart, ValueError) as error:
            log.warning("Cannot measure %s: %s", folder, error)
            return None

    def _work(self) -> None:
        time.sleep(FIRST_AFTER_S)
        while True:
            try:
                self.survey()
            except ServerError as error:
                log.debug("No survey of the storage: %s", error)  # Syncs tell of a server that is away.
            except Exception:
                log.exception("Cannot measure the storage.")
            time.sleep(EVERY_S)


def _folders_in(parent: Path) -> list[Path]:
    """Those whose names could be a project's or a volume's."""
    found = sorted(parent.iterdir()) if parent.is_dir() else []
    return [path for path in found if len(path.name) <= 40 and path.name.isascii() and path.is_dir()]
