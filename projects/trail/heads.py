"""The chain's last link under each key, kept in file storage. It needs no database, so a process can ask as it starts.

A head is a file's name, so that it is written whole or not at all.
"""

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from projects.trail.signing import key_name_in, key_names

_FOLDER = "audit-head"


def kept_head() -> str:
    return max(_kept_heads(), key=position_of, default="")


def keep_head(link: str) -> None:
    default_storage.save(f"{_FOLDER}/{link}", ContentFile(b""))
    for older in _kept_heads():
        if key_name_in(older) == key_name_in(link) and position_of(older) < position_of(link):
            default_storage.delete(f"{_FOLDER}/{older}")


def head_files() -> list[str]:
    """Their names in file storage. They are empty."""
    return [f"{_FOLDER}/{head}" for head in _kept_heads()]


def last_under_lost_key() -> int:
    """The last position that was linked with a key that is no longer listed, or 0."""
    return max((position_of(it) for it in _kept_heads() if key_name_in(it) not in key_names()), default=0)


def position_of(link: str) -> int:
    parts = link.split(".")
    return (
        int(parts[1]) if len(parts) == 3 and link.isprintable() and parts[1].isdecimal() and len(parts[1]) < 19 else 0
    )


def _kept_heads() -> list[str]:
    try:
        return [name for name in default_storage.listdir(_FOLDER)[1] if position_of(name)]
    except FileNotFoundError:
        return []
