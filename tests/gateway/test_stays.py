"""What is already passing through the real Traefik and a real agent ends when its caller loses access."""

import json
from contextlib import contextmanager

import pytest
import requests
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.gateway import service_url

PATIENCE_S = 120


def test_revoking_a_token_ends_its_socket_stream_shell_and_forward_and_no_other_s(stack, echoes):
    job, made = echoes[1], stack.api("POST", "tokens", {"name": "short-lived"})
    url, port = service_url(stack, job), stack.request("GET", service_url(stack, job)).json()["port"]

    def socket(address, token=made["token"]):
        headers = {"Authorization": f"Bearer {token}", "X-GPUyard-Stay": "made-up"}
        return connect(address.replace("http", "ws", 1), additional_headers=headers, proxy=None)

    @contextmanager
    def session(**asked):
        with socket(f"{stack.url}/ws/jobs/{job}/session") as opened:
            opened.send(b"\x03" + json.dumps(asked).encode())
            assert json.loads(opened.recv(PATIENCE_S)[1:])["opened"]
            yield opened

    # A header that `Connection` names is one that a proxy drops.
    shaking_off = {"Authorization": f"Bearer {made['token']}", "Connection": "keep-alive, X-GPUyard-Stay"}
    with (
        socket(url) as theirs,
        socket(url, stack.token) as others,
        session(command=["sleep", "600"]) as shell,
        session(port=port) as forward,
        requests.get(url + "stream", headers=shaking_off, stream=True, timeout=PATIENCE_S) as reply,
    ):
        lines = reply.iter_lines(chunk_size=1)
        theirs.send("one")
        assert (theirs.recv(PATIENCE_S), next(lines)) == ("ONE", b"first")
        stack.request("DELETE", f"{stack.url}/api/v1/tokens/{made['id']}")
        with pytest.raises(ConnectionClosed):
            theirs.recv(PATIENCE_S)
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            next(lines)
        for opened in (shell, forward):
            assert json.loads(list(opened)[-1][1:])["code"] == "unauthenticated"
        others.send("two")
        assert others.recv(PATIENCE_S) == "TWO"
    assert stack.api("GET", f"audit?action=gateway.closed&target=/jobs/{job}")["results"]
