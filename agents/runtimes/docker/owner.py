"""Changes the owner of a job's folders for an agent that is not root, through the engine that it may use."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from agents.files.owner import Owner
from agents.runtimes.docker.host_programs import HostPrograms


class EngineOwner(Owner):
    def __init__(self, programs: HostPrograms) -> None:
        self._programs = programs

    def hand_over(self, folders: Sequence[Path], uid: int, gid: int) -> None:
        targets = {f"/folders/{number}": folder for number, folder in enumerate(folders)}
        self._run(["chown", "-hR", f"+{uid}:+{gid}", *targets], targets)

    def take_back(self, folder: Path) -> None:
        if any(path.lstat().st_uid != os.geteuid() for path in _with_children(folder)):
            script = f"chown -hR +{os.geteuid()}:+{os.getegid()} /folder && chmod -R u+rwX /folder"
            self._run(["sh", "-c", script], {"/folder": folder})

    def copy(self, source: Path, target: Path) -> None:
        self._run(["cp", "-a", f"/folder/{source.name}", f"/folder/{target.name}"], {"/folder": source.parent})

    def size_of(self, folder: Path) -> int:
        # `du` fails if a file vanishes under it, and still gives the sum of the rest.
        printed = self._run(["sh", "-c", "du -skx /folder 2>/dev/null | cut -f1"], {"/folder": folder}, printed=True)
        return int(printed) * 1024

    def _run(self, command: list[str], folders: dict[str, Path], printed: bool = False) -> str:
        return self._programs.run(
            command,
            folders=folders,
            failure="The job's folders could not be prepared",
            network_mode="none",
            printed=printed,
            cap_add=["CHOWN", "DAC_OVERRIDE", "FOWNER"],
        )


def _with_children(folder: Path) -> Iterator[Path]:
    yield folder
    yield from folder.iterdir()
