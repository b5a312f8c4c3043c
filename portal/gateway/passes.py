"""How a signed-in browser gets into a job's origin, which never sees the portal's cookies.

The portal sends it there with a ticket, and the gateway swaps that for a cookie. Both name one job and one session,
so they open nothing else, and end with a sign-out.
"""

import json
import time
from dataclasses import asdict, dataclass

from cryptography.fernet import InvalidToken

from projects.crypto import decrypt, encrypt

ENTRANCE = "/.gpuyard/enter"
LIFE_S = {"ticket": 60, "cookie": 24 * 3600}


@dataclass(frozen=True, slots=True)
class Pass:
    job_id: int
    session_key: str
    path: str = "/"

    def seal(self, kind: str) -> str:
        return encrypt(json.dumps([kind, time.time() + LIFE_S[kind], asdict(self)])).rstrip("=")

    @classmethod
    def unseal(cls, kind: str, text: str, job_id: int) -> "Pass | None":
        try:
            sealed_kind, expires_at, fields = json.loads(decrypt(text + "=" * (-len(text) % 4)))
            found = cls(**fields)
        except (InvalidToken, ValueError, TypeError):
            return None
        return found if sealed_kind == kind and time.time() < expires_at and found.job_id == job_id else None


def cookie_name(job_id: int) -> str:
    return f"gpuyard-job-{job_id}"
