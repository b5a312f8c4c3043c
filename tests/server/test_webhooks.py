import json
import socket
import ssl
import subprocess
import time

import pytest
import standardwebhooks
from django.db import transaction

from projects.actor import SYSTEM
from projects.events import publish
from projects.models import AuditRecord, Team
from projects.services.roles import set_role
from projects.webhooks import posting
from projects.webhooks.models import Delivery, Destination
from projects.webhooks.outbox import forget_old_deliveries, send_due, webhooks_with_work
from tests.support.receivers import Receiver


@pytest.fixture
def receiver(cast):
    receiver = Receiver()
    Destination.objects.create(host="127.0.0.0/8", port=receiver.port, plain_http=True)
    yield receiver
    receiver.stop()


@pytest.fixture
def hook(api, receiver, clock):
    return api.manager.create("/webhooks", project="vision", url=receiver.url)


def send():
    for webhook_id in webhooks_with_work():
        send_due(webhook_id)


def log_of(api, hook):
    return api.manager.read(f"/webhooks/{hook['id']}/deliveries")["results"]


def ping(api, hook):
    return api.manager.create(f"/webhooks/{hook['id']}/test")


def test_the_library_verifies_a_delivery_that_succeeded_after_the_receiver_was_down(api, host, hook, receiver, clock):
    job = api.owner.submit(name='naïve "job"')
    for _ in range(4):
        send()
        clock.advance(3600)
    receiver.start()
    send()

    (request,) = receiver.received
    event = standardwebhooks.Webhook(hook["secret"]).verify(request.body, request.headers)
    assert (event["type"], event["data"]["id"], event["data"]["name"]) == ("job.submitted", job, 'naïve "job"')
    assert event["timestamp"] == "2030-01-01T00:00:00Z"
    (delivery,) = log_of(api, hook)
    assert (delivery["state"], delivery["event_id"]) == ("delivered", request.headers["webhook-id"])
    assert [each["error"] or each["status"] for each in delivery["tries"]] == [*["Connection refused."] * 4, 204]


def test_a_job_s_life_is_told_in_order_and_its_end_has_the_final_cost(api, host, hook, receiver, clock):
    job = api.owner.submit(gpus=2, retries=1)
    for exit_code in (1, 0):
        host.start(job)
        clock.advance(60)
        host.finish(job, exit_code)
    receiver.start()
    send()
    events = [json.loads(request.body) for request in receiver.received]
    told = ["submitted", "started", "requeued", "started", "succeeded"]
    assert [event["type"] for event in events] == [f"job.{each}" for each in told]
    assert float(events[-1]["data"]["cost"]) == float(api.owner.job(job)["cost"]) > 0


def test_an_array_starts_once_however_often_it_waits(api, host, hook):
    job = api.owner.submit(array="1-2%1")
    for _ in range(2):
        host.start(job)
        host.finish(job)
    assert [each["type"] for each in log_of(api, hook)] == ["job.succeeded", "job.started", "job.submitted"]


def test_an_event_goes_to_its_project_its_team_and_the_pool_if_they_want_its_type(api, cast, receiver):
    cast.vision.team = Team.objects.create(slug="research")
    cast.vision.save()
    set_role(actor=SYSTEM, user=cast.manager, scope=Team.objects.create(slug="other"), role="manager")
    wishes = {
        "project": {"project": "vision"},
        "family": {"project": "vision", "events": [" Budget.* "]},
        "type": {"project": "vision", "events": ["job.failed"]},
        "team": {"team": "research"},
        "pool": {},
        "neighbour": {"project": "speech"},
        "other team": {"team": "other"},
    }
    names = {api.operator.create("/webhooks", url=receiver.url, **wish)["id"]: name for name, wish in wishes.items()}

    def hearers(type, **scope):
        Delivery.objects.all().delete()
        publish(type, {}, **scope)
        return {names[delivery.webhook_id] for delivery in Delivery.objects.all()}

    assert hearers("budget.changed", project=cast.vision) == {"project", "family", "team", "pool"}
    assert hearers("job.failed", project=cast.vision) == {"project", "type", "team", "pool"}
    assert hearers("budget.changed", team=cast.vision.team) == {"team", "pool"}
    assert api.manager.post("/webhooks", {"url": receiver.url}).status_code == 403
    assert api.manager.post("/webhooks", {"url": receiver.url, "team": "research"}).status_code == 403


def test_a_change_that_is_rolled_back_tells_nobody(api, host, hook):
    with transaction.atomic():
        api.owner.submit()
        transaction.set_rollback(True)
    assert log_of(api, hook) == []


def test_it_is_given_up_after_ten_tries_and_can_be_sent_again_under_the_same_id(api, hook, receiver, clock):
    receiver.replies = [(500, {})] * 9 + [(302, {"Location": receiver.url})]
    receiver.start()
    delivery = ping(api, hook)
    for _ in range(12):
        send()
        send()
        clock.advance(2 * 86_400)
    assert (log_of(api, hook)[0]["state"], len(receiver.received)) == ("failed", 10)
    assert "is failing" in api.manager.read("/notices")["results"][0]["title"]

    api.manager.post(f"/webhooks/{hook['id']}/deliveries/{delivery['id']}/resend")
    send()
    assert log_of(api, hook)[0]["state"] == "delivered"
    assert {request.headers["webhook-id"] for request in receiver.received} == {delivery["event_id"]}
    clock.advance(7 * 86_400)
    forget_old_deliveries()
    assert log_of(api, hook) == []


def test_a_busy_receiver_gets_the_pause_that_it_asks_for_and_a_gone_one_nothing_more(api, hook, receiver, clock):
    receiver.replies = [(429, {"Retry-After": "600"}), (410, {})]
    receiver.start()
    for _ in range(3):
        ping(api, hook)
    for wait_s, expected in [(0, 1), (599, 1), (2, 2), (9_000, 2)]:
        clock.advance(wait_s)
        send()
        assert len(receiver.received) == expected
    shown = api.manager.read(f"/webhooks/{hook['id']}")
    assert (shown["enabled"], shown["disabled_because"]) == (False, "Its receiver answered 410 Gone.")
    assert api.manager.post(f"/webhooks/{hook['id']}/test").json()["code"] == "turned_off"


def test_a_receiver_that_dribbles_is_cut_off(api, hook, receiver, monkeypatch):
    def dribble(stream):
        stream.write(b"HTTP/1.1 200")
        for _ in range(2_000):
            try:
                stream.write(b"0")
            except OSError:
                return
            time.sleep(0.02)

    monkeypatch.setattr(posting, "TIMEOUT_S", 0.3)
    receiver.replies = [dribble]
    receiver.start()
    ping(api, hook)
    send()
    assert log_of(api, hook)[0]["tries"][0]["error"] == "It did not answer in time."


def test_a_slow_receiver_s_turn_ends_and_its_next_goes_on(api, hook, receiver, clock):
    def slowly(stream):
        clock.advance(6)
        stream.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    receiver.replies = [slowly] * 3
    receiver.start()
    for _ in range(3):
        ping(api, hook)
    for expected in (2, 3):
        send()
        assert [each["state"] for each in log_of(api, hook)].count("delivered") == expected


def test_after_a_new_secret_both_verify_for_a_day(api, hook, receiver, clock):
    receiver.start()
    new = api.manager.post(f"/webhooks/{hook['id']}/secret").json()["secret"]

    def verifies(secret):
        ping(api, hook)
        send()
        try:
            return bool(
                standardwebhooks.Webhook(secret).verify(receiver.received[-1].body, receiver.received[-1].headers)
            )
        except standardwebhooks.WebhookVerificationError:
            return False

    assert (verifies(hook["secret"]), verifies(new)) == (True, True)
    clock.advance(86_401)
    assert (verifies(hook["secret"]), verifies(new)) == (False, True)
    kept = json.dumps([api.manager.read("/webhooks"), list(AuditRecord.objects.values("target", "details"))])
    assert "whsec_" not in kept


def test_https_needs_a_trusted_certificate_for_the_name(api, receiver, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost"]
    request += ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    receiver.start(tls)

    def first_try(host):
        hook = api.manager.create("/webhooks", project="vision", url=f"https://{host}:{receiver.port}/é?a=1")
        ping(api, hook)
        send_due(hook["id"])
        return log_of(api, hook)[0]["tries"][0]

    assert "not trusted: self" in first_try("localhost")["error"]
    monkeypatch.setattr(posting, "_tls", lambda: ssl.create_default_context(cafile=certificate))
    assert "mismatch" in first_try("127.0.0.1")["error"]
    assert first_try("localhost")["status"] == 204
    assert [request.path for request in receiver.received] == ["/%C3%A9?a=1"]


@pytest.mark.parametrize(
    ("allowed", "url", "address", "refusal"),
    [
        ("hooks.example.com", "https://HOOKS.example.com./a", "10.0.0.5", None),
        ("*.example.com", "https://a.b.example.com", "10.0.0.5", None),
        ("10.0.0.0/24", "https://any.test", "10.0.0.5", None),
        ("*.example.com", "https://badexample.com", "10.0.0.5", "may not go"),
        ("10.0.0.0/24", "https://any.test", "10.0.1.5", "may not go"),
        ("hooks.example.com", "http://hooks.example.com", "10.0.0.5", "may not go"),
        ("hooks.example.com", "https://hooks.example.com:5432", "10.0.0.5", "may not go"),
        ("*.example.com", "https://mine.example.com", "127.0.0.1", "local address"),
        ("*.example.com", "https://mine.example.com", "::ffff:127.0.0.1", "local address"),
        ("*.example.com", "https://mine.example.com", "169.254.0.9", "local address"),
        ("0.0.0.0/0", "https://any.test", "127.0.0.1", "may not go"),
        ("0.0.0.0/1", "https://any.test", "127.0.0.1", "may not go"),
        ("::/0", "https://any.test", "::1", "may not go"),
        ("::1", "https://any.test", "::1", None),
        ("hooks.example.com", "https://hooks.example.com@any.test", "10.0.0.5", "user and password"),
        *[
            ("10.0.0.0/8", url, "10.0.0.5", "whole address")
            for url in ("a.test", "ftp://a", "https://a:x", "https://[")
        ],
        ("10.0.0.0/8", "https://a.test/\r\nX: y", "10.0.0.5", "whole address"),
    ],
)
def test_only_allowed_destinations_are_saved(api, monkeypatch, allowed, url, address, refusal):
    """Names are answered here, and nothing is sent."""
    Destination.objects.create(host=allowed)
    manager = api.manager
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (address, 0))])
    reply = manager.post("/webhooks", {"project": "vision", "url": url})
    assert reply.status_code == (400 if refusal else 201)
    assert refusal is None or refusal in reply.json()["detail"]


def test_a_destination_that_is_no_longer_allowed_gets_nothing(api, hook, receiver):
    receiver.start()
    ping(api, hook)
    Destination.objects.all().delete()
    send()
    assert receiver.received == []
    assert "may not go" in log_of(api, hook)[0]["tries"][0]["error"]


def test_a_misspelt_event_is_refused_with_the_nearest(api, receiver):
    reply = api.manager.post("/webhooks", {"project": "vision", "url": receiver.url, "events": ["job.suceeded"]})
    assert "Did you mean 'job.succeeded'?" in reply.json()["detail"]
