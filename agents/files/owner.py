"""Who owns a job's folders on the host."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from agents.errors import CannotStart
from agents.files.workspace import bytes_under


class Owner:
    """Leaves everything to the agent's own user, as suits jobs that run as that user."""

    def hand_over(self, folders: Sequence[Path], uid: int, gid: int) -> None:
        """Gives the folders and all in them to the job's user."""

    def take_back(self, folder: Path) -> None:
        """Makes all in the folder readable and removable for the agent."""

    def copy(self, source: Path, target: Path) -> None:
        """Copies a job's folder, links as links, to a new folder beside it."""
        _run(["cp", "-a", "--reflink=auto", "--", str(source), str(target)])

    def size_of(self, folder: Path) -> int:
        """The bytes that a job's folder takes on disk. Slow, as it visits every file."""
        return bytes_under((folder,))


class RootOwner(Owner):
    def hand_over(self, folders: Sequence[Path], uid: int, gid: int) -> None:
        for folder in folders:
            if os.listdir(folder):
                _run(["chown", "-hR", f"+{uid}:+{gid}", "--", str(folder)])
            else:
                os.chown(folder, uid, gid)


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CannotStart(f"The job's folders could not be prepared: {done.stderr.strip()[:500]}")
