"""Carries hints to Redis on a thread of its own, which merges repeats and keeps a slow Redis out of every request."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from django.db import transaction
from kombu.exceptions import KombuError
from redis import RedisError

log = logging.getLogger(__name__)

Hint = TypeVar("Hint", bound=Hashable)


class Courier(Generic[Hint]):
    def __init__(self, deliver: Callable[[set[Hint], asyncio.AbstractEventLoop], None], rest_s: float = 0) -> None:
        self._deliver, self._rest_s = deliver, rest_s
        self._waiting: set[Hint] = set()
        self._arrived = threading.Condition()
        self._thread: threading.Thread | None = None

    def post_after_commit(self, *hints: Hint) -> None:
        transaction.on_commit(partial(self._post, hints))

    def _post(self, hints: tuple[Hint, ...]) -> None:
        with self._arrived:
            self._waiting.update(hints)
            self._arrived.notify()
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._deliver_forever, name="courier", daemon=True)
                self._thread.start()

    def _deliver_forever(self) -> None:
        loop = asyncio.new_event_loop()  # One loop for good, since the channel layer keeps its connections by loop.
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._waiting)
                hints, self._waiting = self._waiting, set()
            try:
                self._deliver(hints, loop)
                time.sleep(self._rest_s)
            except (RedisError, KombuError, OSError) as error:
                log.warning("Redis cannot be reached, so changes are noticed later than usual: %s", error)
                time.sleep(1)
