"""Runs each node's syncs when they are due, on a few threads, and never two of one node at once."""

import heapq
import logging
import math
import threading

from agents import clock, journal
from agents.node import Node

log = logging.getLogger(__name__)

MAX_THREADS = 8
PAUSE_AFTER_BUG_S = 2
# A few syncs may follow each other at once. In a longer run they keep apart, so that one tells of many members.
SYNCS_AT_ONCE, SYNCS_APART_S = 6, 0.25
# Quick answers show a server with time to spare, so a sync that takes `t` needs only `3 t`, but no less than this.
QUICK_SYNCS_APART_S, _APART_PER_S = 0.15, 3


class SyncLoop:
    def __init__(self, max_threads: int = MAX_THREADS) -> None:
        self._max_threads = max_threads
        self._nodes: dict[str, Node] = {}
        self._due: dict[str, float] = {}
        self._queue: list[tuple[float, str]] = []  # an entry that differs from `_due` is out of date
        self._syncing: set[str] = set()
        self._rested_at: dict[str, float] = {}
        self._changed = threading.Condition()
        self._stopped = False
        self._threads = 0

    def start(self, nodes: list[Node]) -> None:
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        with self._changed:
            self._nodes[node.name] = node
            if self._threads < min(len(self._nodes), self._max_threads):
                self._threads += 1
                threading.Thread(target=self._work, name="sync", daemon=True).start()
        self.wake(node.name)

    def remove_if_empty(self, name: str) -> bool:
        """A node stays while it holds a member, or may be given one by a sync that is under way."""
        with self._changed:
            if name in self._syncing or self._nodes[name].holds_members:
                return False
            del self._nodes[name]
            self._due.pop(name, None)
            self._rested_at.pop(name, None)
            return True

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def wake(self, name: str, at: float | None = None) -> None:
        """Has the node sync by `at`, or now, unless it has just synced often. One during a sync causes another."""
        at = clock.now() if at is None else at
        with self._changed:
            at = max(at, self._rested_at.get(name, -math.inf) - (SYNCS_AT_ONCE - 1) * SYNCS_APART_S)
            if name in self._nodes and at < self._due.get(name, math.inf):
                self._due[name] = at
                if name not in self._syncing:
                    self._enqueue(name)

    def _enqueue(self, name: str) -> None:
        heapq.heappush(self._queue, (self._due[name], name))
        self._changed.notify()

    def _work(self) -> None:
        while node := self._take():
            began = clock.now()
            try:
                with journal.about(node=node.name):
                    pause = node.sync()
            except Exception:
                log.exception("The sync of %s failed.", node.name, extra={"node": node.name})
                pause = PAUSE_AFTER_BUG_S
            apart_s = max(QUICK_SYNCS_APART_S, _APART_PER_S * (clock.now() - began))
            with self._changed:
                self._rested_at[node.name] -= max(SYNCS_APART_S - apart_s, 0)
                self._syncing.remove(node.name)
                self._due[node.name] = min(self._due.get(node.name, math.inf), clock.now() + pause)
                self._enqueue(node.name)

    def _take(self) -> Node | None:
        with self._changed:
            while not self._stopped:
                if not self._queue:
                    self._changed.wait()
                    continue
                at, name = self._queue[0]
                if self._due.get(name) != at or name in self._syncing:
                    heapq.heappop(self._queue)
                elif (early_s := at - clock.now()) > 0:
                    self._changed.wait(early_s)
                else:
                    heapq.heappop(self._queue)
                    del self._due[name]
                    self._syncing.add(name)
                    self._rested_at[name] = max(self._rested_at.get(name, at), clock.now()) + SYNCS_APART_S
                    self._changed.notify()  # Another thread must now watch the head of the queue.
                    return self._nodes[name]
        return None
