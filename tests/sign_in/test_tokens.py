from datetime import timedelta

import pytest
from django.utils import timezone

from portal.identity.sockets import socket_actor
from projects.models import ApiToken
from projects.scopes import OutOfScope, Scope
from scheduler.control import health
from scheduler.gateway.access import require_entry
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.tokens import token_for
from tests.gateway.playing import serve
from tests.gateway.test_gate import ask, bearer
from tests.sign_in.reading import text_of
from tests.support.callers import Caller

ACCOUNTS = "/projects/vision/service-accounts"


def scoped(maker, *scopes, **more):
    return Caller(maker.create("/tokens", name="scoped", scopes=scopes, **more)["token"])


def in_days(days):
    return (timezone.now() + timedelta(days=days)).replace(microsecond=0).isoformat().replace("+00:00", "Z")


@pytest.mark.parametrize(
    ("scope", "allowed"),
    [
        ("read", ["list"]),
        ("jobs", ["list", "submit"]),
        ("files", ["list", "volume"]),
        ("enter", ["list"]),
        ("manage", ["list", "secret", "token"]),
        ("call", []),
        ("metrics", []),
    ],
)
def test_a_scope_allows_only_its_own_requests(api, host, scope, allowed):
    caller = scoped(api.manager, scope)
    replies = {
        "list": caller.get("/jobs"),
        "submit": caller.post("/jobs", {"command": "x"}),
        "volume": caller.post("/projects/vision/volumes", {"name": "data"}),
        "secret": caller.put("/projects/vision/secrets/KEY", {"value": "x"}),
        "token": caller.post("/tokens", {"name": "next"}),
    }
    assert [name for name, reply in replies.items() if b'"out_of_scope"' not in reply.content] == allowed
    assert [name for name, reply in replies.items() if reply.status_code != 403] == allowed
    assert caller.request("DELETE", f"/tokens/{caller.read('/me')['token_id']}").status_code == 204
    assert caller.get("/me").status_code == 401


def test_a_scope_never_adds_to_a_role(api):
    assert scoped(api.viewer, *Scope.values).post("/jobs", {"command": "x"}).json()["code"] == "forbidden"
    for wrong in ([], ["admin"], "read"):
        assert api.owner.post("/tokens", {"name": "t", "scopes": wrong}).status_code == 400


def test_a_scoped_token_makes_none_wider_or_longer(api):
    ends = in_days(2)
    caller = scoped(api.manager, "manage", expires_at=ends)
    api.manager.create(ACCOUNTS, name="ci", role="manager")
    for path, body in [
        ("/tokens", {"name": "t"}),
        (f"{ACCOUNTS}/ci/tokens", {"name": "t"}),
        (ACCOUNTS, {"name": "new", "role": "manager"}),
    ]:
        assert caller.post(path, body | {"scopes": ["jobs"]}).json()["code"] == "out_of_scope"
        made = caller.create(path, **body, scopes=None, expires_at=in_days(400))
        assert (made["scopes"], made["expires_at"]) == (["read", "metrics", "manage"], ends)
    link = scoped(api.operator, "manage").post("/sign-on/identities", {"subject": "me", "user": "operator"})
    assert link.json()["code"] == "out_of_scope"


def test_a_scoped_token_cannot_replay_the_making_of_a_wider_one(api):
    def make(caller):
        return caller.post("/tokens", {"name": "t"}, headers={"Idempotency-Key": "nightly"}).json()

    assert make(api.owner)["token"] == make(api.owner)["token"]
    assert make(scoped(api.owner, "manage")).get("code") == "idempotency_conflict"


def test_a_service_account_cannot_outlive_its_token_through_another(api):
    ends = in_days(2)
    account = Caller(api.manager.create(ACCOUNTS, name="ci", role="manager", expires_at=ends)["token"])
    assert account.create(ACCOUNTS, name="heir", role="manager")["expires_at"] == ends
    person = Caller(api.manager.create("/tokens", name="laptop", expires_at=ends)["token"])
    assert person.create(ACCOUNTS, name="lasting", role="member")["expires_at"] is None


def test_scopes_hold_on_sockets(api, host):
    job = Job.objects.get(pk=api.owner.submit())

    def actor(scope):
        return socket_actor({"headers": [(b"authorization", f"Bearer {scoped(api.owner, scope).token}".encode())]})

    assert actor("call") is None
    require_entry(actor("enter"), job)
    with pytest.raises(OutOfScope):
        require_entry(actor("jobs"), job)


def test_scopes_hold_at_the_gateway(clock, api, host):
    service = serve(host, api.owner.submit(port=8000))
    notebook = serve(host, api.owner.submit(scenario="notebook", command=None))
    for scope, expected in {"jobs": [403, 403], "call": [200, 403], "enter": [200, 200]}.items():
        sent = bearer(scoped(api.owner, scope))
        assert [ask(job, **sent).status_code for job in (service, notebook)] == expected


def test_a_service_accounts_tokens_show_their_use_expire_and_are_revoked(clock, api):
    first = Caller(
        api.manager.create(ACCOUNTS, name="ci", role="member", scopes=["read"], expires_at=in_days(1))["token"]
    )
    made = api.manager.create(f"{ACCOUNTS}/ci/tokens", name="second")
    second, third = Caller(made["token"]), Caller(api.manager.create(f"{ACCOUNTS}/ci/tokens", name="third")["token"])
    first.read("/jobs")
    (account,) = api.manager.read(ACCOUNTS)["results"]
    used = [(token["scopes"], token["last_used_at"], token["last_used_from"]) for token in account["tokens"]]
    assert used == [(["read"], "2030-01-01T00:00:00Z", "127.0.0.1"), (None, None, None), (None, None, None)]
    assert made["token"] not in str(account)

    clock.advance(86_400)
    assert api.manager.request("DELETE", f"{ACCOUNTS}/ci/tokens/{made['id']}").status_code == 204
    assert [caller.get("/jobs").status_code for caller in (first, second, third)] == [401, 401, 200]
    assert api.manager.request("DELETE", f"{ACCOUNTS}/ci").status_code == 204
    assert third.get("/jobs").status_code == 401
    assert "is retired" in api.manager.post(f"{ACCOUNTS}/ci/tokens", {"name": "t"}).json()["detail"]


def test_the_pages_make_scoped_tokens(web):
    some = {"name": "ci", "role": "member", "days": 7, "access": "some"}
    for page in ("/tokens/", f"{ACCOUNTS}/"):
        assert "Choose at least one" in text_of(web.manager.post(page, some))
        assert "Copy the token" in text_of(web.manager.post(page, some | {"scopes": ["call", "read"]}))
    assert [(token.scopes, bool(token.expires_at)) for token in ApiToken.objects.all()] == [
        (["read", "call"], True)
    ] * 2


def test_a_jobs_token_lasts_while_its_node_reports_and_through_an_outage(clock, api, host):
    job = api.owner.submit(gpus=1, time_limit="3d")
    host.start(job)
    inside = Caller(token_for(Attempt.objects.get()))

    def listen_for(seconds):
        for _ in range(seconds // 15):
            clock.advance(15)
            health.note_working(health.WEB)

    def works():
        return inside.post(f"/jobs/{job}/progress", {"done": 1}).status_code < 300

    listen_for(285)
    assert works()
    listen_for(45)
    assert not works()
    host.sync()
    assert works()

    clock.advance(86_400)  # The control plane is away, and the job calls before its agent does.
    assert works()
    listen_for(330)
    assert not works()
    host.sync()
    assert works()
    host.finish(job)
    assert not works()
