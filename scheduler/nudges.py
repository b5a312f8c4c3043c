"""Hints that something changed, sent through Redis after the commit.

Every receiver also looks by itself on a timer, so a hint may be lost.
"""

import asyncio
from contextlib import suppress
from itertools import compress

from channels.layers import get_channel_layer
from redis import RedisError, ResponseError

from agents import journal
from agents.protocol import SYNC_TASK
from projects import changes
from projects.courier import Courier
from scheduler.inventory import broker

TICK_TASK = "scheduler.tick"
TICK_QUEUE = "scheduler"
_TICK_ASKED = "gpuyard:tick-asked"

_Hint = tuple[str, int, str]


def ask_for_tick() -> None:
    _after_commit(("tick", 0, journal.ids.get().get("request_id", "")))
    changes.announce(changes.POOL)  # What matters to the scheduler shows on the pool's pages.


def ask_to_sync(agent_id: int, node_name: str) -> None:
    _after_commit(("sync", agent_id, node_name))


def announce_job(job_id: int) -> None:
    announce_log(job_id)  # Its readers also learn when the job ends.
    changes.announce(changes.job_topic(job_id))


def announce_log(job_id: int) -> None:
    _tell_readers(job_id)


def job_group(job_id: int) -> str:
    return f"job.{job_id}"


def tick_begins() -> None:
    """From here on, a change needs another tick."""
    with suppress(RedisError):
        broker.connection().delete(_TICK_ASKED)


def _deliver(hints: set[_Hint], loop: asyncio.AbstractEventLoop) -> None:
    ticks = [hint for hint in hints if hint[0] == "tick"]  # They differ only in the request that asked.
    for hint in sorted(hints.difference(ticks[1:])):
        _deliver_one(hint)


def _deliver_one(hint: _Hint) -> None:
    kind, number, name = hint
    if kind == "tick":
        if broker.connection().set(_TICK_ASKED, 1, nx=True, ex=2):
            broker.send_task(TICK_TASK, key=TICK_QUEUE, request_id=name)
    else:
        # A host can spoil its own queue's key, and that must not cost the others their hints.
        with suppress(ResponseError):
            broker.send_task(SYNC_TASK, name, key=broker.key_prefix(number) + broker.AGENT_QUEUE)


def _wake_readers(job_ids: set[int], loop: asyncio.AbstractEventLoop) -> None:
    """Few jobs have a reader, and asking about them all at once costs less than one message."""
    layer, groups = get_channel_layer(), list(map(job_group, job_ids))
    asked = broker.connection().pipeline(transaction=False)
    for group in groups:
        asked.exists(f"{layer.prefix}:group:{group}")
    for group in compress(groups, asked.execute()):
        loop.run_until_complete(layer.group_send(group, {"type": "job.changed"}))


_after_commit = Courier(_deliver).post_after_commit
# A courier of its own, so that a printed line never waits behind the hints for a thousand nodes.
_tell_readers = Courier(_wake_readers, rest_s=0.03).post_after_commit
