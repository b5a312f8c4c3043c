"""A random name in file storage, by which processes on several machines find out whether they share one."""

import os
import secrets
from contextlib import suppress

from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, default_storage

_FOLDER = "store-mark"


def store_mark() -> str:
    """Two processes may each leave one at the same moment, and then agree on the lower."""
    if not _marks():
        default_storage.save(f"{_FOLDER}/{secrets.token_hex(8)}", ContentFile(b""))
    # The mark may be from a command that ran without a service's confinement.
    folder = default_storage.location if isinstance(default_storage, FileSystemStorage) else ""
    if folder and not os.access(folder, os.W_OK, effective_ids=True):
        raise PermissionError(
            f"This process cannot write to {folder}. Check its owner, and under systemd add it to ReadWritePaths."
        )
    return min(_marks(), default="")[:64]


def _marks() -> list[str]:
    with suppress(FileNotFoundError):
        return [name for name in default_storage.listdir(_FOLDER)[1] if name.isalnum()]
    return []
