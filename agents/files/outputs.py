"""Finds what a finished job leaves behind, and sends it to the server."""

import json
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from agents import clock
from agents.files.workspace import Workspace
from agents.protocol import Launch, LogBatch
from agents.server import Server, ServerError
from agents.state import write_private

MAX_NOTES = 10
MAX_FAILURES = 8  # of one file, while the server answers other requests


class Found(NamedTuple):
    folder: str
    path: str
    size: int = 0
    modified_ns: int = 0
    regular: bool = False


class Leavings(Protocol):
    """The folders of a job that has ended. Shallow files come first, so that the limits spare them."""

    def outputs(self) -> Iterator[Found]:
        """All but the folders in its output folder."""

    def changes(self) -> Iterator[Found]:
        """The plain files that are new or changed in its working folder, outside the folders of its tools."""

    def open(self, file: Found) -> AbstractContextManager[IO[bytes]]:
        """Raises OSError."""


class _OnDisk:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def outputs(self) -> Iterator[Found]:
        return _walk(self._workspace.outputs)

    def changes(self) -> Iterator[Found]:
        if self._workspace.manifest.exists():
            before = json.loads(self._workspace.manifest.read_bytes())
            for file in _walk(self._workspace.work, skip_tooling=True):
                if file.regular and before.get(file.path) != [file.size, file.modified_ns]:
                    yield file

    def open(self, file: Found) -> IO[bytes]:
        return open(os.open(Path(file.folder, file.path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def record_working_folder(workspace: Workspace) -> None:
    files = {file.path: [file.size, file.modified_ns] for file in _walk(workspace.work, skip_tooling=True)}
    write_private(workspace.manifest, json.dumps(files))


def send_outputs(
    server: Server, member_id: int, launch: Launch, left: Workspace | Leavings, abandoned: threading.Event
) -> list[str]:
    """Returns a few sentences for the job's log about files that were not kept. The job must have ended."""
    leavings = _OnDisk(left) if isinstance(left, Workspace) else left
    notes: list[str] = []
    missed, files_left, bytes_left = 0, launch.max_output_files, launch.max_output_bytes
    for file in _choose(leavings, launch.keep_changes):
        if abandoned.is_set():
            break
        if not file.regular:
            problem: str | None = "It is not a regular file, or cannot be read."
        elif files_left <= 0:
            problem = f"A job may keep at most {launch.max_output_files:,} files."
        elif file.size > bytes_left:
            problem = f"Its {file.size:,} bytes would pass the job's limit of {launch.max_output_bytes:,}."
        else:
            problem = _send(server, member_id, leavings, file, abandoned)
        if problem is None:
            files_left, bytes_left = files_left - 1, bytes_left - file.size
        elif (missed := missed + 1) <= MAX_NOTES:
            notes.append(f"The output {file.path!r} was not kept. {problem}")
    if missed > MAX_NOTES:
        notes.append(f"{missed - MAX_NOTES:,} more outputs were not kept.")
    return notes


def _choose(leavings: Leavings, keep_changes: bool) -> Iterator[Found]:
    outputs, changed = leavings.outputs(), set()
    first = list(islice(outputs, 1))
    if keep_changes or not first:
        for file in leavings.changes():
            changed.add(file.path)
            yield file
    yield from (file for file in chain(first, outputs) if file.path not in changed)


def _walk(top: Path, *, skip_tooling: bool = False) -> Iterator[Found]:
    """Everything but folders, without following links, level by level."""
    waiting = deque([""] if top.is_dir() and not top.is_symlink() else [])
    while waiting:
        prefix = waiting.popleft()
        try:
            with os.scandir(top / prefix) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status, regular = entry.stat(follow_symlinks=False), entry.is_file(follow_symlinks=False)
                    yield Found(str(top), prefix + entry.name, status.st_size, status.st_mtime_ns, regular)
                elif not (skip_tooling and _is_tooling(entry)):
                    waiting.append(f"{prefix}{entry.name}/")
        except OSError:
            yield Found(str(top), prefix or ".")


def _is_tooling(folder: os.DirEntry[str]) -> bool:
    return folder.name.startswith(".") or folder.name == "__pycache__" or os.path.lexists(f"{folder.path}/pyvenv.cfg")


def _send(server: Server, member_id: int, leavings: Leavings, file: Found, abandoned: threading.Event) -> str | None:
    """Gives the reason if the file cannot be kept. An outage is no reason: it is waited out."""
    failures, pauses = 0, clock.backoff()
    while not abandoned.is_set():
        try:
            with leavings.open(file) as content:
                server.send_output(member_id, file.path, content, file.size)
            return None
        except UnicodeError:
            return "Its name is not UTF-8."
        except OSError as error:
            return f"It cannot be read: {error.strerror}."
        except ServerError as error:
            # A server that refuses a large file early may hang up before its answer can be read.
            if error.status in (None, 500) and _answers(server, member_id):
                failures += 1
            if error.final or failures >= MAX_FAILURES:
                return str(error)
        abandoned.wait(next(pauses))
    return None


def _answers(server: Server, member_id: int) -> bool:
    with suppress(ServerError):
        server.send_log(member_id, LogBatch(offset=0))
        return True
    return False
