from datetime import timedelta
from uuid import uuid4

import pytest
import time_machine
from django.test import Client

from portal.identity import rates
from portal.local.ports import free_port
from tests.sign_in.reading import text_of
from tests.support.callers import Caller


@pytest.fixture(params=["in Redis", "without Redis"])
def counting(request, settings, monkeypatch):
    monkeypatch.setattr(rates, "_buckets", rates._Buckets())
    if request.param == "without Redis":
        settings.REDIS_URL = f"redis://127.0.0.1:{free_port()}"
    yield
    assert bool(rates._buckets._full_at) == (request.param == "without Redis")


def test_each_token_has_its_own_limit_and_is_told_it(api, host, settings, counting):
    caller = Caller(api.owner.create("/tokens", name="busy")["token"])
    settings.GPUYARD_REQUESTS_PER_MINUTE = 2
    replies = [caller.get("/me") for _ in range(3)]
    assert [(it.status_code, it.get("RateLimit-Remaining")) for it in replies] == [(200, "1"), (200, "0"), (429, "0")]
    assert (replies[2].json()["code"], replies[2]["RateLimit-Limit"]) == ("rate_limited", "2")
    assert 0 < int(replies[2]["Retry-After"]) <= 30
    assert "2 requests a minute" in replies[2].json()["detail"]
    assert api.teammate.get("/me").status_code == 200
    for _ in range(3):
        host.sync()
    settings.GPUYARD_REQUESTS_PER_MINUTE = 0
    assert caller.get("/me").status_code == 200


def test_quotes_have_a_tighter_limit(api, host, settings):
    settings.GPUYARD_DEAR_REQUESTS_PER_MINUTE = 1
    assert [api.owner.post("/quotes", {"command": "x"}).status_code for _ in range(2)] == [200, 429]
    api.owner.submit()


def test_a_refused_request_does_not_lengthen_the_wait(db, counting):
    bucket = uuid4().hex
    waits = [rates.take(bucket, 1).wait_s for _ in range(20)]
    assert waits[0] == 0
    assert all(0 < wait <= 60 for wait in waits[1:])


def sign_in(name, password, address):
    return Client().post("/sign-in/", {"username": name, "password": password}, REMOTE_ADDR=address)


def test_guesses_at_one_name_are_limited_across_addresses_and_lock_nobody_out(cast):
    assert sign_in("operator", "operator-password", "127.0.1.1").status_code == 302
    for number in range(30):
        spelling = ("operator", " operator ", "ｏperator")[number % 3]
        assert sign_in(spelling, "wrong", f"127.0.2.{number}").status_code == 200
    refused = sign_in("operator", "operator-password", "127.0.3.1")
    assert (refused.status_code, refused["Retry-After"]) == (429, "3600")
    assert sign_in("operator", "operator-password", "127.0.1.1").status_code == 302
    assert sign_in("owner", "owner-password", "127.0.3.1").status_code == 302
    with time_machine.travel(timedelta(hours=1)):
        assert sign_in("operator", "operator-password", "127.0.3.1").status_code == 302


def test_no_other_page_tries_passwords_freely(web):
    stranger = Client()
    reply = stranger.post("/admin/login/", {"username": "operator", "password": "operator-password"})
    assert reply.url.startswith("/sign-in/")
    assert stranger.get("/api/v1/me").status_code == 401

    replies = [web.owner.post("/password/", {"old_password": "guess"}) for _ in range(11)]
    assert [reply.status_code for reply in replies] == [400] * 10 + [429]
    assert "Wait five minutes" in text_of(replies[-1])
