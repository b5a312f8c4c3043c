"""Sockets that close when their reader loses access: a role removed, a token revoked or expired, a sign-out."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from channels.db import DatabaseSyncToAsync
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.db import Error as DatabaseError

from portal.identity.refusals import note_socket_refusal
from portal.identity.sockets import socket_actor
from projects.actor import Actor
from projects.errors import Refusal, Unauthenticated

log = logging.getLogger(__name__)

RECHECK_S = 3
UNCHECKED_AT_MOST_S = 60
NO_ACCESS, SERVER_ERROR = 4403, 4500
_threads = ThreadPoolExecutor(max_workers=3, thread_name_prefix="socket-guard")
_T = TypeVar("_T")


class GuardedSocket(AsyncJsonWebsocketConsumer):
    """A subclass writes `admit` and `serve`. What the reader sends is dropped, unless it overrides `receive`."""

    # A consumer listens to the layer by itself, since Channels would drop the socket whenever Redis is away.
    channel_layer_alias = None
    actor: Actor  # As of the latest check.
    _tasks: tuple[asyncio.Task[None], ...] = ()

    def admit(self, actor: Actor) -> None:
        """Raise a Refusal unless the actor may be here. It runs in a thread: before the handshake, and then often."""
        raise NotImplementedError

    async def serve(self) -> int | None:
        """Runs until the reader leaves or loses access. If it returns, the socket closes with that code."""
        raise NotImplementedError

    async def connect(self) -> None:
        try:
            await checked(self.scope, self._admit)
        except Refusal:
            await self.close()
            return
        await self.accept()
        self._tasks = tuple(asyncio.create_task(self._close_after(work)) for work in (self.serve, self._guard))

    async def receive(self, *_: Any, **__: Any) -> None:
        """The stream goes one way."""

    async def disconnect(self, code: int) -> None:
        await self._stop()

    def _admit(self, actor: Actor) -> None:
        self.admit(actor)
        self.actor = actor

    async def _guard(self) -> int:
        with suppress(Refusal):
            await until_refused(self.scope, self._admit)
        return NO_ACCESS

    async def _close_after(self, work: Callable[[], Awaitable[int | None]]) -> None:
        try:
            code = await work()
        except OSError:
            return  # The reader has left.
        except Exception:
            log.exception("The socket at %s broke", self.scope["path"])
            code = SERVER_ERROR
        await self._stop()
        with suppress(OSError, RuntimeError):
            await self.close(code or 1000)

    async def _stop(self) -> None:
        # Before Python 3.12, `wait_for` swallows a cancellation that arrives together with its result.
        while running := [task for task in self._tasks if task is not asyncio.current_task() and task.cancel()]:
            await asyncio.wait(running, timeout=1)


async def checked(scope: Any, admit: Callable[[Actor], _T], *, is_open: bool = False) -> _T:
    """Reads the socket's credentials afresh, and asks `admit`. A refusal is audited, and raised."""
    return await DatabaseSyncToAsync(_check, thread_sensitive=False, executor=_threads)(scope, admit, is_open)


async def until_refused(scope: Any, admit: Callable[[Actor], object]) -> None:
    """Ends only by raising. A short outage of the database closes nothing, but a long one does."""
    checked_at = time.monotonic()
    while True:
        await asyncio.sleep(RECHECK_S)
        try:
            await checked(scope, admit, is_open=True)
            checked_at = time.monotonic()
        except DatabaseError:
            if time.monotonic() - checked_at > UNCHECKED_AT_MOST_S:
                raise


def _check(scope: Any, admit: Callable[[Actor], _T], is_open: bool) -> _T:
    try:
        if (actor := socket_actor(scope)) is None:
            raise Unauthenticated("You are not signed in, or your token is wrong, revoked or expired.")
        scope["actor"] = actor  # Kept, to say whose socket it was once the credentials have lapsed.
        return admit(actor)
    except Refusal as refusal:
        note_socket_refusal(scope, refusal, was_open=is_open)
        raise
