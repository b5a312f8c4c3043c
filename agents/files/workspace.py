"""A member's folder on the host."""

import logging
import shutil
import subprocess
from pathlib import Path

log = logging.getLogger(__name__)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "member.json"
        self.manifest = root / "manifest.json"  # the working folder as it was unpacked
        self.log = root / "log"
        self.control = root / "control"  # the runtime's own files
        self.work = root / "work"
        self.outputs = root / "outputs"
        self.home = root / "home"
        self.job_folders = (self.work, self.outputs, self.home)

    def create(self) -> None:
        self.root.mkdir(mode=0o700, exist_ok=True)
        self.log.mkdir(mode=0o700, exist_ok=True)

    def make_job_folders(self) -> None:
        """Makes them afresh, as an earlier agent may have been killed while it filled them."""
        for folder in (*self.job_folders, self.control):
            try:
                folder.mkdir(mode=0o700)
            except FileExistsError:
                remove_tree(folder)
                folder.mkdir(mode=0o700)


def bytes_under(folders: tuple[Path, ...]) -> int:
    # `du` follows no link, counts a hard link once, and copes with any depth.
    sizes = subprocess.run(["du", "-skx", "--", *folders], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
    return sum(int(line.split()[0]) for line in sizes.splitlines()) * 1024


def remove_tree(folder: Path) -> None:
    if not folder.exists():
        return
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # Jobs leave read-only folders, and trees deeper than Python's stack. Neither command follows links.
        subprocess.run(["chmod", "-R", "u+rwX", "--", folder], capture_output=True)
        if subprocess.run(["rm", "-rf", "--", folder], capture_output=True).returncode:
            log.warning("Cannot remove all of %s.", folder)
