"""Makes a backup beside a running pool. It takes no lock that a job or a page would wait for."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.utils import timezone

from agents.protocol import RELEASE
from portal.backup import postgres
from portal.backup.archive import Writer, pieces_of
from portal.backup.contents import (
    DATABASE,
    DELETED,
    FILES,
    FOLDER,
    KEYS,
    MANIFEST,
    UNREADABLE,
    Contents,
    Keys,
    Manifest,
)
from portal.backup.errors import BackupError
from portal.backup.places import folder_files, keys_in_use
from portal.backup.stored_files import named_files, still_named
from portal.local.files import flush_folder
from portal.roles.schema import applied_migrations, missing_migrations, why_too_new
from projects.actor import SYSTEM
from projects.audit import record
from projects.sealing.keys import CannotOpen
from projects.trail.heads import head_files, kept_head, last_under_lost_key
from projects.trail.signing import key_name_in, key_names
from scheduler.jobs.discarding import holding_files

_FAILURES_AT_ONCE = 10_000  # Asking whether a file is still named reads whole tables.
_MOST_WARNINGS = 20


def make_backup(path: Path, passphrase: str, warn: Callable[[str], None]) -> Contents:
    if not (applied := applied_migrations()):
        raise BackupError("The database holds no pool. Check DATABASE_URL.")
    if fault := why_too_new(applied):  # It may keep files that this release does not know of.
        raise BackupError(fault)
    if last_under_lost_key():
        warn("Some audit records are signed with a key that is not set here. Keep that GPUYARD_AUDIT_KEYS yourself.")
    with (
        _drafted(path) as file,
        tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as names,
        holding_files(),
    ):
        backup = Writer(file, passphrase)
        heads = head_files()  # Before the snapshot, or the restored trail would seem to have lost its end.
        with _snapshot() as snapshot:
            manifest = Manifest(release=RELEASE, taken_at=timezone.now(), migrations=sorted(applied_migrations()))
            contents = Contents(manifest, keys_in_use(), folder_files(settings.DATA_DIR))
            backup.add(MANIFEST, [manifest.model_dump_json().encode()])
            backup.add(KEYS, [Keys(settings=contents.keys).model_dump_json().encode()])
            for name, content in contents.folder.items():
                backup.add(FOLDER + name, [content])
            contents.database_bytes = backup.add(DATABASE, postgres.dump(snapshot))
            names.writelines(f"{name}\n" for name in named_files())
        # A file is stored before its row and never changes, so the snapshot need not be held while they are copied.
        names.seek(0)
        _add_files(backup, (line.removesuffix("\n") for line in names), contents, warn)
        for head in heads:
            backup.add(FILES + head, [])
        contents.files += len(heads)
        backup.finish()
    # A record under another key than the server's would spoil the trail for good.
    if not missing_migrations(applied) and key_name_in(kept_head()) in {"", *key_names()}:
        try:
            _drop_dead_connection()
            record(SYSTEM, "backup.made", target=path.name, files=contents.files, unreadable=contents.unreadable)
        except DatabaseError as error:
            warn(f"The backup is made, but the audit trail has no record of it. {' '.join(str(error).split())}")
    return contents


def _add_files(backup: Writer, names: Iterator[str], contents: Contents, warn: Callable[[str], None]) -> None:
    causes: dict[str, str] = {}
    for name in names:
        try:
            contents.file_bytes += backup.add(FILES + name, _stored(name))
            contents.files += 1
        except (FileNotFoundError, CannotOpen) as error:
            causes[name] = str(error) if isinstance(error, CannotOpen) else "It is not in file storage."
        except OSError as error:
            if error.errno != errno.EIO:  # One bad sector must not stop every backup.
                raise
            causes[name] = f"Its disk cannot read it: {error.strerror}."
        if len(causes) == _FAILURES_AT_ONCE:
            _leave_out(backup, causes, contents, warn)
            causes = {}
    _leave_out(backup, causes, contents, warn)
    if contents.unreadable and not contents.files:
        raise BackupError("No stored file can be read. Run this with the server's keys and GPUYARD_DATA_DIR.")


def _leave_out(backup: Writer, causes: dict[str, str], contents: Contents, warn: Callable[[str], None]) -> None:
    if not causes:
        return
    _drop_dead_connection()
    named = still_named(list(causes))
    for name, cause in causes.items():
        if name not in named:
            backup.add(DELETED + name, [])
            continue
        backup.add(UNREADABLE + name, [cause.encode()])
        contents.unreadable += 1
        if contents.unreadable <= _MOST_WARNINGS:
            warn(f"{name} is left out. {cause}")


def _drop_dead_connection() -> None:
    """It is idle while files are copied, which may take hours. The next statement opens another."""
    if connection.connection and not connection.is_usable():
        connection.close()


def _stored(name: str) -> Iterator[bytes]:
    with default_storage.open(name) as file:
        yield from pieces_of(file)


@contextmanager
def _snapshot() -> Iterator[str]:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0")
        cursor.execute("SELECT pg_export_snapshot()")
        yield cursor.fetchone()[0]


@contextmanager
def _drafted(path: Path) -> Iterator[IO[bytes]]:
    """The name appears only when all is on the disk, and only the owner can ever read the file."""
    if os.path.lexists(path):
        raise BackupError(f"{path} exists, and a backup replaces nothing. Give another name, or a folder.")
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".unfinished")
    except OSError as error:
        raise BackupError(f"Cannot write in {path.parent}: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
        flush_folder(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)
