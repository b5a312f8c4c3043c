"""A command in a job, or a connection to one of its ports, over a WebSocket. docs/api.md describes the messages."""

import asyncio
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from channels.db import DatabaseSyncToAsync
from django.db import Error as DatabaseError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agents.protocol import (
    FRAME_HEAD,
    MAX_FRAME_BYTES,
    SESSION_NAME,
    Channel,
    Notice,
    Port,
    SessionRequest,
    Size,
    frame,
)
from portal.live.guarded import checked, until_refused
from projects.actor import Actor
from projects.errors import Invalid, Refusal, TooLarge
from scheduler.errors import CannotEnter
from scheduler.gateway import visits
from scheduler.gateway.access import require_entry
from scheduler.gateway.doors import Doorway
from scheduler.gateway.notebooks import note_activity
from scheduler.gateway.queries import is_notebook
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job

MAX_SESSIONS_EACH = 200
_FIRST_MESSAGE_S = 20
_AGENT_SILENCE_S = 60
_threads = ThreadPoolExecutor(max_workers=2, thread_name_prefix="session")
_open: Counter[str] = Counter()

_Argument = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=100_000)]


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    command: Annotated[list[_Argument], Field(max_length=1_000)] = []
    terminal: Size | None = None
    port: Port | None = None
    rank: Annotated[int, Field(ge=0, lt=2**31)] = 0
    task: Annotated[int, Field(ge=0, lt=2**31)] | None = None


class _Left(Exception):
    """The user has gone."""


async def session_socket(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "websocket.accept"})  # A browser is never told why a handshake failed.
    session = _Session(scope, receive, send)
    with suppress(_Left):
        try:
            await session.run()
        except Refusal as refusal:
            await session.tell(error=str(refusal), code=refusal.code, status=refusal.status)
        await session.send({"type": "websocket.close"})


class _Session:
    def __init__(self, scope: Any, receive: Any, send: Any) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._exit_code: int | None = None
        self._used = False

    async def run(self) -> None:
        actor, job = await checked(self._scope, self._admit)
        if _open[actor.name] >= MAX_SESSIONS_EACH:
            raise CannotEnter(f"You have {MAX_SESSIONS_EACH} shells and forwarded connections open. Close some.")
        _open[actor.name] += 1
        try:
            asked = await self._request()
            await checked(self._scope, self._admit, is_open=True)  # The request may have been held back until now.
            await self._visit(actor, job, asked)
        finally:
            _open[actor.name] -= 1

    async def send(self, message: dict[str, Any]) -> None:
        try:
            await self._send(message)
        except (OSError, RuntimeError):
            raise _Left from None

    async def tell(self, **notice: object) -> None:
        await self.send({"type": "websocket.send", "bytes": bytes([Channel.CONTROL]) + json.dumps(notice).encode()})

    def _admit(self, actor: Actor) -> tuple[Actor, Job]:
        job = get_job(actor, int(self._scope["url_route"]["kwargs"]["job_id"]))
        require_entry(actor, job)
        return replace(actor, address=(self._scope.get("client") or [None])[0]), job

    async def _message(self) -> tuple[int, bytes]:
        message = await self._receive()
        if message["type"] != "websocket.receive":
            raise _Left
        if not (data := message.get("bytes")) or data[0] not in (Channel.INPUT, Channel.CONTROL):
            raise Invalid("A message is binary, and begins with the byte of its channel.")
        if len(data) > MAX_FRAME_BYTES:
            raise TooLarge(f"A message has at most {MAX_FRAME_BYTES:,} bytes.")
        return data[0], data[1:]

    async def _request(self) -> _Asked:
        try:
            async with asyncio.timeout(_FIRST_MESSAGE_S):
                return _Asked.model_validate_json((await self._message())[1])
        except TimeoutError:
            raise Invalid("The first message did not come.") from None
        except ValidationError as error:
            raise Invalid.of((".".join(map(str, it["loc"])), it["msg"]) for it in error.errors()[:10]) from None

    async def _visit(self, actor: Actor, job: Job, asked: _Asked) -> None:
        who = {"actor": actor, "job": job}
        where = {"task": asked.task, "rank": asked.rank}
        if asked.port:
            await self._relay(await _in_thread(visits.forward_port, **who, **where, port=asked.port), asked)
            return
        terminal, began = asked.terminal is not None, time.monotonic()
        doorway = await _in_thread(visits.enter_job, **who, **where, command=asked.command, terminal=terminal)
        try:
            await self._relay(doorway, asked)
        finally:
            await _in_thread(visits.leave_job, **who, exit_code=self._exit_code, seconds=time.monotonic() - began)

    async def _relay(self, doorway: Doorway, asked: _Asked) -> None:
        try:
            reader, writer = await doorway.open(SESSION_NAME)
        except OSError:
            raise CannotEnter(
                f"The agent on {doorway.node} does not answer at {doorway.address}. "
                "It may be restarting, or a firewall may be in the way."
            ) from None
        request = SessionRequest(
            member=doorway.member_id, port=asked.port, command=asked.command, terminal=asked.terminal
        )
        writer.write(frame(Channel.CONTROL, request.model_dump_json().encode()))
        work = (self._outward(reader, asked), self._inward(writer), self._watch(asked))
        tasks = [asyncio.create_task(each) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            next(task for task in tasks if task in done).result()
        except (OSError, asyncio.IncompleteReadError, ValidationError):
            raise CannotEnter(f"The job has ended, or the connection to {doorway.node} broke.") from None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            writer.close()

    async def _inward(self, writer: asyncio.StreamWriter) -> None:
        while True:
            message = await self._message()
            self._used = True
            with suppress(OSError):  # The command's last output may still be on its way out.
                if not writer.is_closing():
                    writer.write(frame(*message))
                    await writer.drain()

    async def _outward(self, reader: asyncio.StreamReader, asked: _Asked) -> None:
        while self._exit_code is None:
            async with asyncio.timeout(_AGENT_SILENCE_S):
                channel, length = FRAME_HEAD.unpack(await reader.readexactly(FRAME_HEAD.size))
                if length > MAX_FRAME_BYTES:
                    raise ConnectionError
                data = await reader.readexactly(length)
            if channel == Channel.CONTROL:
                notice = Notice.model_validate_json(data)
                if notice.error:
                    await self.tell(
                        error=notice.error, code="port_closed" if asked.port else CannotEnter.code, status=409
                    )
                    return
                self._exit_code = notice.exit_code
            else:
                self._used = True
            await self.send({"type": "websocket.send", "bytes": bytes([channel]) + data})

    async def _watch(self, asked: _Asked) -> None:
        """Ends the session when its user loses the right, and keeps a notebook up while its shell is in use."""

        def check(actor: Actor) -> None:
            _, job = self._admit(actor)
            if self._used and not asked.port and is_notebook(job):
                note_activity(job)
            self._used = False

        try:
            await until_refused(self._scope, check)
        except DatabaseError:
            raise CannotEnter("The database has been away for too long to tell whether you may stay.") from None


async def _in_thread(function: Any, *args: Any, **kwargs: Any) -> Any:
    return await DatabaseSyncToAsync(function, thread_sensitive=False, executor=_threads)(*args, **kwargs)
