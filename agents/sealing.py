"""Keeps a member's secrets, and the output that may hold them, off the disk in the clear.

The key lies in memory. The server gives it again after a reboot, for as long as the member is live.
"""

import logging
import os
import time
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel

from agents import clock, member_ids
from agents.files.memory import find_memory, memory_of
from agents.files.workspace import Workspace
from agents.protocol import Launch, RegistryLogin
from agents.server import Server, ServerError
from agents.state import write_private

log = logging.getLogger(__name__)

_NONCE_BYTES = 12


class Seal:
    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(bytes.fromhex(key))

    def close(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, None)

    def open(self, data: bytes) -> bytes:
        try:
            return self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ValueError("It is damaged, or was sealed with another key.") from None


class _Secrets(BaseModel):
    secrets: dict[str, str] = {}
    registry_login: RegistryLogin | None = None


def with_key(launch: Launch) -> Launch:
    """An older server sends none, and an older agent's record has none."""
    return launch if launch.sealing_key else launch.model_copy(update={"sealing_key": os.urandom(32).hex()})


def hidden_values(launch: Launch) -> list[str]:
    """What no log or message may show."""
    return [*launch.secrets.values(), *([launch.registry_login.password] if launch.registry_login else [])]


def keep_key(workspace: Workspace, launch: Launch) -> None:
    write_private(memory_of(workspace) / "key", launch.sealing_key)


def seal_launch(launch: Launch) -> tuple[Launch, str]:
    """The launch without its secrets, and those sealed."""
    secrets = _Secrets(secrets=launch.secrets, registry_login=launch.registry_login)
    sealed = Seal(launch.sealing_key).close(secrets.model_dump_json().encode()).hex()
    return launch.model_copy(update=dict(_Secrets()) | {"sealing_key": ""}), sealed


def open_launch(launch: Launch, sealed: str, workspace: Workspace, server: Server, member_id: int) -> Launch:
    """Raises ValueError if the key is lost for good."""
    if not sealed:
        return with_key(launch)
    key = _kept_key(workspace) or _fetch_key(server, member_id)
    secrets = _Secrets.model_validate_json(Seal(key).open(bytes.fromhex(sealed)))
    return launch.model_copy(update=dict(secrets) | {"sealing_key": key})


def _kept_key(workspace: Workspace) -> str:
    with suppress(OSError):
        if folder := find_memory(workspace):
            return (folder / "key").read_text()
    return ""


def _fetch_key(server: Server, member_id: int) -> str:
    """It waits for the server, which delays nothing: after a reboot no job runs."""
    pauses, told = clock.backoff(), False
    while True:
        try:
            return server.sealing_key(member_id).key
        except ServerError as error:
            if error.final:
                raise ValueError(str(error)) from None
            if not told:
                log.warning(
                    "Waiting for the server, which has the key to member %s. %s",
                    member_id,
                    error,
                    extra=member_ids.of_member(member_id),
                )
                told = True
        time.sleep(next(pauses))
