"""Says "changed" to an open page, at most once a second, and nothing else."""

import asyncio
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from django.db.models import QuerySet

from portal.live.guarded import GuardedSocket
from portal.live.hub import Ear, hub
from projects import changes
from projects.access import allowed_projects
from projects.actor import Actor
from projects.errors import Forbidden
from projects.webhooks.queries import managed_webhooks
from scheduler.jobs.queries import visible_jobs

MAX_TOPICS = 8
_REST_S = 1
_SPEAK_EVERY_S = 15
_ONE_OF: dict[str, Callable[[Actor], QuerySet[Any]]] = {
    "project": allowed_projects,
    "job": visible_jobs,
    "webhook": managed_webhooks,
}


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


class ChangesSocket(GuardedSocket):
    def admit(self, actor: Actor) -> None:
        asked = parse_qs(self.scope["query_string"].decode("latin-1")).get("topics", [""])[0]
        if (topics := audible_topics(actor, filter(None, asked.split(",")))) is None:
            raise Forbidden("There is no such topic that you can see.")
        self._topics = topics

    async def serve(self) -> None:
        ear = Ear(self._topics)
        ear.changed.set()  # Anything may have happened since the page was made.
        with hub.hearing(ear):
            while True:
                changed = ear.changed.is_set()
                ear.changed.clear()
                await self.send_json({"changed": changed})
                await asyncio.sleep(_REST_S)
                ear.topics = self._topics
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SPEAK_EVERY_S - _REST_S):
                        await ear.changed.wait()
