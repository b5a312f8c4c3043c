"""Fills a pod's folders before its job starts, and empties them afterwards, through its helper container."""

import shlex
import tarfile
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import IO

from agents.errors import CannotStart
from agents.files.outputs import send_outputs
from agents.files.upload import fetch_upload
from agents.files.workspace import remove_tree
from agents.protocol import Launch
from agents.runtimes.driver import AUTHORITY_FILE
from agents.runtimes.inside import HOME, WORK
from agents.runtimes.kubernetes.leavings import MANIFEST, PATIENCE_S, LineBroke, PodLeavings, emptying, listing
from agents.runtimes.kubernetes.storage import ClusterStorage
from agents.runtimes.kubernetes.streams import CommandFailed, PodLine
from agents.server import Server

UNPACKED_AT_ONCE = 4  # All tasks of an array start together, and the whole cluster's share the agent's disk.
_unpacking = threading.Semaphore(UNPACKED_AT_ONCE)


class PodFiles:
    """Both steps may be taken again, by any agent. They give sentences for the job's log, and raise StreamError."""

    def __init__(
        self, line: PodLine, helper: str, member_id: int, launch: Launch, server: Server, stores: ClusterStorage
    ) -> None:
        self._line = line
        self._helper = helper
        self._id = member_id
        self._launch = launch
        self._server = server
        self._stores = stores

    def fill(self, pause: Callable[[float], None]) -> list[str]:
        """Also raises CannotStart. `pause` sleeps, and raises if the member is to stop."""
        launch = self._launch
        self._stores.verify(self._line, self._helper, launch)
        steps = ["true"]  # A pod in which no command runs is turned away now, and not once it may have begun.
        if launch.authority:
            steps.append(f"printf %s {shlex.quote(launch.authority)} >{HOME}/{AUTHORITY_FILE}")
        if launch.has_upload:
            steps += [emptying(WORK), "tar -xzf -", f"{listing(WORK)} >{MANIFEST}"]
        with self._upload(pause) if launch.has_upload else nullcontext() as archive:
            try:
                self._line.run(self._helper, ["sh", "-c", " && ".join(steps)], archive, PATIENCE_S)
            except CommandFailed as error:
                raise CannotStart(f"The job's folders could not be filled in its pod: {error}.") from None
        return self._stores.carrier.bring_in(self._line, self._helper, launch)

    def collect(self, abandoned: threading.Event) -> list[str]:
        """The job must have ended."""
        notes = self._stores.carrier.take_out(self._line, self._helper, self._launch, abandoned)
        with closing(PodLeavings(self._line, self._helper, self._launch.max_output_files)) as leavings:
            try:
                return notes + send_outputs(self._server, self._id, self._launch, leavings, abandoned)
            except LineBroke as broke:
                raise broke.args[0] from None
            except (ValueError, OverflowError) as error:
                return [*notes, f"The outputs could not be collected: {str(error)[:200]}."]

    def _upload(self, pause: Callable[[float], None]) -> IO[bytes]:
        while not _unpacking.acquire(timeout=1):
            pause(0)
        try:
            return self._repacked(pause)
        finally:
            _unpacking.release()

    def _repacked(self, pause: Callable[[float], None]) -> IO[bytes]:
        """It is unpacked here first, so that the same is dropped and refused as on a host."""
        place = Path(tempfile.mkdtemp(dir=self._stores.scratch))
        archive = tempfile.TemporaryFile(dir=self._stores.scratch)  # noqa: SIM115 (the caller closes it)
        try:
            (folder := place / "work").mkdir()
            fetch_upload(self._server, self._id, folder, pause)
            repack(folder, archive)
        except (OSError, RecursionError) as error:
            archive.close()
            raise CannotStart(f"The cluster's agent could not pass on the uploaded folder: {error}.") from None
        except BaseException:
            archive.close()
            raise
        finally:
            remove_tree(place)
        archive.seek(0)
        return archive


def repack(folder: Path, into: IO[bytes]) -> None:
    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode = 0o755 if entry.isdir() else entry.mode
        entry.mtime = min(max(0, int(entry.mtime)), 2**32)
        return entry

    with tarfile.open(fileobj=into, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        tar.add(folder, ".", filter=plain)
