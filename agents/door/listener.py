"""The one port through which the server reaches this host's jobs. It opens only to the server's certificate.

The name that the caller asks for in the TLS handshake says what it wants: a member's id for a plain connection to the
port that the member serves, SESSION_NAME for a command or another port, or FILES_NAME for a volume's files.
"""

import asyncio
import logging
import os
import resource
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from agents.door.files import serve_files
from agents.door.members import Reachable
from agents.door.sessions import BLOCK_BYTES, CONNECT_S, serve_session
from agents.door.stays import Stay, Stays
from agents.errors import AgentError
from agents.files.memory import MEMORY
from agents.protocol import DOOR_PORT, FILES_NAME, SESSION_NAME, Door, DoorKeys
from agents.volumes.keeper import Keeper

log = logging.getLogger(__name__)

HANDSHAKE_S = 10
KNOCK_EVERY_S = 0.25
MAX_OPEN_REQUESTS = 1_000  # of one member, so that no job uses up the files that the agent may open
_NO_ANSWER = b"The job does not answer on its port. See its log.\n"
_BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n" % len(_NO_ANSWER)


class Listener:
    def __init__(
        self,
        state: Path,
        address: str,
        port: int,
        members: Callable[[], Mapping[int, Reachable]],
        keeper: Keeper | None = None,
    ) -> None:
        self.keeper = keeper
        self._state = state
        self._members = members
        self._socket = _listen(address, port)
        self._keys_id = ""
        self.stays = Stays()
        self._asked: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._context.verify_mode = ssl.CERT_REQUIRED
        self._context.num_tickets = 0
        self._context.sni_callback = self._hear_name

    def start(self) -> None:
        usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(most, 2**16)), most))
        threading.Thread(target=lambda: asyncio.run(self._serve()), name="door", daemon=True).start()

    def report(self) -> Door:
        address, port = self._socket.getsockname()
        return Door(address=address, port=port, keys_id=self._keys_id, stays=self.stays.stamps())

    def take_keys(self, keys: DoorKeys) -> None:
        # Not on the disk if that can be helped: while it is full, no sync would get as far as its orders.
        with tempfile.TemporaryFile("w", dir=MEMORY if os.access(MEMORY, os.W_OK) else self._state) as file:
            print(keys.certificate, keys.key, sep="", file=file, flush=True)
            self._context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        self._context.load_verify_locations(cadata=keys.authority)
        self._keys_id = keys.id

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32, "door"))
        await asyncio.start_server(
            self._receive, sock=self._socket, ssl=self._context, ssl_handshake_timeout=HANDSHAKE_S, backlog=1024
        )
        while True:
            silent = [member for member in self._members().values() if member.awaits_port()]
            await asyncio.gather(*(asyncio.to_thread(member.knock) for member in silent), return_exceptions=True)
            await asyncio.sleep(KNOCK_EVERY_S if silent else 4 * KNOCK_EVERY_S)

    def _hear_name(self, connection: object, name: str | None, _: object) -> int | None:
        # Failing the handshake lets the proxy try another replica, since it has sent nothing yet.
        label = self._asked[connection] = (name or "").partition(".")[0]
        known = label == SESSION_NAME or (label == FILES_NAME and self.keeper) or self._serving(label)
        return None if known else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

    def _serving(self, label: str) -> Reachable | None:
        member = self._members().get(int(label)) if label.isdecimal() else None
        return member if member and member.runs() and member.traffic.open < MAX_OPEN_REQUESTS else None

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        label = self._asked.get(writer.get_extra_info("ssl_object"), "")
        try:
            if label == SESSION_NAME:
                await serve_session(reader, writer, self._members)
            elif label == FILES_NAME and self.keeper:
                await serve_files(reader, writer, self.keeper.connect())
            elif member := self._serving(label):
                with member.traffic.request():
                    await _relay(member, reader, writer, self.stays)
        except (OSError, asyncio.IncompleteReadError):
            pass  # One side has left.
        except Exception:
            log.exception("A connection to a job broke.")
        finally:
            writer.close()


async def _relay(member: Reachable, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, stays: Stays) -> None:
    try:
        connection = await asyncio.to_thread(member.connect, timeout_s=CONNECT_S)
    except OSError:
        await reader.read(BLOCK_BYTES)  # A reply that comes before its request is taken for a fault.
        writer.write(_BAD_GATEWAY + _NO_ANSWER)
        return
    job_reader, job_writer = await asyncio.open_connection(sock=connection)
    stay = stays.open(writer, job_writer)

    async def pass_request() -> None:
        await _copy(reader, job_writer, stay)
        if reader.at_eof() or reader.exception():  # Otherwise the job has answered early, and its reply is still due.
            job_writer.transport.abort()

    request = asyncio.create_task(pass_request())
    try:
        await _copy(job_reader, writer)
    finally:
        stays.close(stay)
        request.cancel()
        job_writer.transport.abort()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, stay: Stay | None = None) -> None:
    with suppress(OSError):
        while data := await reader.read(BLOCK_BYTES):
            if stay:
                stay.hear(data)
            writer.write(data)
            await writer.drain()


def door_address(own_address: str, server_url: str) -> str:
    """A server on this very host needs no more than loopback."""
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(urlsplit(server_url).hostname, None)
        if not own_address and all(ip_address(address[0]).is_loopback for *_, address in found):
            return "127.0.0.1"
    return own_address or "0.0.0.0"


def _listen(address: str, port: int) -> socket.socket:
    if not port:
        with suppress(OSError):
            return _listen_on(address, DOOR_PORT)
    try:
        return _listen_on(address, port)
    except OSError as error:
        raise AgentError(f"Cannot listen on {address}, port {port}: {error}. Choose another --door-port.") from None


def _listen_on(address: str, port: int) -> socket.socket:
    # asyncio turns Nagle's delay off only where a socket names its protocol.
    listener = socket.socket(proto=socket.IPPROTO_TCP, fileno=socket.create_server((address, port)).detach())
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener
