"""A command in a member, or a connection to one of its ports, carried in frames."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from agents.door.members import Reachable
from agents.errors import CannotEnter
from agents.protocol import FRAME_HEAD, MAX_FRAME_BYTES, Channel, Notice, SessionRequest, Size, frame
from agents.runtimes.driver import Visit

BLOCK_BYTES = 2**16
CONNECT_S = 5
PULSE_S = 15


class _Frames:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def receive(self) -> tuple[int, bytes]:
        channel, length = FRAME_HEAD.unpack(await self._reader.readexactly(FRAME_HEAD.size))
        if length > MAX_FRAME_BYTES:
            raise ConnectionError("The frame is too long.")
        return channel, await self._reader.readexactly(length)

    async def send(self, channel: int, data: bytes) -> None:
        self._writer.write(frame(channel, data))
        await self._writer.drain()

    async def tell(self, notice: Notice) -> None:
        await self.send(Channel.CONTROL, notice.model_dump_json(exclude_defaults=True).encode())


async def serve_session(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, members: Callable[[], Mapping[int, Reachable]]
) -> None:
    frames = _Frames(reader, writer)
    request = SessionRequest.model_validate_json((await frames.receive())[1])
    member = members().get(request.member)
    try:
        if member is None or not member.runs():
            raise CannotEnter("The job is not running any more.")
        if request.port:
            await _forward(frames, member, request.port)
        else:
            await _run(frames, await asyncio.to_thread(member.enter, request.command, request.terminal))
    except CannotEnter as error:
        await frames.tell(Notice(error=str(error)[:2_000]))


async def _forward(frames: _Frames, member: Reachable, port: int) -> None:
    try:
        connection = await asyncio.to_thread(member.connect, port, timeout_s=CONNECT_S)
    except OSError as error:
        refused = isinstance(error, ConnectionRefusedError)
        raise CannotEnter(
            f"Nothing in the job listens on port {port}." if refused else f"Port {port} cannot be reached: {error}."
        ) from None
    reader, writer = await asyncio.open_connection(sock=connection)

    async def inward() -> None:
        while True:
            channel, data = await frames.receive()
            if channel == Channel.INPUT and not writer.is_closing():
                with suppress(OSError):  # What the job has already sent is still due.
                    writer.write(data) if data else writer.write_eof()
                    await writer.drain()

    async def outward() -> None:
        with suppress(ConnectionResetError):
            while data := await reader.read(BLOCK_BYTES):
                await frames.send(Channel.OUTPUT, data)
        await frames.send(Channel.OUTPUT, b"")
        await asyncio.Event().wait()  # The other direction may go on.

    try:
        await _converse(frames, inward(), outward())
    finally:
        writer.close()


async def _run(frames: _Frames, visit: Visit) -> None:
    loop, threads = asyncio.get_running_loop(), ThreadPoolExecutor(3, "visit")

    async def inward() -> None:
        while True:
            channel, data = await frames.receive()
            with suppress(OSError, ValueError):  # The command has closed its input, or the size is none.
                if channel == Channel.CONTROL:
                    await loop.run_in_executor(threads, visit.resize, Size.model_validate_json(data))
                elif channel == Channel.INPUT:
                    await loop.run_in_executor(threads, visit.write, data)

    async def outward() -> None:
        while output := await loop.run_in_executor(threads, visit.read):
            await frames.send(*output)
        await frames.tell(Notice(exit_code=await loop.run_in_executor(threads, visit.wait)))

    try:
        await _converse(frames, inward(), outward())
    finally:
        threads.submit(visit.hang_up)
        threads.shutdown(wait=False)


async def _converse(frames: _Frames, *directions: Coroutine[Any, Any, None]) -> None:
    async def pulse() -> None:
        # A caller that has gone is noticed only by writing to it, while its input waits for a job that reads none.
        while True:
            await asyncio.sleep(PULSE_S)
            await frames.tell(Notice())

    await frames.tell(Notice(opened=True))
    tasks = [asyncio.create_task(work) for work in (*directions, pulse())]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    for error in [task.exception() for task in done]:
        if error:
            raise error
