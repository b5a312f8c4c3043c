"""Carries a small checkpoint from one attempt's pod to the next, where no shared storage reaches the cluster.

It waits in the agent's state folder as an archive that the agent never opens.
"""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from agents.errors import CannotStart
from agents.protocol import Launch
from agents.runtimes.inside import CHECKPOINT
from agents.runtimes.kubernetes.leavings import PATIENCE_S, emptying, opening
from agents.runtimes.kubernetes.streams import CommandFailed, PodLine, StreamError

MAX_BYTES = 2**30
MAX_TOTAL_BYTES = 8 * 2**30
RESERVE_BYTES = 2**30  # of the agent's disk
_PACK = f'{opening(CHECKPOINT)} && cd {CHECKPOINT} || exit; [ "$(ls -A)" ] || exit 0; exec tar -cf - .'
_UNPACK = f"{emptying(CHECKPOINT)} && exec tar -xf -"
_ADVICE = "Ask an operator to give the cluster a shared storage."


class _NotKept(Exception):
    pass


class Carrier:
    """Both steps do nothing for a launch with a shared storage. They give sentences for the job's log."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for draft in folder.rglob("*.draft"):
            draft.unlink()

    def bring_in(self, line: PodLine, helper: str, launch: Launch) -> list[str]:
        if launch.checkpoint.root is not None or launch.attempt == 1:
            return []
        try:
            with self._archive(launch).open("rb") as archive:
                line.run(helper, ["sh", "-c", _UNPACK], archive, PATIENCE_S)
        except FileNotFoundError:
            return ["This cluster has no shared storage, and its agent holds no checkpoint of an earlier attempt."]
        except CommandFailed as error:
            raise CannotStart(f"The checkpoint could not be put into the pod: {error}.") from None
        return []

    def take_out(self, line: PodLine, helper: str, launch: Launch, abandoned: threading.Event) -> list[str]:
        if launch.checkpoint.root is not None or abandoned.is_set():
            return []
        archive = self._archive(launch)
        draft = archive.with_suffix(f".{launch.attempt}.draft")
        try:
            if self._fetch(line, helper, draft):
                draft.replace(archive)
                self._make_room()
            else:
                archive.unlink(missing_ok=True)
        except StreamError:
            raise
        except (_NotKept, CommandFailed, OSError) as error:
            return [f"The checkpoint was not kept: {getattr(error, 'strerror', None) or error}. {_ADVICE}"]
        finally:
            with suppress(OSError):
                draft.unlink()
        return []

    def _fetch(self, line: PodLine, helper: str, draft: Path) -> bool:
        """False if the job saved nothing."""
        with line.open(helper, ["sh", "-c", _PACK], stdin=False, patience_s=PATIENCE_S) as command:
            if data := command.read_output():
                draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                    while data:
                        file.write(data)
                        if file.tell() > MAX_BYTES:
                            raise _NotKept(f"it is larger than the {MAX_BYTES >> 20:,} MiB that an agent carries")
                        if shutil.disk_usage(draft.parent).free < RESERVE_BYTES:  # Others write there too.
                            raise _NotKept("the disk of the cluster's agent is full")
                        data = command.read_output()
            command.check()
        return draft.exists()

    def _make_room(self) -> None:
        """The oldest go first."""
        total = 0
        with suppress(FileNotFoundError):  # Another member is doing the same.
            archives = [(path.stat(), path) for path in self._folder.rglob("*.tar")]
            for status, path in sorted(archives, key=lambda it: -it[0].st_mtime):
                if (total := total + status.st_blocks * 512) > MAX_TOTAL_BYTES:
                    path.unlink()
                    with suppress(OSError):
                        path.parent.rmdir()

    def _archive(self, launch: Launch) -> Path:
        return self._folder / launch.checkpoint.path / f"rank-{launch.rank}.tar"
