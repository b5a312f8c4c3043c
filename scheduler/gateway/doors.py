"""The server's way in to a member, through its agent's door."""

import asyncio
import socket
import ssl
import tempfile
from dataclasses import dataclass
from functools import cache

from scheduler.gateway.keys import caller_keys, door_name
from scheduler.jobs.models import Member

CONNECT_S = 10


@dataclass(frozen=True, slots=True)
class Doorway:
    member_id: int
    agent_id: int
    node: str
    address: str

    @classmethod
    def to(cls, member: Member) -> "Doorway":
        return cls(member.pk, member.node.agent_id, member.node.name, member.node.door)

    async def open(self, label: int | str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Raises OSError."""
        host, _, port = self.address.partition(":")
        async with asyncio.timeout(CONNECT_S):
            name = door_name(self.agent_id, label)
            return await asyncio.open_connection(host, int(port or 0), ssl=_context(), server_hostname=name)


def connect_to_door(agent_id: int, address: str, label: str) -> ssl.SSLSocket:
    """For a thread that may block. Raises OSError."""
    host, _, port = address.partition(":")
    with socket.create_connection((host, int(port)), CONNECT_S) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _context().wrap_socket(plain, server_hostname=door_name(agent_id, label))


@cache
def _context() -> ssl.SSLContext:
    keys = caller_keys()
    context = ssl.create_default_context(cadata=keys.authority)
    with tempfile.NamedTemporaryFile("w") as file:
        print(keys.certificate, keys.key, sep="", file=file, flush=True)
        context.load_cert_chain(file.name)
    return context
