"""A job's log over a WebSocket. Lines always come from the database; Redis only says when to look."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from channels.db import DatabaseSyncToAsync
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.layers import get_channel_layer
from redis import RedisError

from portal.live.guarded import GuardedSocket
from projects.actor import Actor
from projects.errors import Invalid
from projects.sealing.keys import CannotOpen
from scheduler.jobs.logs import Page, read_page
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job
from scheduler.nudges import job_group

CANNOT_OPEN = 4409  # The same lines, asked for over HTTP, say why.
_PAGE_LINES = 2_000
_LOOK_EVERY_S = 2
_REST_S = 0.05
_readers = ThreadPoolExecutor(max_workers=4, thread_name_prefix="log-reader")


class NoSuchSocket(AsyncWebsocketConsumer):
    channel_layer_alias = None  # Redis's client can swallow the cancellation that should end the consumer.

    async def connect(self) -> None:
        await self.close()


class LogSocket(GuardedSocket):
    def admit(self, actor: Actor) -> None:
        self._job = get_job(actor, int(self.scope["url_route"]["kwargs"]["job_id"]))
        self._after = parse_qs(self.scope["query_string"].decode("latin-1")).get("after", ["0"])[0]
        if not re.fullmatch(r"[0-9]{1,9}", self._after):
            raise Invalid("Give a line's number.", field="after")

    async def serve(self) -> int | None:
        changed = asyncio.Event()
        listening = asyncio.create_task(_listen(self._job.pk, changed))
        try:
            await self._stream(self._job, int(self._after), changed)
        except CannotOpen:
            return CANNOT_OPEN
        finally:
            while listening.cancel():
                await asyncio.wait([listening], timeout=1)
        return None

    async def _stream(self, job: Job, after: int, changed: asyncio.Event) -> None:
        shown: Page | None = None
        while True:
            changed.clear()
            page = await _in_thread(read_page, job, after=after, limit=_PAGE_LINES)
            if page.lines or shown is None or (page.state, page.unfinished) != (shown.state, shown.unfinished):
                await self.send_json(page.as_json() | {"state": page.state})
            if page.complete:
                return
            shown, after = page, page.lines[-1].seq if page.lines else after
            if not page.has_more:
                await asyncio.sleep(_REST_S)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _LOOK_EVERY_S)


async def _in_thread(function: Any, *args: Any, **kwargs: Any) -> Any:
    return await DatabaseSyncToAsync(function, thread_sensitive=False, executor=_readers)(*args, **kwargs)


async def _listen(job_id: int, changed: asyncio.Event) -> None:
    layer = get_channel_layer()
    channel = await layer.new_channel()
    try:
        while True:
            try:
                await layer.group_add(job_group(job_id), channel)
                changed.set()
                while True:
                    await layer.receive(channel)
                    changed.set()
            except (RedisError, OSError):
                await asyncio.sleep(_LOOK_EVERY_S)
    finally:
        with suppress(RedisError, OSError):
            await layer.group_discard(job_group(job_id), channel)
