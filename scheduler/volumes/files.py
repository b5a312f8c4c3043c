"""People's work on the files of a volume or a data set. Each step checks their right, and all but a look is audited."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agents.protocol import FileEntry, FileReply
from projects.access import Right, may, require, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.data_sets import get_data_set
from projects.errors import Invalid, quoted
from projects.models import Volume
from scheduler.jobs.receiving import Readable
from scheduler.volumes import usage
from scheduler.volumes.errors import FileDenied, StorageUnreachable
from scheduler.volumes.hosts import Errand, ask
from scheduler.volumes.mounts import Source
from scheduler.volumes.visits import measure

MAX_PATH_BYTES = 4_096
MAX_NAME_BYTES = 255
MAX_DEPTH = 100
BLOCK_BYTES = 2**18
DISK_BLOCK = 4_096


@dataclass(frozen=True)
class Download:
    """Iterate over it, and close it."""

    entry: FileEntry
    errand: Errand

    def __iter__(self) -> Iterator[bytes]:
        return self.errand.blocks()

    def close(self) -> None:
        self.errand.close()


def clean_path(path: str, *, top_allowed: bool = False) -> str:
    """Always taken from the volume's top, with or without a leading slash."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in names:
        raise Invalid(f"{quoted(path)} has '..' in it. Give the path from the top of the volume.", field="path")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in path):
        raise Invalid("A path is UTF-8 text without NUL.", field="path")
    if len(path.encode()) > MAX_PATH_BYTES or len(names) > MAX_DEPTH:
        raise Invalid(f"A path has at most {MAX_PATH_BYTES:,} bytes and {MAX_DEPTH} levels.", field="path")
    if any(len(name.encode()) > MAX_NAME_BYTES for name in names):
        raise Invalid(f"A name has at most {MAX_NAME_BYTES} bytes.", field="path")
    if not names and not top_allowed:
        raise Invalid("Name a file or a folder.", field="path")
    return "/".join(names)


def may_write(actor: Actor, source: Source) -> bool:
    if isinstance(source, Volume):
        return may(actor, Right.SUBMIT, source.project)
    return actor.is_operator and not source.path


def require_reading(actor: Actor, source: Source) -> None:
    """Whoever could read the files through a job."""
    if isinstance(source, Volume):
        require(actor, Right.SUBMIT, source.project)
    else:
        get_data_set(actor, source.name)


def require_writing(actor: Actor, source: Source) -> None:
    if isinstance(source, Volume):
        require(actor, Right.SUBMIT, source.project)
        return
    require_operator(actor)
    if source.path:
        raise FileDenied(f"{source} is a folder that GPUyard only reads. Change its files on the storage itself.")


def list_files(*, actor: Actor, source: Source, path: str, after: str = "", prefix: str = "", limit: int) -> FileReply:
    require_reading(actor, source)
    path = clean_path(path, top_allowed=True)
    try:
        bytes.fromhex(after)
    except ValueError:
        raise Invalid("This is not a cursor that `next` gave.", field="cursor") from None
    if len(after) > 4 * MAX_NAME_BYTES or len(prefix) > MAX_NAME_BYTES:
        raise Invalid(f"A name has at most {MAX_NAME_BYTES} bytes.")
    with ask(source, "list", path=path, after=after, prefix=prefix, limit=limit) as errand:
        if errand.first.count:  # as when a data set is published again
            _note_made(source)
        return errand.first


def open_file(*, actor: Actor, source: Source, path: str, offset: int = 0) -> Download:
    require_reading(actor, source)
    path = clean_path(path)
    errand = ask(source, "read", path=path, offset=offset)
    try:
        entry = _entry(errand, errand.first)
        _record(actor, source, "file_downloaded", errand, path=path, size=entry.size)
    except BaseException:
        errand.close()
        raise
    return Download(entry, errand)


def check_upload(*, actor: Actor, source: Source, path: str, size: int, replace: bool) -> None:
    """Refuses as `store_file` would, before a large file is sent in vain."""
    with _begin_upload(actor, source, clean_path(path), size, replace=replace) as errand:
        if isinstance(source, Volume):
            usage.require_room(source, _on_disk(source, size) - errand.first.size)


def store_file(
    *, actor: Actor, source: Source, path: str, stream: Readable, size: int, replace: bool, executable: bool = False
) -> FileEntry:
    """The file appears whole or not at all."""
    path = clean_path(path)
    with _begin_upload(actor, source, path, size, replace=replace, executable=executable) as errand:
        if isinstance(source, Volume):
            room = _on_disk(source, size) - errand.first.size
            usage.take_room(source, room)
        try:
            _pass_on(stream, size, errand)
            stored = errand.reply()
        except BaseException:
            if isinstance(source, Volume):
                usage.give_room_back(source, room)
            raise
    if isinstance(source, Volume):
        usage.ask_for_visit([source.pk])
    _record(actor, source, "file_uploaded", errand, path=path, size=size)
    return _entry(errand, stored)


def make_folder(*, actor: Actor, source: Source, path: str) -> FileEntry:
    """With any above it that are missing. One that is there already is no error."""
    require_writing(actor, source)
    path = clean_path(path)
    if isinstance(source, Volume):
        usage.require_room(source, DISK_BLOCK)
    with ask(source, "make_folder", path=path) as errand:
        _note_made(source)
        if isinstance(source, Volume):
            usage.ask_for_visit([source.pk])
        _record(actor, source, "folder_created", errand, path=path)
        return _entry(errand, errand.first)


def delete_files(*, actor: Actor, source: Source, path: str, recursive: bool) -> int:
    """Gives the number of files and folders that went."""
    require_writing(actor, source)
    path = clean_path(path)
    with ask(source, "delete", path=path, recursive=recursive) as errand:
        # Before its end is known, since what fails half-way has still deleted files.
        _record(actor, source, "file_deleted", errand, path=path, recursive=recursive)
        freed = 0
        try:
            outcome = errand.outcome()
            freed = outcome.size
        finally:
            if isinstance(source, Volume):
                usage.count_deletion(source, freed)
    return outcome.count


def _begin_upload(actor: Actor, source: Source, path: str, size: int, **details: bool) -> Errand:
    require_writing(actor, source)
    if isinstance(source, Volume) and source.quota_mib and source.used_bytes is None:
        measure(source)
        source.refresh_from_db(fields=["used_bytes"])
    errand = ask(source, "write", path=path, size=size, **details)
    _note_made(source)
    return errand


def _pass_on(stream: Readable, size: int, errand: Errand) -> None:
    while size:
        try:
            block = stream.read(min(BLOCK_BYTES, size))
        except OSError:
            block = b""
        if not block:
            raise Invalid("The upload broke off, and nothing was saved. Send it again.")
        errand.check()
        errand.send(block)
        size -= len(block)
    errand.send(b"")


def _on_disk(volume: Volume, size: int) -> int:
    if volume.encrypted:
        size += size // 128 + 64  # gocryptfs adds 32 bytes to each 4 KiB, and a header
    return max(1, -(-size // DISK_BLOCK)) * DISK_BLOCK


def _note_made(source: Source) -> None:
    if not source.folder_made:
        type(source).objects.filter(pk=source.pk).update(folder_made=True)


def _entry(errand: Errand, reply: FileReply) -> FileEntry:
    if reply.entry is None:
        raise StorageUnreachable(f"The agent on {errand.node} gave an answer that makes no sense.")
    return reply.entry


def _record(actor: Actor, source: Source, event: str, errand: Errand, **details: Any) -> None:
    kind, project = ("volume", source.project) if isinstance(source, Volume) else ("data_set", None)
    record(actor, f"{kind}.{event}", target=source, project=project, node=errand.node, **details)
