"""Faults that a real API server does not give on demand, from one that follows a script."""

import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from agents import clock
from agents.runtimes.kubernetes import api as api_module
from agents.runtimes.kubernetes import cache as cache_module
from agents.runtimes.kubernetes.api import Api, ApiError, Right
from agents.runtimes.kubernetes.cache import Cache
from agents.runtimes.kubernetes.lease import LASTS_S, Lease
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.rights import Rights
from tests.agents.rig import until

SILENCE = object()
OURS = {"labels": {"gpuyard.io/owner": "gpuyard"}}


class Scripted(BaseHTTPRequestHandler):
    """Each request takes the next answer: a status, a body and headers. A list as the body is a watch's events."""

    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.asked.append(query | {"at": time.monotonic(), "token": self.headers["Authorization"]})
        status, body, *headers = self.server.answers.get()
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        for line in body if isinstance(body, list) else [body]:
            if line is SILENCE:
                self.server.over.wait()
            else:
                self.wfile.write(json.dumps(line).encode() + b"\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.asked, server.answers, server.over = [], queue.Queue(), threading.Event()
        server.answer = lambda *answers: [server.answers.put(answer) for answer in answers]
        server.kubeconfig = tmp_path / "kubeconfig"
        server.kubeconfig.write_text(kubeconfig(f"http://127.0.0.1:{server.server_port}"))
        server.api = Api(str(server.kubeconfig))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.over.set()
        server.answer(*[(410, {})] * 3)
        server.shutdown()


@pytest.fixture
def pods(server):
    cache = Cache(server.api, "/api/v1/pods")
    cache.changes = []
    cache.subscribe(lambda *pair: cache.changes.append(tuple(it and it["metadata"]["uid"] for it in pair)))
    yield cache
    cache.stop()


def kubeconfig(url, token="first"):
    parts = {"cluster": {"server": url}, "user": {"token": token}, "context": {"cluster": "x", "user": "x"}}
    return json.dumps({f"{kind}s": [{"name": "x", kind: it}] for kind, it in parts.items()} | {"current-context": "x"})


def pod(name, uid=None, version="1"):
    metadata = {"namespace": "a", "name": name, "uid": uid or name, "resourceVersion": version}
    return {"metadata": metadata, "spec": {"nodeName": "n1"}}


def listing(version, *items, **more):
    return 200, {"metadata": {"resourceVersion": version, **more}, "items": items}


def test_a_throttled_request_waits_as_long_as_it_is_told(server):
    server.answer((429, {"kind": "Status"}, ("Retry-After", "1")), (503, {}), (200, {"fine": True}))
    assert server.api.call("GET", "/version", retry_for_s=600) == {"fine": True}
    assert server.asked[1]["at"] - server.asked[0]["at"] >= 1


def test_a_new_token_is_taken_up_when_the_old_one_is_refused(server, monkeypatch):
    monkeypatch.setattr(api_module, "RELOAD_EVERY_S", 0)
    server.answer((200, {}), (401, {}), (200, {}))
    server.api.get("/version")
    server.kubeconfig.write_text(server.kubeconfig.read_text().replace("first", "second"))
    server.api.call("GET", "/version", retry_for_s=600)
    assert [asked["token"] for asked in server.asked] == ["Bearer first", "Bearer first", "Bearer second"]


def test_a_missing_right_is_told_from_other_refusals(server):
    lacking = 'pods "p" is forbidden: User "u" cannot get resource "pods/log" in API group "" in the namespace "a"'
    rights = []
    for message in (lacking, 'pods "p" is forbidden: exceeded quota: q'):
        server.answer((403, {"kind": "Status", "message": message}))
        with pytest.raises(ApiError) as raised:
            server.api.get("/x")
        rights.append((raised.value.right, raised.value.passing))
    assert rights == [(Right("get", "pods/log", "", "a", "p"), False), (None, False)]


def test_a_kubeconfig_that_comes_to_lead_to_another_cluster_is_not_followed(server, monkeypatch):
    monkeypatch.setattr(api_module, "RELOAD_EVERY_S", 0)
    home, other = ((200, {"metadata": {"uid": uid}}) for uid in ("home", "other"))
    server.api.home = "home"
    server.answer(home, (200, {"n": 1}), (401, {}), other)
    assert server.api.get("/x") == {"n": 1}
    server.kubeconfig.write_text(kubeconfig(f"http://127.0.0.1:{server.server_port}/other"))
    for cause in ("does not accept", "not the cluster that this agent has joined"):
        with pytest.raises(ApiError, match=cause):
            server.api.call("GET", "/x", retry_for_s=0)
    server.kubeconfig.write_text(kubeconfig(f"http://127.0.0.1:{server.server_port}/moved"))
    server.answer(home, (200, {"n": 2}))
    assert server.api.get("/x") == {"n": 2}


@pytest.mark.parametrize(
    ("metadata", "named"),
    [(OURS, True), (OURS | {"deletionTimestamp": "2026-01-01T00:00:00Z"}, False), ({}, False), (None, False)],
)
def test_a_right_is_missed_only_in_a_namespace_that_the_agent_keeps(metadata, named):
    def review(method, path, body, **_):
        return {"status": {"allowed": body["spec"]["resourceAttributes"]["namespace"] != "gpuyard-a"}}

    api = SimpleNamespace(call=review, find=lambda path: None if metadata is None else {"metadata": metadata})
    rights = Rights(api, problems := Problems(), "gpuyard")
    api.on_refusal(Right("get", "pods/log", "", "gpuyard-a"), "u")
    rights.review()
    assert ["get pods/log in the namespace gpuyard-a" in it.cause for it in problems.listed()] == [True] * named


def test_nothing_is_written_without_the_lease(server):
    server.api.may_write = lambda: False
    with pytest.raises(ApiError, match="lease"):
        server.api.call("DELETE", "/x", retry_for_s=0)
    server.api.may_write = lambda: True
    with pytest.raises(ApiError, match="501"):
        server.api.call("DELETE", "/x", retry_for_s=0)


@pytest.mark.parametrize(
    ("text", "context", "cause"),
    [
        (None, "", "does not exist"),
        ("", "", "is empty"),
        ("token: s3cret\n  bad: [", "", "not YAML, at line 2"),
        ("- s3cret", "", "lacks a context"),
        (kubeconfig("http://127.0.0.1:1", "s3cret"), "other", "name other"),
        (kubeconfig("nowhere", "s3cret"), "", "no `server`"),
        (kubeconfig("http://me:s3cret@127.0.0.1:1"), "", "a name or a password"),
        (kubeconfig("http://127.0.0.1:1").replace('"current-context": "x"', '"current-context": ""'), "", "no current"),
        *(
            (kubeconfig("http://127.0.0.1:1").replace('"server"', f'"proxy-url": "{url}", "server"'), "", "proxy-url")
            for url in ("s3cret", "ftp://127.0.0.1:1")
        ),
    ],
)
def test_a_wrong_kubeconfig_is_explained_and_never_quoted(tmp_path, text, context, cause):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(ApiError) as raised:
        Api(str(tmp_path / "config"), context).call("GET", "/version", retry_for_s=0)
    assert (raised.value.trouble.code, "s3cret" in str(raised.value)) == ("kubeconfig", False)
    assert cause in str(raised.value)


def test_after_an_expired_watch_a_new_list_shows_what_was_missed(server, pods):
    expired = {"type": "ERROR", "object": {"code": 410}}
    server.answer(listing("5", pod("kept"), **{"continue": "more"}), listing("5", pod("gone"), pod("remade")))
    server.answer((200, [expired]), listing("9", pod("kept"), pod("remade", "anew")), (200, [SILENCE]))
    pods.start()
    until(lambda: len(server.asked) == 5 and pods.fresh)
    assert pods.changes[3:] == [("gone", None), ("remade", None), (None, "anew")]
    assert sorted(it["metadata"]["uid"] for it in pods.on_node("n1")) == ["anew", "kept"]
    assert (server.asked[4]["resourceVersion"], pods.error) == ("9", None)


def test_a_watch_that_falls_silent_is_not_trusted_and_goes_on_where_it_was(server, pods, monkeypatch):
    monkeypatch.setattr(cache_module, "WATCH_S", 0)
    monkeypatch.setattr(cache_module, "LATE_S", 3)
    events = [
        {"type": "ADDED", "object": pod("new", version="6")},
        {"type": "BOOKMARK", "object": pod("", version="8")},
    ]
    server.answer(listing("5"), (200, [*events, SILENCE]))
    pods.start()
    until(lambda: pods.error)
    assert (pods.fresh, pods.error.trouble.code) == (False, "api_unreachable")
    until(lambda: len(server.asked) >= 3)
    assert (server.asked[2]["resourceVersion"], pods.changes) == ("8", [(None, "new")])


class LeaseStore:
    def __init__(self, monkeypatch):
        self.lease, self.away, self.now = None, False, 0
        monkeypatch.setattr(clock, "now", lambda: self.now)

    def call(self, method, path, body, **_):
        if self.away or not (self.lease or body):
            raise ApiError("No.", None if self.away else 404)
        if body:
            self.lease = body | {"metadata": {"resourceVersion": "1"}}
        return json.loads(json.dumps(self.lease))

    def run(self, seconds, *leases):
        for _ in range(seconds):
            self.now += 1
            for lease in leases:
                lease.step()


def test_an_outage_does_not_hand_the_lease_over_but_a_silent_holder_does(monkeypatch):
    store = LeaseStore(monkeypatch)
    first, second = Lease(store, "gpuyard", "first"), Lease(store, "gpuyard", "second")
    store.run(2 * LASTS_S, first, second)
    store.away = True
    store.run(2 * LASTS_S, first, second)
    assert (first.held, second.held) == (False, False)
    store.away = False
    store.run(1, second, first)
    assert (first.held, second.held) == (True, False)

    for _ in range(LASTS_S + 1):
        store.run(1, second)
        assert not (first.held and second.held)
    assert second.held
    second.release()
    store.run(1, first)
    assert (first.lost, first.held) == (True, False)
