"""Each record is signed as it is written, and linked to the one before it a moment later.

The key is not in the database. Stored signatures depend on every detail here, so a new format must
stand beside this one.
"""

import hashlib
import hmac
import json
import secrets
from datetime import UTC
from decimal import Decimal
from ipaddress import ip_address
from typing import Any

from django.conf import settings

_SIGNED = ("actor", "action", "project_id", "target", "token_id", "refused")


class UnknownKey(Exception):
    """The signature names a key that the settings do not hold."""


def sign(record: Any) -> str:
    """`KEY.NONCE.MAC`. The nonce tells a copy of a record from its twin."""
    return _signed(_keys()[0], secrets.token_hex(8), _content(record))


def is_signed(record: Any) -> bool:
    try:
        return _holds(record.signature, _content(record))
    except (ValueError, ArithmeticError):  # PostgreSQL holds values that we never write, such as a network's address.
        return False


def link(position: int, before: str, record_id: int, signature: str) -> str:
    return _signed(_keys()[0], str(position), f"{before} {record_id} {signature}")


def is_linked(record: Any, before: str) -> bool:
    in_place = record.link.split(".")[1:2] == [str(record.position)]
    return in_place and _holds(record.link, f"{before} {record.pk} {record.signature}")


def key_names() -> set[str]:
    return set(map(_name, _keys()))


def key_name_in(signature: str) -> str:
    return signature.partition(".")[0]


def _keys() -> list[str]:
    return list(settings.GPUYARD_AUDIT_KEYS) or [settings.SECRET_KEY]


def _name(key: str) -> str:
    return hmac.new(key.encode(), b"gpuyard audit key", hashlib.sha256).hexdigest()[:8]


def _signed(key: str, salt: str, text: str) -> str:
    mac = hmac.new(key.encode(), f"gpuyard audit 1 {salt} {text}".encode(), hashlib.sha256).hexdigest()
    return f"{_name(key)}.{salt}.{mac}"


def _holds(signature: str, text: str) -> bool:
    if signature.count(".") != 2:
        return False
    name, salt, _ = signature.split(".")
    for key in _keys():
        if _name(key) == name:
            return hmac.compare_digest(_signed(key, salt, text).encode(), signature.encode())
    raise UnknownKey(name)


def _content(record: Any) -> str:
    """The same text before PostgreSQL has stored the record and after, though it respells numbers and addresses."""
    details = json.loads(json.dumps(record.details), parse_int=_number, parse_float=_number)
    address = ip_address(record.address).packed.hex() if record.address else None
    at = record.at.astimezone(UTC).isoformat()
    return json.dumps([at, address, details, *(getattr(record, name) for name in _SIGNED)], sort_keys=True)


def _number(text: str) -> dict[str, str]:
    return {"\0": str((Decimal(text) + 0).normalize())}  # No stored key holds a NUL, so no text passes for a number.
