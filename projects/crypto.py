"""Tokens are kept as digests, and secrets as ciphertext under keys that are not in the database."""

import hashlib
import secrets

from cryptography.fernet import InvalidToken, MultiFernet

from projects.sealing.keys import KeyMissing, all_keys


def new_token(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def digest(token: str) -> str:
    # A token has 256 random bits, so a slow, salted hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def encrypt(text: str) -> str:
    """A column that holds this belongs in `portal.rotation.columns`, or a new key would leave it behind."""
    return all_keys()[0].fernet.encrypt(text.encode()).decode()


def decrypt(ciphertext: str) -> str:
    try:
        return MultiFernet(key.fernet for key in all_keys()).decrypt(ciphertext).decode()
    except InvalidToken:
        raise KeyMissing from None
