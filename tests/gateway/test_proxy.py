"""Requests through the real Traefik and a real agent, to jobs of the process runtime."""

import socket
import ssl

import psutil
import pytest
import requests
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from portal.gateway.key import KEY_HEADER
from tests.support.gateway import service_url
from tests.support.stack import wait_until


def test_jobs_that_ask_for_one_port_each_get_their_own_requests(stack, echoes):
    seen = [stack.request("GET", service_url(stack, job)).json() for job in echoes]
    assert [it["job"] for it in seen] == echoes
    assert seen[0]["port"] != seen[1]["port"]


def test_a_job_gets_the_request_and_who_sent_it_but_no_credential(stack, echoes):
    reply = stack.request(
        "POST",
        service_url(stack, echoes[0]) + "v1/a%2Fb?x=1&y=%20",
        data=b"x" * 3_000_000,
        headers={"Cookie": "sessionid=mine; csrftoken=mine", "X-GPUyard-User": "somebody-else"},
    )
    seen = reply.json()
    assert (seen["path"], seen["query"], seen["size"]) == ("/v1/a%2Fb", "x=1&y=%20", 3_000_000)
    assert seen["headers"]["x-gpuyard-user"] == "admin"
    assert seen["headers"]["x-forwarded-prefix"] == f"/jobs/{echoes[0]}"
    assert not {"cookie", "authorization", KEY_HEADER.lower()} & seen["headers"].keys()
    assert stack.token not in reply.text
    assert "Set-Cookie" not in reply.headers


def test_strangers_are_refused(stack, echoes):
    stack.api("POST", "projects", {"slug": "strangers"})
    stranger = stack.api("POST", "projects/strangers/service-accounts", {"name": "bot", "role": "manager"})["token"]
    url = service_url(stack, echoes[0])
    assert requests.get(url).json()["code"] == "unauthenticated"
    assert stack.request("GET", url, token=stranger).json()["code"] == "not_found"
    with pytest.raises(InvalidStatus, match="401"):
        connect(url.replace("http", "ws", 1), proxy=None)


def test_a_reply_streams_and_counts_as_load_until_it_ends(stack, echoes):
    url = service_url(stack, echoes[0])
    with stack.request("GET", url + "stream", stream=True) as reply:
        lines = reply.iter_lines(chunk_size=1)
        assert next(lines) == b"first"
        wait_until(lambda: (stack.api("GET", f"jobs/{echoes[0]}/endpoints")["load"] or 0) > 0.9, "its load")
        stack.request("GET", url + "release")
        assert list(lines) == [b"last"]
    idle = [{"routed": True, "open_requests": 0}]

    def endpoints():
        listed = stack.api("GET", f"jobs/{echoes[0]}/endpoints")["results"]
        return [{key: it[key] for key in idle[0]} for it in listed]

    wait_until(lambda: endpoints() == idle, endpoints)


def test_a_websocket_goes_both_ways(stack, echoes):
    url = service_url(stack, echoes[0]).replace("http", "ws", 1)
    with connect(url, additional_headers={"Authorization": f"Bearer {stack.token}"}, proxy=None) as websocket:
        for word in ("one", "two"):
            websocket.send(word)
            assert websocket.recv() == word.upper()


def test_the_agents_door_wants_the_servers_certificate(stack, echoes):
    (door,) = (it.laddr for it in stack.children()["agent"].net_connections() if it.status == psutil.CONN_LISTEN)
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection(door, 30), server_hostname="session.x") as connection:
        try:
            answer = connection.recv(1)
        except (ssl.SSLError, ConnectionResetError):
            answer = b""
    assert answer == b""
