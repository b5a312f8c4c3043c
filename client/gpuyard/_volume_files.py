"""The files of one volume or data set. They are streamed, so memory does not grow with their size."""

import io
import logging
import os
import posixpath
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gpuyard._config import StrPath
from gpuyard._errors import ApiError, FileError, NotFoundError
from gpuyard._files import replacing
from gpuyard._http import Api
from gpuyard._records import VolumeFile, load

log = logging.getLogger("gpuyard")

AT_ONCE = 4
CHECK_FIRST_ABOVE = 4 << 20
_ADVICE = "Replace it with --force, or keep it with --skip-existing."


@dataclass
class Transfer:
    """How far a `put` or a `get` is. `skipped` counts what was there already, and links and special files."""

    files: int = 0
    bytes: int = 0
    skipped: int = 0


@dataclass
class _Work:
    force: bool
    skip_existing: bool
    progress: Callable[[Transfer], None] | None
    done: Transfer = field(default_factory=Transfer)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stopped: threading.Event = field(default_factory=threading.Event)

    def count(self, *, files: int = 0, size: int = 0, skipped: int = 0) -> None:
        if self.stopped.is_set():
            raise FileError("The transfer was stopped.")
        with self.lock:
            self.done.files += files
            self.done.bytes += size
            self.done.skipped += skipped
            if self.progress:
                self.progress(self.done)

    def leave_out(self, name: object) -> None:
        log.warning("Left out %s, which is a link or a special file.", name)
        self.count(skipped=1)

    def run(self, steps: Iterable[Callable[[], None]]) -> Transfer:
        """A few at a time. The first failure stops the rest."""
        running: list[Future[None]] = []
        with ThreadPoolExecutor(AT_ONCE) as threads:
            try:
                for step in steps:
                    running.append(threads.submit(step))
                    if len(running) > 16 * AT_ONCE:
                        running.pop(0).result()
                for each in running:
                    each.result()
            except OSError as error:
                raise FileError(f"{error.filename2 or error.filename}: {error.strerror}.") from error
            finally:
                self.stopped.set()
        return self.done


class _Counted(io.FileIO):
    on_read: Callable[[int], None]

    def read(self, size: Any = -1) -> bytes:
        block = super().read(size)
        self.on_read(self.tell())
        return block


class Files:
    """Paths are taken from the top of the volume, with `/` between names."""

    def __init__(self, api: Api, route: str) -> None:
        self._api = api
        self._route = route

    def ls(self, path: str = "", *, prefix: str = "") -> Iterator[VolumeFile]:
        """What a folder holds: its folders and then its files, each by name."""
        query = {"path": _utf8(path), "prefix": prefix, "limit": 1000}
        return (load(VolumeFile, entry) for entry in self._api.pages(f"{self._route}/files", query))

    def stat(self, path: str) -> VolumeFile:
        folder, name = posixpath.split(_tidy(path))
        if found := next((entry for entry in self.ls(folder, prefix=name) if entry.name == name), None):
            return found
        raise NotFoundError(f"There is no file or folder {path!r}.")

    def read(self, path: str) -> Iterator[bytes]:
        return self._api.stream(f"{self._route}/download", {"path": _utf8(path)})

    def mkdir(self, path: str) -> None:
        """With any above it that are missing."""
        self._api.send("PUT", f"{self._route}/folders", {"path": _utf8(path)})

    def rm(self, path: str, *, recursive: bool = False) -> None:
        self._api.send("DELETE", f"{self._route}/files", query={"path": _utf8(path), "recursive": recursive})

    def put(
        self,
        local: StrPath,
        folder: str = "",
        *,
        force: bool = False,
        skip_existing: bool = False,
        progress: Callable[[Transfer], None] | None = None,
    ) -> Transfer:
        """Copy a file or a folder into `folder`, under its own name. `.`, or `DIR/.`, copies only what is in it."""
        work = _Work(force, skip_existing, progress)
        name = os.path.basename(os.fspath(local).rstrip("/"))
        return work.run(self._uploads(work, Path(local), _tidy(f"{folder}/{'' if name == '..' else name}")))

    def get(
        self,
        path: str = "",
        to: StrPath = ".",
        *,
        force: bool = False,
        skip_existing: bool = False,
        progress: Callable[[Transfer], None] | None = None,
    ) -> Transfer:
        """Copy a file or a folder into the folder `to`, under its own name. With no path, all of them."""
        work, path = _Work(force, skip_existing, progress), _tidy(path)
        entries = [self.stat(path)] if path else self.ls()
        return work.run(self._downloads(work, posixpath.dirname(path), entries, Path(to)))

    def _uploads(self, work: _Work, local: Path, path: str) -> Iterator[Callable[[], None]]:
        if local.is_dir():
            children = sorted(local.iterdir())
            if path and not children:
                yield partial(self.mkdir, path)
            for child in children:
                if child.is_symlink():
                    work.leave_out(child)
                else:
                    yield from self._uploads(work, child, posixpath.join(path, child.name))
        elif stat.S_ISREG(local.stat().st_mode):
            yield partial(self._upload, work, local, path)
        else:
            work.leave_out(local)

    def _upload(self, work: _Work, local: Path, path: str) -> None:
        work.count()
        status, route, sent = local.stat(), f"{self._route}/upload", 0
        query = {"path": _utf8(path), "replace": work.force, "executable": bool(status.st_mode & stat.S_IXUSR)}

        def reached(offset: int) -> None:
            nonlocal sent
            work.count(size=offset - sent)
            sent = offset

        try:
            if status.st_size > CHECK_FIRST_ABOVE:
                self._api.send("PUT", route, query=query | {"check": status.st_size})
            with _Counted(local) as stream:
                stream.on_read = reached
                self._api.send("PUT", route, stream, query=query, content_type="application/octet-stream")
        except ApiError as error:
            if error.code != "file_exists":
                raise
            if not work.skip_existing:
                raise ApiError(f"{error.detail} {_ADVICE}", code=error.code, status=error.status) from None
            work.count(size=-sent, skipped=1)
        else:
            work.count(files=1)

    def _downloads(
        self, work: _Work, folder: str, entries: Iterable[VolumeFile], to: Path
    ) -> Iterator[Callable[[], None]]:
        to.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            path, place = posixpath.join(folder, entry.name), to / entry.name
            # The names are a host's word, and a link that is already here could lead anywhere.
            if place.parent != to or entry.name in ("", ".", "..") or "\0" in entry.name or "/" in entry.name:
                raise FileError(f"{path!r} would land outside {to}.", code="unsafe_path")
            if entry.kind == "folder" and place.is_symlink():
                raise FileError(f"{place} is a link, so {path!r} could land outside {to}.", code="unsafe_path")
            if entry.kind == "folder":
                yield from self._downloads(work, path, self.ls(path), place)
            elif entry.kind != "file":
                work.leave_out(path)
            elif work.force or not os.path.lexists(place):
                yield partial(self._api.retrying, partial(self._download, work, path, place, entry.executable))
            elif work.skip_existing:
                work.count(skipped=1)
            else:
                raise FileError(f"{place} already exists. {_ADVICE}", code="file_exists")

    def _download(self, work: _Work, path: str, place: Path, executable: bool) -> None:
        work.count()
        with replacing(place, mode=0o777 if executable else 0o666) as stream:
            for block in self.read(path):
                work.count(size=stream.write(block))
        work.count(files=1)


def _tidy(path: str) -> str:
    return "/".join(name for name in path.split("/") if name not in ("", "."))


def _utf8(path: str) -> str:
    try:
        path.encode()
    except UnicodeError:
        raise FileError(f"The name {path!a} is not UTF-8. Rename it.") from None
    return path
