from uuid import uuid4

import pytest
from django.test import Client

from portal.identity import terminal_logins
from portal.identity.models import TerminalLogin
from projects.models import AuditRecord
from projects.scopes import Scope
from tests.sign_in.reading import text_of
from tests.support.callers import Caller


@pytest.fixture(autouse=True)
def _buckets_of_its_own(monkeypatch):
    take, prefix = terminal_logins.take, uuid4().hex
    monkeypatch.setattr(terminal_logins, "take", lambda bucket, per_minute: take(prefix + bucket, per_minute))


def collect(api, login):
    return api.nobody.post("/logins/token", {"secret": login["secret"]})


def test_a_confirmed_code_gives_one_token_to_the_terminal_that_asked(clock, api, web):
    login = api.nobody.create("/logins", machine="<b>login-1</b>", scopes=["jobs"], days=7)
    shown = web.owner.get("/login/", {"code": f" {login['code'].lower()} "})
    assert "&lt;b&gt;login-1" in shown.content.decode()
    assert [scope for scope in Scope if scope.label in text_of(shown)] == ["read", "jobs"]
    web.owner.get("/login/", {"code": login["code"], "answer": "approve"})
    assert collect(api, login).json() == {"token": None}
    assert web.nobody.post("/login/", {"code": login["code"], "answer": "approve"}).url.startswith("/sign-in/")

    assert "is logged in" in text_of(web.owner.post("/login/", {"code": login["code"], "answer": "approve"}))
    assert web.outsider.post("/login/", {"code": login["code"], "answer": "approve"}).status_code == 400
    assert api.nobody.post("/logins/token", {"secret": login["code"]}).status_code == 404
    caller = Caller(collect(api, login).json()["token"])
    (token,) = caller.read("/tokens")["results"]
    assert (caller.read("/me")["username"], token["scopes"]) == ("owner", ["jobs"])
    assert token["expires_at"] == "2030-01-08T00:00:00Z"
    assert collect(api, login).json()["code"] == "login_expired"
    assert AuditRecord.objects.get(action="login.approved").actor == "owner"


def test_a_denied_or_old_code_gives_nothing(clock, api, web):
    denied, old = (api.nobody.create("/logins", machine="m") for _ in range(2))
    web.owner.post("/login/", {"code": denied["code"], "answer": "deny"})
    assert collect(api, denied).json()["code"] == "login_denied"
    clock.advance(601)
    assert "No login waits" in text_of(web.owner.post("/login/", {"code": old["code"], "answer": "approve"}))
    assert collect(api, old).json()["code"] == "login_expired"
    terminal_logins.forget_old_logins()
    assert not TerminalLogin.objects.exists()


def test_a_token_cannot_confirm_a_code(api):
    login = api.nobody.create("/logins", machine="m")
    bearer = {"Authorization": f"Bearer {api.owner.token}"}
    Client().post("/login/", {"code": login["code"], "answer": "approve"}, headers=bearer)
    assert collect(api, login).json() == {"token": None}


def test_codes_can_be_neither_guessed_nor_piled_up(api, web, monkeypatch):
    monkeypatch.setattr(terminal_logins, "_STARTS_A_MINUTE", 1)
    monkeypatch.setattr(terminal_logins, "_CODES_A_MINUTE", 1)
    login = api.nobody.create("/logins", machine="m")
    assert api.nobody.post("/logins", {"machine": "m"}).status_code == 429
    web.owner.get("/login/", {"code": "BBBB-BBBB"})
    assert "too many codes" in text_of(web.owner.get("/login/", {"code": login["code"]}))
