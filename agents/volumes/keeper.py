"""Answers the server's requests about the volumes and data sets that this host reaches."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from pydantic import ValidationError

from agents.errors import CannotStart
from agents.files.hard_limits import set_limit
from agents.files.storage import make_parents, missing_folder, stored_folder, volume_folder
from agents.files.workspace import remove_tree
from agents.protocol import FileRequest, Mount, VolumeFeature
from agents.volumes.clerk import PULSE_S, Line
from agents.volumes.clerks import Site, clerks_for
from agents.volumes.vaults import Vaults

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, driver: Site, vaults: Vaults | None, storage_paths: list[str] | None = None) -> None:
        self.storage_paths = storage_paths  # as in `Inventory`
        self._owner = driver.owner
        self._run_clerk = clerks_for(driver)
        self._vaults = vaults
        self.features = [VolumeFeature.FILES]
        if driver.name != "process":
            self.features.append(VolumeFeature.READ_ONLY)
        if vaults and (obstacle := vaults.obstacle()):
            log.info("This host takes no job with an encrypted volume, as %s.", obstacle)
        elif vaults:
            self.features.append(VolumeFeature.ENCRYPTION)

    def connect(self) -> socket.socket:
        """A connection for one request. It has a thread of its own, since storage may hang."""
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=[ours], name="files", daemon=True).start()
        return theirs

    def _serve(self, connection: socket.socket) -> None:
        line = Line(connection)
        with connection, suppress(ConnectionError):
            try:
                self._answer(FileRequest.model_validate_json(line.receive()), line, connection)
            except ValidationError:  # Its text would quote the key.
                line.reply(code="unavailable", error="The agent does not understand the request. Upgrade it.")
            except ConnectionError:
                raise
            except Exception as error:
                if not isinstance(error, CannotStart | OSError):
                    log.exception("A request for files failed.")
                line.reply(code="unavailable", error=str(error)[:2_000])

    def _answer(self, request: FileRequest, line: Line, connection: socket.socket) -> None:
        mount, action = request.mount, request.action
        if action == "erase":
            _patiently(line, lambda: self._erase(mount))
            line.reply(done=True)
            return
        stored = stored_folder(mount)
        if mount.create and action not in ("write", "make_folder") and not stored.exists():
            if request.path:
                line.reply(code="not_found", error=f"{mount.name} has no files yet.")
            else:
                line.reply(done=True)
        elif action == "measure":
            if not stored.is_dir():
                raise missing_folder(mount)
            set_limit(stored, mount.quota_bytes)  # Every change of a quota is followed by a measurement.
            line.reply(done=True, size=_patiently(line, lambda: self._owner.size_of(stored)))
        else:
            with self._folder(request) as folder:
                self._run_clerk(folder, request.model_dump(exclude={"mount", "key"}), connection)

    @contextmanager
    def _folder(self, request: FileRequest) -> Iterator[Path]:
        mount, uid = request.mount, request.uid
        if mount.vault:
            if self._vaults is None:
                raise CannotStart("A Kubernetes cluster cannot open an encrypted volume.")
            with self._vaults.opened(mount, uid, lambda: request.key) as clear:
                yield clear
        elif request.public:
            yield self._public_folder(mount, uid)
        else:
            yield volume_folder(mount, self._owner, uid, uid)

    def _public_folder(self, mount: Mount, uid: int) -> Path:
        folder = stored_folder(mount)
        if mount.create:
            make_parents(folder)
            folder.mkdir(exist_ok=True)
            if folder.stat().st_uid == os.geteuid() and not os.listdir(folder):
                folder.chmod(0o755)
                self._owner.hand_over([folder], uid, uid)
        if not folder.is_dir():
            raise CannotStart(f"The folder of the data set {mount.name} is missing on this node: {folder}.")
        return folder

    def _erase(self, mount: Mount) -> None:
        """What an operator has linked or mounted there may be others' too, and is not the project's to erase."""
        above, _, name = mount.path.rpartition("/")
        if (link := stored_folder(mount.model_copy(update={"path": above})) / name).is_symlink():
            link.unlink()
            return
        stored = stored_folder(mount)
        if not stored.exists():
            # Storage that is not mounted looks empty, and the files would come back with it.
            if not mount.create and not stored.parent.is_dir():
                raise missing_folder(mount)
            return
        for other in psutil.disk_partitions(all=True):
            if Path(other.mountpoint).is_relative_to(stored):
                raise CannotStart(f"Something is mounted at {other.mountpoint}. Ask an operator to unmount it.")
        set_limit(stored, None)
        self._owner.take_back(stored)
        remove_tree(stored)
        if stored.exists():
            raise CannotStart(f"Not all of {stored} could be removed.")


def _patiently(line: Line, work: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1, "files") as thread:
        result = thread.submit(work)
        while wait([result], PULSE_S).not_done:
            line.reply()
        return result.result()
