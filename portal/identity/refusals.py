"""Puts the refusals of every way in into the audit trail."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from projects.errors import Refusal
from projects.trail.refusals import record_refusal, stranger


def note_socket_refusal(scope: Mapping[str, Any], refusal: Refusal, *, was_open: bool) -> None:
    if refusal.status in (401, 403, 404):
        address = (scope.get("client") or [None])[0]
        actor = replace(scope["actor"], address=address) if "actor" in scope else stranger(address)
        action = "socket.closed" if was_open else "socket.refused"
        record_refusal(actor, action, target=scope["path"], code=refusal.code)
