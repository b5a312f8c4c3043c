"""Finds what a finished job leaves behind, and sends it to the server."""

import json
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agents import clock
from agents.files.workspace import Workspace
from agents.protocol import Launch, LogBatch
from agents.server import Server, ServerError
from agents.state import write_private

MAX_NOTES = 10
MAX_FAILURES = 8  # of one file, while the server answers other requests


class Found(NamedTuple):
    path: str
    size: int
    modified_ns: int
    regular: bool


def record_working_folder(workspace: Workspace) -> None:
    files = {file.path: [file.size, file.modified_ns] for file in _walk(workspace.work, skip_tooling=True)}
    write_private(workspace.manifest, json.dumps(files))


def send_outputs(
    server: Server, member_id: int, launch: Launch, workspace: Workspace, abandoned: threading.Event
) -> list[str]:
    """Returns a few sentences for the job's log about files that were not kept. The job must have ended."""
    notes: list[str] = []
    missed, files_left, bytes_left = 0, launch.max_output_files, launch.max_output_bytes
    for folder, file in _choose(workspace, launch.keep_changes):
        if abandoned.is_set():
            break
        if not file.regular:
            problem: str | None = "It is not a regular file, or cannot be read."
        elif files_left <= 0:
            problem = f"A job may keep at most {launch.max_output_files:,} files."
        elif file.size > bytes_left:
            problem = f"Its {file.size:,} bytes would pass the job's limit of {launch.max_output_bytes:,}."
        else:
            problem = _send(server, member_id, folder, file, abandoned)
        if problem is None:
            files_left, bytes_left = files_left - 1, bytes_left - file.size
        elif (missed := missed + 1) <= MAX_NOTES:
            notes.append(f"The output {file.path!r} was not kept. {problem}")
    if missed > MAX_NOTES:
        notes.append(f"{missed - MAX_NOTES:,} more outputs were not kept.")
    return notes


def _choose(workspace: Workspace, keep_changes: bool) -> Iterator[tuple[Path, Found]]:
    changed = set()
    if workspace.manifest.exists() and (keep_changes or not next(_walk(workspace.outputs), None)):
        before = json.loads(workspace.manifest.read_bytes())
        for file in _walk(workspace.work, skip_tooling=True):
            if file.regular and before.get(file.path) != [file.size, file.modified_ns]:
                changed.add(file.path)
                yield workspace.work, file
    yield from ((workspace.outputs, file) for file in _walk(workspace.outputs) if file.path not in changed)


def _walk(top: Path, *, skip_tooling: bool = False) -> Iterator[Found]:
    """Everything but folders, without following links. Shallow files come first, so the limits spare them."""
    waiting = deque([""] if top.is_dir() and not top.is_symlink() else [])
    while waiting:
        prefix = waiting.popleft()
        try:
            with os.scandir(top / prefix) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status, regular = entry.stat(follow_symlinks=False), entry.is_file(follow_symlinks=False)
                    yield Found(prefix + entry.name, status.st_size, status.st_mtime_ns, regular)
                elif not (skip_tooling and _is_tooling(entry)):
                    waiting.append(f"{prefix}{entry.name}/")
        except OSError:
            yield Found(prefix or ".", 0, 0, regular=False)


def _is_tooling(folder: os.DirEntry[str]) -> bool:
    return folder.name.startswith(".") or folder.name == "__pycache__" or os.path.lexists(f"{folder.path}/pyvenv.cfg")


def _send(server: Server, member_id: int, folder: Path, file: Found, abandoned: threading.Event) -> str | None:
    """Gives the reason if the file cannot be kept. An outage is no reason: it is waited out."""
    failures, pauses = 0, clock.backoff()
    while not abandoned.is_set():
        try:
            with open(os.open(folder / file.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as content:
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
