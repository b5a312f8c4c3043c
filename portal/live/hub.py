"""One listener to the channel layer for the whole process, which wakes the sockets that a change concerns."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from channels.layers import get_channel_layer
from redis import RedisError

from projects.changes import GROUP

_RETRY_S = 2
_REJOIN_S = 60  # Redis may have restarted unnoticed, and a group forgets its members after a day.


@dataclass(eq=False, slots=True)
class Ear:
    topics: frozenset[str]
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Hub:
    def __init__(self) -> None:
        self._ears: set[Ear] = set()
        self._listener: asyncio.Task[None] | None = None

    @contextmanager
    def hearing(self, ear: Ear) -> Iterator[None]:
        if not self._ears:
            self._listener = asyncio.create_task(self._listen())
        self._ears.add(ear)
        try:
            yield
        finally:
            self._ears.remove(ear)
            if not self._ears and self._listener:
                _cancel(self._listener)

    async def _listen(self) -> None:
        layer = get_channel_layer()
        channel = await layer.new_channel()
        was_deaf = True
        try:
            while True:
                try:
                    await layer.group_add(GROUP, channel)
                    if was_deaf:
                        self._wake(None)
                    was_deaf = False
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_REJOIN_S):
                            while True:
                                self._wake(set((await layer.receive(channel))["topics"]))
                except (RedisError, OSError):
                    was_deaf = True
                    await asyncio.sleep(_RETRY_S)
        finally:
            with suppress(RedisError, OSError):
                await layer.group_discard(GROUP, channel)

    def _wake(self, topics: set[str] | None) -> None:
        for ear in self._ears:
            if topics is None or not topics.isdisjoint(ear.topics):
                ear.changed.set()


def _cancel(task: asyncio.Task[None]) -> None:
    """Until it has ended: before Python 3.12, redis-py can swallow a cancellation."""
    if task.cancel():
        task.get_loop().call_later(1, _cancel, task)


hub = Hub()
