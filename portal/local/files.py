"""Where the code lies, and how credentials are written."""

import os
import tempfile
from pathlib import Path

# Where children start, so that `python -m` finds this very code and nothing that lies in the user's folder.
CODE_FOLDER = Path(__file__).resolve().parents[2]


def write_private(path: Path, content: str | bytes, *, owner: tuple[int, int] | None = None) -> None:
    """Leaves the old content or the new, even after a crash, and only the owner can ever read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if owner:
                os.fchown(descriptor, *owner)
            os.fsync(descriptor)
        os.replace(draft, path)
        flush_folder(path.parent)  # A new key must be on the disk before anything is encrypted with it.
    finally:
        Path(draft).unlink(missing_ok=True)


def flush_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
