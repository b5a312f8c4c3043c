"""Asks a notebook's Jupyter server when it was last used."""

import asyncio
import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from pydantic import AwareDatetime, BaseModel, TypeAdapter

from scheduler.gateway.doors import Doorway
from scheduler.gateway.keys import notebook_token

_PATIENCE_S = 10
_AT_ONCE = 100
_MAX_REPLY_BYTES = 2**20


class _KernelOrTerminal(BaseModel):
    last_activity: AwareDatetime
    execution_state: str = ""


_LISTING = TypeAdapter(list[_KernelOrTerminal])


def unused_for_s(doorways: Mapping[int, Doorway]) -> dict[int, float]:
    """By job. It is infinite with no kernel and no terminal, and a notebook that does not answer is left out."""

    async def ask_all() -> list[float | BaseException]:
        turns = asyncio.Semaphore(_AT_ONCE)
        return await asyncio.gather(*(_ask(*item, turns) for item in doorways.items()), return_exceptions=True)

    answers = zip(doorways, asyncio.run(ask_all()), strict=True) if doorways else ()
    return {job_id: answer for job_id, answer in answers if not isinstance(answer, BaseException)}


async def _ask(job_id: int, doorway: Doorway, turns: asyncio.Semaphore) -> float:
    # The server's own `last_activity` would not do, as a tab that is merely open keeps it fresh.
    async with turns, asyncio.timeout(_PATIENCE_S):
        return unused_by(await _get(job_id, doorway, "kernels"), await _get(job_id, doorway, "terminals"))


def unused_by(kernels: bytes, terminals: bytes) -> float:
    """Terminals can be turned off. A server with no list of kernels is not Jupyter, and raises ValueError."""
    has_terminals = not re.match(rb"HTTP/1\.. 404", terminals)
    return min(_ages_in(kernels) + (_ages_in(terminals) if has_terminals else []), default=float("inf"))


def _ages_in(reply: bytes) -> list[float]:
    """By the reply's own clock, which need not agree with the server's."""
    head, _, body = reply.partition(b"\r\n\r\n")
    if not (date := re.search(rb"(?im)^date: *([^\r]+)", head)):
        raise ValueError("This is not a reply of Jupyter's.")
    now = parsedate_to_datetime(date[1].decode())
    return [
        0 if it.execution_state == "busy" else max(0, (now - it.last_activity).total_seconds())
        for it in _LISTING.validate_json(body)
    ]


async def _get(job_id: int, doorway: Doorway, path: str) -> bytes:
    reader, writer = await doorway.open(doorway.member_id)
    try:
        headers = f"Host: localhost\r\nAuthorization: token {notebook_token(job_id)}"
        writer.write(f"GET /api/{path} HTTP/1.0\r\n{headers}\r\n\r\n".encode())
        reply = b""
        while len(reply) < _MAX_REPLY_BYTES and (more := await reader.read(2**16)):
            reply += more
        return reply
    finally:
        writer.transport.abort()
