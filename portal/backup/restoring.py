"""Brings a backup back. All is checked before anything is written, and nothing that exists is replaced."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import connection
from django.db.models import ProtectedError

from portal.backup import aftermath, postgres
from portal.backup.archive import PIECE_BYTES, Entry, Reader, pieces_of
from portal.backup.contents import DATABASE, DELETED, ENCRYPTION_KEYS, FILES, SECRET_KEY, Contents, check_whole
from portal.backup.errors import BackupError
from portal.backup.places import SAVED, given, keys_of, own_database, use_keys
from portal.backup.stored_files import all_stored, file_columns
from portal.config.connections import APPLICATION
from portal.local.data_folder import DataFolder, Saved
from portal.local.files import write_private
from portal.roles import database
from portal.roles.schema import later_migrations, missing_migrations
from portal.tls import authority
from projects.actor import SYSTEM
from projects.audit import record
from projects.sealing.keys import Damaged, KeyMissing

_MAY_COME_FIRST = {"storage", "agent", "files", "tls", "lost+found"}
_UNFINISHED = (
    "The database is loaded, but the restore is not finished. Do not start GPUyard on it: mend the cause, "
    "make the database anew, and restore again with --keep-files."
)


def restore(backup: Reader, say: Callable[[str], None], *, keep_files: bool = False, moving: bool = False) -> None:
    contents, folder, environment = check_whole(backup), DataFolder(settings.DATA_DIR), given()
    if later := later_migrations(contents.manifest.migrations):
        raise BackupError(
            f"The backup is of a newer release, {contents.manifest.release} (it has the migration {later[0]}). "
            "Restore it with that release."
        )
    has_own_database = "DATABASE_URL" not in environment
    for_run = has_own_database or (SAVED in contents.folder and SECRET_KEY not in environment)
    with ExitStack() as held:
        if for_run:
            _require_no_stranger_s(folder)
            held.enter_context(folder.lock())
            saved = _saved_for(folder, contents, environment)
        _require_keys(contents.keys, (keys_of(saved) if for_run else {}) | environment)
        use_keys(contents.keys | environment)
        _require_same_authority(folder, contents)
        if not keep_files:
            _require_no_files()
        say(f"Restoring {contents}.")
        undo = held.enter_context(ExitStack())
        if has_own_database:
            undo.callback(shutil.rmtree, folder / "postgres", ignore_errors=True)
        with own_database(folder, saved) if has_own_database else _empty_database():
            if not keep_files:
                undo.callback(_delete_files)
            deleted = _put_files(backup)
            _put_folder(folder, contents, undo, for_run=for_run)
            dumped = next(entry for entry in backup.entries() if entry.name == DATABASE)
            postgres.load(dumped.pieces, then="" if moving else aftermath.skip_used_ids(contents.manifest.taken_at))
            if not has_own_database:
                undo.pop_all()  # Its tables are committed, and it is not ours to empty.
                undo.callback(say, _UNFINISHED)
            _finish(contents, deleted, say, moving=moving)
        if for_run:
            (folder / "stack.env").unlink(missing_ok=True)  # Other commands would take an earlier pool's keys from it.
            folder.save(saved)  # Last, since without it no stack starts on what an interruption has left.
        undo.pop_all()


def _require_no_stranger_s(folder: DataFolder) -> None:
    names = {path.name for path in folder.path.iterdir()} if folder.path.is_dir() else set()
    if "lock" not in names and (others := sorted(names - _MAY_COME_FIRST - {SAVED, "postgres"})):
        raise BackupError(f"{folder.path} is not empty: it holds {others[0]}. Choose another folder with --data.")


def _saved_for(folder: DataFolder, contents: Contents, environment: Mapping[str, str]) -> Saved:
    if present := [name for name in (SAVED, "postgres") if (folder / name).exists()]:
        raise BackupError(
            f"{folder.path} holds a pool already, and a restore replaces nothing. Choose another folder with --data, "
            f"or move {', '.join(present)} and files out of this one."
        )
    saved = Saved.model_validate_json(contents.folder[SAVED]) if SAVED in contents.folder else folder.load()
    # A key that the operator gives, or has kept apart, stays out of the folder.
    others = {name for name, value in keys_of(saved).items() if contents.keys[name] != value}
    saved.keys_kept_apart = sorted({*saved.keys_kept_apart, *others & environment.keys()})
    if SECRET_KEY not in saved.keys_kept_apart:
        saved.secret_key = contents.keys[SECRET_KEY]
    if ENCRYPTION_KEYS not in saved.keys_kept_apart:
        saved.encryption_key, *saved.older_encryption_keys = contents.keys[ENCRYPTION_KEYS].split(",")
    return saved


def _require_keys(needed: Mapping[str, str], present: Mapping[str, str]) -> None:
    for name, value in needed.items():
        has = present.get(name, "")
        if has != value and (name == SECRET_KEY or not set(value.split(",")) <= set(has.split(","))):
            raise BackupError(
                f"{name} {'lacks the key of this backup' if has else 'is not set'}, and the pool's data needs it. "
                "`gpuyard-server verify_backup --keys` prints the keys: set them here and for the server."
            )


def _require_same_authority(folder: DataFolder, contents: Contents) -> None:
    path = folder / (name := f"tls/{authority.FILE}")
    if name in contents.folder and path.exists() and path.read_bytes() != contents.folder[name]:
        raise BackupError(f"{path} is another authority than the one that the hosts trust. Move {path.parent} aside.")


def _require_no_files() -> None:
    if name := next(all_stored(), None):
        raise BackupError(
            f"File storage is not empty: it holds {name}. Give an empty one, or add --keep-files if these are "
            "the same pool's files."
        )


@contextmanager
def _empty_database() -> Iterator[None]:
    with database.only_setup(), connection.cursor() as cursor:
        if table := postgres.first_table():
            raise BackupError(
                f"The database {connection.settings_dict['NAME']} is not empty: it has the table {table}. "
                "Name a new one in DATABASE_URL, and restore before you run `setup`."
            )
        cursor.execute(
            """SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND starts_with(application_name, %s) AND pid <> pg_backend_pid()""",
            [APPLICATION],
        )
        if cursor.rowcount:
            raise BackupError("A process of GPUyard is connected to the database. Stop them all, and restore again.")
        yield


def _put_files(backup: Reader) -> list[str]:
    """Gives the names of those that the pool deleted while the backup was being made."""
    deleted = []
    settings.DATA_DIR.mkdir(mode=0o711, parents=True, exist_ok=True)
    for entry in backup.entries():
        if entry.name.startswith(FILES):
            _put_file(entry.name.removeprefix(FILES), entry)
        elif entry.name.startswith(DELETED):
            deleted.append(entry.name.removeprefix(DELETED))
    return deleted


def _put_file(name: str, entry: Entry) -> None:
    with tempfile.SpooledTemporaryFile(16 * PIECE_BYTES, dir=str(settings.DATA_DIR)) as whole:
        for piece in entry.pieces:
            whole.write(piece)
        if entry.void:
            return
        if default_storage.exists(name):
            if _sha256_of(name) == entry.sha256:
                return
            default_storage.delete(name)  # Damaged, or half written by a restore that was killed.
        whole.seek(0)
        if default_storage.save(name, File(whole)) != name:
            raise BackupError(f"Something else is writing {name} to file storage. Stop it, and restore again.")


def _sha256_of(name: str) -> str:
    digest = hashlib.sha256()
    try:
        with default_storage.open(name) as file:
            for piece in pieces_of(file):
                digest.update(piece)
    except Damaged:
        return ""
    except KeyMissing as missing:
        raise BackupError(
            f"{name} is under the key {missing.key_id}, which the backup lacks. If that is a later key of this pool, "
            f"add it to {ENCRYPTION_KEYS}. Otherwise these are another pool's files."
        ) from None
    return digest.hexdigest()


def _delete_files() -> None:
    for name in all_stored():
        default_storage.delete(name)


def _put_folder(folder: DataFolder, contents: Contents, undo: ExitStack, *, for_run: bool) -> None:
    for name, content in contents.folder.items():
        if name != SAVED and (for_run or name.startswith("tls/")) and not (path := folder / name).exists():
            path.parent.mkdir(mode=0o711, parents=True, exist_ok=True)
            undo.callback(path.unlink, missing_ok=True)  # Or the next pool in this folder would take it for its own.
            write_private(path, content)
            if content.startswith(b"-----BEGIN CERTIFICATE") and b"PRIVATE KEY" not in content:
                path.chmod(0o644)


def _finish(contents: Contents, deleted: list[str], say: Callable[[str], None], *, moving: bool) -> None:
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")  # A dump has no statistics, and the first ticks need them.
    if missing_migrations(contents.manifest.migrations):
        say("Migrating its database to this release.")
    database.migrate()
    for column in file_columns():
        for row in column.model._base_manager.filter(**{f"{column.name}__in": deleted}):
            with suppress(ProtectedError):
                row.delete()
    cancelled = [] if moving else aftermath.forget_the_gap()
    target, taken_at = f"release:{contents.manifest.release}", contents.manifest.taken_at.isoformat()
    record(SYSTEM, "backup.restored", target=target, taken_at=taken_at, moving=moving, cancelled_jobs=cancelled)
    if cancelled:
        say(f"Cancelled, as they say rerun: false and may have run since: jobs {', '.join(map(str, cancelled))}.")
    if contents.unreadable:
        say(f"Stored files that the backup lacks: {contents.unreadable:,}. `verify_backup --list` names them.")
