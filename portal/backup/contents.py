"""A backup holds, in this order: the manifest, the keys, the data folder's files, the database and the stored files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel, ValidationError

from portal.backup.archive import Entry, Reader
from portal.backup.errors import BackupError

MANIFEST, KEYS, DATABASE = "manifest.json", "keys.json", "database.sql.gz"
FOLDER, FILES = "folder/", "files/"
DELETED = "deleted/"  # An empty entry for a stored file that the pool deleted while the backup was being made.
UNREADABLE = "unreadable/"  # An entry that says why a stored file is not there.
SECRET_KEY, ENCRYPTION_KEYS, AUDIT_KEYS = "GPUYARD_SECRET_KEY", "GPUYARD_ENCRYPTION_KEYS", "GPUYARD_AUDIT_KEYS"


class Manifest(BaseModel):
    release: str
    taken_at: datetime
    migrations: list[str]


class Keys(BaseModel):
    settings: dict[str, str]  # by the name of their variable


@dataclass
class Contents:
    manifest: Manifest
    keys: dict[str, str] = field(repr=False)
    folder: dict[str, bytes] = field(default_factory=dict, repr=False)
    database_bytes: int = 0
    files: int = 0
    file_bytes: int = 0
    unreadable: int = 0

    def __str__(self) -> str:
        return (
            f"the pool as of {self.manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC: the keys, "
            f"the database ({self.database_bytes / 2**20:,.1f} MiB packed) and {self.files:,} stored "
            f"{'file' if self.files == 1 else 'files'} ({self.file_bytes / 2**20:,.1f} MiB)"
        )


def check_whole(backup: Reader, note: Callable[[Entry], None] = lambda entry: None) -> Contents:
    """Reads every byte, and writes nothing."""
    small: dict[str, bytes] = {}
    database_bytes = files = file_bytes = unreadable = 0
    for entry in backup.entries():
        if entry.name in (MANIFEST, KEYS) or entry.name.startswith(FOLDER):
            small[entry.name] = b"".join(entry.pieces)
        entry.skip()
        if entry.void:
            continue
        if {"", ".", ".."} & set(entry.name.split("/")):
            raise BackupError(f"The backup holds {entry.name!r}, which leads outside its folder.")
        note(entry)
        if entry.name == DATABASE:
            database_bytes = entry.size
        elif entry.name.startswith(FILES):
            files, file_bytes = files + 1, file_bytes + entry.size
        unreadable += entry.name.startswith(UNREADABLE)
    try:
        manifest = Manifest.model_validate_json(small.pop(MANIFEST))
        keys = Keys.model_validate_json(small.pop(KEYS)).settings
    except (KeyError, ValidationError):
        raise BackupError("This release cannot read the backup's manifest. Install the one that made it.") from None
    folder = {name.removeprefix(FOLDER): content for name, content in small.items()}
    return Contents(manifest, keys, folder, database_bytes, files, file_bytes, unreadable)
