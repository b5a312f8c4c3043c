"""The keys of GPUYARD_ENCRYPTION_KEYS. Each has an id, which may be shown, and which what it seals carries."""

import base64
import hashlib
from dataclasses import dataclass, field
from functools import cache

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from projects.errors import Refusal

ID_CHARS = 12


class CannotOpen(Refusal, InvalidToken):
    """What is stored stays as it is, so that the right key or a backup brings it back."""


class KeyMissing(CannotOpen):
    code = "key_missing"

    def __init__(self, key_id: str = "") -> None:
        self.key_id = key_id
        super().__init__(
            f"This is encrypted with {f'the key {key_id}' if key_id else 'a key'} that the server does not have. "
            "Nothing is lost: an operator can put that key back in GPUYARD_ENCRYPTION_KEYS."
        )


class Damaged(CannotOpen):
    code = "damaged"

    def __init__(self) -> None:
        super().__init__("This was changed or cut short after it was stored. An operator can restore it from a backup.")


@dataclass(frozen=True)
class Key:
    id: str
    fernet: Fernet = field(repr=False)
    stream: bytes = field(repr=False)  # Derived, so that no key serves two ciphers.


def all_keys() -> list[Key]:
    """The first encrypts, and all decrypt."""
    if not settings.GPUYARD_ENCRYPTION_KEYS:
        raise ImproperlyConfigured("Set GPUYARD_ENCRYPTION_KEYS; docs/settings.md shows how to make a key.")
    return [parse_key(text) for text in settings.GPUYARD_ENCRYPTION_KEYS]


def find_key(key_id: str) -> Key:
    for key in all_keys():
        if key.id == key_id:
            return key
    raise KeyMissing(key_id)


@cache
def parse_key(text: str) -> Key:
    try:
        fernet = Fernet(text)
    except ValueError:
        raise ImproperlyConfigured(
            "A key in GPUYARD_ENCRYPTION_KEYS is not 32 bytes in base64; docs/settings.md shows how to make one."
        ) from None
    stream = HKDF(SHA256(), length=32, salt=None, info=b"gpuyard.sealing").derive(base64.urlsafe_b64decode(text))
    return Key(hashlib.sha256(stream).hexdigest()[:ID_CHARS], fernet, stream)
