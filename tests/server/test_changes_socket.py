"""The socket that tells a page to fetch itself."""

import asyncio
import time

import pytest
from asgiref.sync import sync_to_async
from channels.layers import get_channel_layer
from django.db import connections

from portal.live import changes as socket
from projects import changes
from projects.actor import Actor
from tests.support.sockets import Socket, run


def test_a_reader_hears_only_of_what_they_may_see(cast, api, host):
    job, viewer = api.owner.submit(), Actor.of(cast.viewer)
    own, other = changes.project_topic(cast.vision.pk), changes.project_topic(cast.speech.pk)
    assert socket.audible_topics(viewer, ["projects", f"job.{job}"]) == {"projects", own, f"job.{job}"}
    assert socket.audible_topics(Actor.of(cast.outsider), [f"job.{job}"]) is None
    for asked in ([other], ["nonsense"], ["job.x"], ["user.1"], [f"job.{'0' * n}{job}" for n in range(9)]):
        assert socket.audible_topics(viewer, asked) is None, asked


@pytest.mark.django_db(transaction=True)
def test_a_burst_of_changes_is_one_bare_notice_to_those_it_concerns(api, cast, host, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 0)  # Other threads must let the database go.
    monkeypatch.setattr(socket, "_SPEAK_EVERY_S", 3600)
    monkeypatch.setattr(socket, "_REST_S", 0.5)
    tokens = [api.viewer.token, api.outsider.token, api.owner.token]

    async def until_quiet(stream):
        heard = []
        while not await stream.receive_nothing(1.5):
            heard.append(await stream.page())
        return heard

    async def announce_often():
        """Past the sender, which would merge them."""
        for _ in range(50):
            news = {"type": "changed", "topics": [changes.project_topic(cast.vision.pk)]}
            await get_channel_layer().group_send(changes.GROUP, news)
            await asyncio.sleep(0.01)

    async def listen():
        ours, theirs = (Socket("/ws/changes?topics=projects", authorization=f"Bearer {it}") for it in tokens[:2])
        for stream in (ours, theirs):
            assert await stream.connect()
            assert await stream.page() == {"changed": True}
        await asyncio.gather(until_quiet(ours), until_quiet(theirs))
        await sync_to_async(api.owner.submit)()
        first = await ours.page()
        began = time.monotonic()
        await announce_often()
        burst = [await ours.page(), *await until_quiet(ours)]
        rests = (time.monotonic() - began) / 0.5
        elsewhere = await theirs.receive_nothing(0.1)
        await ours.disconnect()
        await theirs.disconnect()
        return first, len(burst) <= rests, elsewhere

    assert run(listen()) == ({"changed": True}, True, True)
