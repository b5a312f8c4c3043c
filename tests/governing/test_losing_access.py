"""Each way of losing access closes each kind of socket. tests/gateway/test_stays.py has those through the gateway."""

import asyncio
import json

import pytest
from asgiref.sync import sync_to_async
from django.db import connections
from django.utils import timezone

from portal.live import guarded, sessions
from projects.models import AuditRecord
from tests.support.sockets import PATIENCE_S, Socket, run

LOSSES = {
    "role": lambda cast, api, web: api.manager.request("DELETE", "/projects/vision/members/viewer"),
    "deactivated": lambda cast, api, web: api.operator.change("/users/viewer", active=False),
    "revoked": lambda cast, api, web: api.viewer.request("DELETE", f"/tokens/{cast.viewer.tokens.get().pk}"),
    "expired": lambda cast, api, web: cast.viewer.tokens.update(expires_at=timezone.now()),
    "signed out": lambda cast, api, web: web.viewer.post("/sign-out/"),
}


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("loss", LOSSES)
def test_it_closes_the_loser_s_sockets_and_no_other(cast, api, web, host, monkeypatch, loss):
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 0)  # Other threads must let the database go.
    monkeypatch.setattr(guarded, "RECHECK_S", 0.1)
    host.start(job := api.owner.submit())
    session = {"cookie": f"sessionid={web.viewer.cookies['sessionid'].value}"}
    theirs = session if loss == "signed out" else {"authorization": f"Bearer {api.viewer.token}"}
    urls = [f"/ws/jobs/{job}/logs", f"/ws/changes?topics=job.{job}"]

    async def closing_codes():
        sockets = [*(Socket(url, **theirs) for url in urls), Socket(urls[0], authorization=f"Bearer {api.owner.token}")]
        for socket in sockets:
            assert await socket.connect()
            await socket.page()
        await sync_to_async(LOSSES[loss])(cast, api, web)
        codes = []
        for socket in sockets[:2]:
            while "code" not in (message := await socket.receive_output(PATIENCE_S)):
                pass
            codes.append(message["code"])
        assert await sockets[2].receive_nothing(0.3)
        for socket in sockets:
            await socket.disconnect()
        await sync_to_async(connections.close_all)()
        return codes

    assert run(closing_codes()) == [4403, 4403]
    assert [it.actor for it in AuditRecord.objects.filter(action="socket.closed")] == ["viewer"] * 2


@pytest.mark.django_db(transaction=True)
def test_a_command_that_is_held_back_until_its_token_is_revoked_is_refused(cast, api, host, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 0)
    host.start(job := api.owner.submit())

    async def answer():
        socket = Socket(f"/ws/jobs/{job}/session", authorization=f"Bearer {token}")
        assert await socket.connect()
        async with asyncio.timeout(PATIENCE_S):
            while not sessions._open["owner"]:
                await asyncio.sleep(0.01)
        await cast.owner.tokens.aupdate(revoked_at=timezone.now())
        await socket.send_input({"type": "websocket.receive", "bytes": b'\x03{"command": ["true"]}'})
        told = json.loads((await socket.receive_output(PATIENCE_S))["bytes"][1:])
        await socket.disconnect()
        await sync_to_async(connections.close_all)()
        return told["status"]

    token = api.owner.token
    assert run(answer()) == 401
    assert not AuditRecord.objects.filter(action="job.entered").exists()
