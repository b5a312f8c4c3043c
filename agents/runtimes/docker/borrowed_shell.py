"""A copy of the host's shell for an image that has none, so that its secrets too come from a file.

The only other way in is the container's settings, which the engine stores and shows.
"""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from agents.errors import CannotStart

HOST_SHELL = "/bin/sh"


def lend_shell(folder: Path, seen_at: str) -> list[str]:
    """Fills the folder, and gives the command that starts the shell in a container that has it at `seen_at`."""
    try:
        files = _libraries()
        folder.mkdir(exist_ok=True)
        for file in (HOST_SHELL, *files):
            Path(shutil.copyfile(file, folder / Path(file).name)).chmod(0o755)
        folder.chmod(0o755)
    except OSError as error:
        raise CannotStart(f"The image has no /bin/sh, and the node cannot lend its own: {error}.") from None
    loaders = [name for file in files if (name := Path(file).name).startswith(("ld-", "ld64."))]
    through_loader = [f"{seen_at}/{loaders[0]}", "--library-path", seen_at] if loaders else []
    return [*through_loader, f"{seen_at}/sh"]


@cache
def _libraries() -> tuple[str, ...]:
    """None, for a shell that is linked statically."""
    listing = subprocess.run(["ldd", HOST_SHELL], capture_output=True, text=True).stdout
    return tuple(dict.fromkeys(re.findall(r"(/\S+) \(0x", listing)))
