"""Fetches a job's uploaded folder, and unpacks it without letting a path or a link lead outside."""

import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from agents import clock
from agents.errors import CannotStart
from agents.server import Server, ServerError

MAX_ENTRIES = 1_000_000


def fetch_upload(server: Server, member_id: int, folder: Path, pause: Callable[[float], None]) -> None:
    """Waits out an outage of the server. `pause` sleeps, and raises if the member is to stop."""
    for pause_s in clock.backoff():
        with tempfile.TemporaryFile(dir=folder.parent) as archive:
            try:
                server.fetch_upload(member_id, archive)
            except ServerError as error:
                if error.final or (error.status == 500 and pause_s > 1):
                    raise CannotStart(f"The uploaded folder could not be fetched: {error}") from None
                pause(pause_s)
                continue
            archive.seek(0)
            return unpack(archive, folder)


def unpack(archive: IO[bytes], folder: Path) -> None:
    """Keeps files, folders, links and the executable bit. Devices, FIFOs, owners and other modes are dropped."""
    links: dict[Path, str] = {}
    try:
        with tarfile.open(fileobj=archive, mode="r:gz") as tar:
            for count, entry in enumerate(tar):
                if count >= MAX_ENTRIES:
                    raise CannotStart(f"The uploaded folder has more than {MAX_ENTRIES:,} entries.")
                path = _inside(folder, entry.name)
                (path if entry.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if entry.issym():
                    links[path] = entry.linkname
                elif entry.islnk():
                    shutil.copy2(_inside(folder, entry.linkname), path)
                elif entry.isfile():
                    _write_file(tar, entry, path)
        # Links come last, when every folder above them is a real one, so nothing is ever written through a link.
        for path, target in links.items():
            path.symlink_to(target)
    except (tarfile.TarError, zlib.error, EOFError, OSError, ValueError, OverflowError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise CannotStart(f"The uploaded folder could not be unpacked: {reason}.") from None


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise CannotStart(f"The uploaded folder has an entry that leads outside it: {name[:200]!r}.")
    return folder / path


def _write_file(tar: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    content = tar.extractfile(entry)
    assert content is not None
    if entry.size > 2**20 and entry.size > shutil.disk_usage(path.parent).free:
        raise CannotStart(f"The node's disk has no room for the uploaded file {entry.name[:200]!r}.")
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if entry.mode & 0o100 else 0o644)
    with suppress(OverflowError, ValueError):
        os.utime(path, (entry.mtime, entry.mtime))
