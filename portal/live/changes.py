"""Says "changed" to an open page, at most once a second, and nothing else."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from channels.db import DatabaseSyncToAsync
from channels.generic.websocket import AsyncJsonWebsocketConsumer

from portal.identity.sockets import socket_actor
from portal.live.hub import Ear, hub
from projects import changes
from projects.access import allowed_projects
from projects.actor import Actor
from projects.webhooks.queries import managed_webhooks
from scheduler.jobs.queries import visible_jobs

log = logging.getLogger(__name__)

MAX_TOPICS = 8
_REST_S = 1
_SPEAK_EVERY_S = 15
_NO_ACCESS, _SERVER_ERROR = 4403, 4500
_ONE_OF = {"project": allowed_projects, "job": visible_jobs, "webhook": managed_webhooks}
_checkers = ThreadPoolExecutor(max_workers=2, thread_name_prefix="changes")


def audible_topics(actor: Actor, asked: Iterable[str]) -> frozenset[str] | None:
    """None if any is unknown, or is about something that the actor may not see."""
    topics = set(asked)
    if actor.user is None or len(topics) > MAX_TOPICS:
        return None
    for topic in topics - {changes.POOL, changes.ALERTS, changes.MY_PROJECTS}:
        found = re.fullmatch(r"([a-z]+)\.([0-9]{1,18})", topic)
        if not found or found[1] not in _ONE_OF or not _ONE_OF[found[1]](actor).filter(pk=found[2]).exists():
            return None
    if changes.MY_PROJECTS in topics:
        topics.update(map(changes.project_topic, allowed_projects(actor).values_list("id", flat=True)))
    return frozenset(topics)


class ChangesSocket(AsyncJsonWebsocketConsumer):
    channel_layer_alias = None  # The hub listens, and outlasts a Redis that is away.
    _task: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        if (topics := await self._topics()) is None:
            await self.close()
            return
        await self.accept()
        self._task = asyncio.create_task(self._tell_then_close(Ear(topics)))

    async def receive(self, **_: Any) -> None:
        """The stream goes one way."""

    async def disconnect(self, code: int) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _topics(self) -> frozenset[str] | None:
        def check() -> frozenset[str] | None:
            asked = parse_qs(self.scope["query_string"].decode("latin-1")).get("topics", [""])[0]
            actor = socket_actor(self.scope)
            return audible_topics(actor, filter(None, asked.split(","))) if actor else None

        return await DatabaseSyncToAsync(check, thread_sensitive=False, executor=_checkers)()

    async def _tell_then_close(self, ear: Ear) -> None:
        try:
            with hub.hearing(ear):
                await self._tell(ear)
            await self.close(_NO_ACCESS)
        except OSError:
            pass  # The reader has left.
        except Exception:
            log.exception("A page's socket broke")
            await self.close(_SERVER_ERROR)

    async def _tell(self, ear: Ear) -> None:
        ear.changed.set()  # Anything may have happened since the page was made.
        checked_at = time.monotonic()
        while True:
            changed = ear.changed.is_set()
            ear.changed.clear()
            await self.send_json({"changed": changed})
            await asyncio.sleep(_REST_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SPEAK_EVERY_S - _REST_S):
                    await ear.changed.wait()
            if time.monotonic() - checked_at > 10:
                if (topics := await self._topics()) is None:
                    return
                ear.topics, checked_at = topics, time.monotonic()
