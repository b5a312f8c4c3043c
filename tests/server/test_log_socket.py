import asyncio

import pytest
from asgiref.sync import sync_to_async
from cryptography.fernet import Fernet
from django.db import connections

from portal.live import guarded, logs
from projects.actor import SYSTEM
from projects.services.roles import remove_role
from tests.support.sockets import PATIENCE_S, Socket, run

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def job_id(api, host, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 0)  # Other threads must let the database go.
    job_id = api.owner.submit()
    host.start(job_id)
    host.print(job_id, "one", "two")
    return job_id


def test_a_socket_resumes_follows_and_closes_after_the_last_line(api, host, job_id, monkeypatch):
    monkeypatch.setattr(logs, "_LOOK_EVERY_S", 3600)  # Only a nudge through Redis can bring the later lines.
    reader = f"Bearer {api.viewer.token}"

    async def follow():
        stream = Socket(f"/ws/jobs/{job_id}/logs?after=1", authorization=reader)
        assert await stream.connect()
        pages = [await stream.page()]
        await sync_to_async(host.print)(job_id, "three", offset=2)
        await sync_to_async(host.finish)(job_id)
        while not pages[-1]["complete"]:
            pages.append(await stream.page())
        assert (await stream.receive_output(PATIENCE_S))["code"] == 1000
        await stream.disconnect()
        return pages

    pages = asyncio.run(follow())
    assert [(line["seq"], line["text"]) for page in pages for line in page["results"]] == [(2, "two"), (3, "three")]
    assert pages[-1]["state"] == "succeeded"


def test_a_missing_key_closes_the_socket_with_a_code_of_its_own(api, job_id, settings):
    settings.GPUYARD_ENCRYPTION_KEYS = [Fernet.generate_key().decode()]
    reader = f"Bearer {api.viewer.token}"

    async def closing_code():
        stream = Socket(f"/ws/jobs/{job_id}/logs", authorization=reader)
        assert await stream.connect()
        closed = await stream.receive_output(PATIENCE_S)
        await stream.disconnect()
        return closed["code"]

    assert run(closing_code()) == 4409


def test_who_may_open_a_socket(api, cast, client, job_id):
    client.force_login(cast.viewer)
    session = {"cookie": f"sessionid={client.session.session_key}", "host": "yard.test"}
    tries = [
        ({}, False),
        ({"authorization": f"Bearer {api.outsider.token}"}, False),
        (session | {"origin": "https://elsewhere.test"}, False),
        (session | {"origin": "https://yard.test"}, True),
    ]

    async def opens(headers):
        stream = Socket(f"/ws/jobs/{job_id}/logs", **headers)
        accepted = await stream.connect()
        await stream.disconnect()
        return accepted

    assert [asyncio.run(opens(headers)) for headers, _ in tries] == [expected for _, expected in tries]


def test_losing_the_role_closes_the_socket(api, cast, job_id, monkeypatch):
    monkeypatch.setattr(guarded, "RECHECK_S", 0.05)
    reader = f"Bearer {api.viewer.token}"

    async def closing_code():
        stream = Socket(f"/ws/jobs/{job_id}/logs", authorization=reader)
        await stream.connect()
        await stream.page()
        await sync_to_async(remove_role)(actor=SYSTEM, user=cast.viewer, scope=cast.vision)
        closed = await stream.receive_output(PATIENCE_S)
        await stream.disconnect()
        return closed["code"]

    assert asyncio.run(closing_code()) == 4403
