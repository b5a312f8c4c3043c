"""Ends WebSockets and streamed replies that pass through the gateway, once their caller has lost access.

The gate stamps a request with who sent it, encrypted. The job's agent lists the stamps of the requests that last with
each sync, and is told which to cut. So the traffic itself never passes through the portal.
"""

import json
import time
from collections.abc import Iterable
from functools import lru_cache

from cryptography.fernet import InvalidToken

from portal.identity.refusals import note_refusal
from portal.identity.tokens import actor_for_session, actor_for_token_id
from projects.actor import Actor
from projects.crypto import decrypt, encrypt
from projects.errors import Refusal, Unauthenticated
from scheduler.gateway.access import require_calling
from scheduler.jobs.queries import get_job

_TRUST_S = 3


@lru_cache(maxsize=4096)  # One caller's requests then share a stamp, which is checked once for all.
def stamp_for(job_id: int, username: str, token_id: int | None, session_key: str | None) -> str:
    return encrypt(json.dumps(["stay", job_id, username, token_id, session_key]))


def lapsed(stamps: Iterable[str]) -> list[str]:
    return [stamp for stamp in stamps if not _holds(stamp, time.time() // _TRUST_S)]


@lru_cache(maxsize=4096)
def _holds(stamp: str, _period: float) -> bool:
    try:
        match json.loads(decrypt(stamp)):
            case ["stay", int(job_id), str(username), token_id, session_key]:
                pass
            case _:
                return False
    except (InvalidToken, Refusal, ValueError):
        return False
    try:
        if (actor := actor_for_token_id(token_id) if token_id else actor_for_session(session_key)) is None:
            raise Unauthenticated("")
        require_calling(actor, get_job(actor, job_id))
    except Refusal as refusal:
        note_refusal(Actor(name=username, token_id=token_id), "gateway.closed", f"/jobs/{job_id}", refusal.status)
        return False
    return True
