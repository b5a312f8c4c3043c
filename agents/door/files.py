"""Carries a request about a volume's files between the server and the keeper."""

import asyncio
import socket
from contextlib import suppress

BLOCK_BYTES = 2**18
LINGER_S = 10

# Once the server has left, nothing else keeps a task that waits on one of these from the garbage collector.
_waiting: set[asyncio.StreamReader] = set()


async def serve_files(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, keeper: socket.socket) -> None:
    keeper_reader, keeper_writer = await asyncio.open_connection(sock=keeper, limit=BLOCK_BYTES)

    async def inward() -> None:
        with suppress(OSError):
            while data := await reader.read(BLOCK_BYTES):
                if not keeper_writer.is_closing():
                    with suppress(OSError):
                        keeper_writer.write(data)
                        await keeper_writer.drain()
        with suppress(OSError):
            keeper_writer.write_eof()

    request = asyncio.create_task(inward())
    _waiting.add(keeper_reader)
    try:
        while data := await keeper_reader.read(BLOCK_BYTES):
            writer.write(data)
            await writer.drain()
        # To close while an upload still arrives could lose the reply that refuses it.
        await asyncio.wait([request], timeout=LINGER_S)
    finally:
        _waiting.discard(keeper_reader)
        request.cancel()
        keeper_writer.transport.abort()
