import asyncio
import re
from pathlib import Path

import pytest

from portal.identity.origins import own_pages_only

ROOT = Path(__file__).resolve().parents[2]


def test_every_kind_of_response_has_the_strict_policy(web):
    paths = [
        "/",
        "/sign-in/",
        "/admin/",
        "/api/v1/docs",
        "/api/v1/me",
        "/static/portal/logo.svg",
        "/nowhere",
        "/healthz",
    ]
    replies = [web.operator.get(path) for path in paths] + [web.nobody.get("/", headers={"host": "wrong.test"})]
    for reply in replies:
        policy = reply["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self'; " in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply["X-Content-Type-Options"] == "nosniff"


def test_no_template_holds_what_the_policy_forbids():
    forbidden = re.compile(r"""\sstyle=|<style|\son[a-z]+=["']|hx-on|javascript:|<script(?![^>]*(src=|/json))""")
    found = [
        str(file.relative_to(ROOT)) for file in ROOT.glob("templates/**/*.html") if forbidden.search(file.read_text())
    ]
    assert found == ["templates/gateway/refusal.html"]  # Its one style sheet is allowed by its hash.


def test_over_https_cookies_are_secure_and_production_pins_it(web, settings):
    form = {"username": "owner", "password": "owner-password"}
    reply = web.nobody.post("/sign-in/", form, secure=True)
    flags = {name: (it["secure"], it["httponly"], it["samesite"]) for name, it in reply.cookies.items()}
    assert flags == dict.fromkeys(["sessionid", "csrftoken"], (True, True, "Lax"))
    assert "Strict-Transport-Security" not in reply
    settings.GPUYARD_TRIAL = False
    assert web.nobody.get("/", secure=True)["Strict-Transport-Security"] == "max-age=15552000"


def test_a_password_leads_on_to_a_jobs_origin_by_a_refresh(web):
    reply = web.nobody.post("/sign-in/", {"username": "owner", "password": "owner-password", "next": "/jobs/1/open/"})
    assert reply["Refresh"] == "0; url=/jobs/1/open/"


@pytest.mark.parametrize(
    ("scheme", "headers", "opens"),
    [
        ("wss", {"origin": "https://Yard.test"}, True),
        ("ws", {"origin": "https://yard.test"}, True),
        ("wss", {}, True),
        ("wss", {"origin": "https://other.test", "authorization": "Bearer gy_x"}, True),
        ("wss", {"origin": "http://yard.test"}, False),
        ("wss", {"origin": "https://yard.test:8001"}, False),
        ("wss", {"origin": "https://job-1.yard.test"}, False),
        ("wss", {"origin": "https://other.test", "authorization": "Basic eDp4"}, False),
        ("ws", {"origin": "null"}, False),
        ("ws", {"origin": "http://["}, False),
    ],
)
def test_a_socket_opens_only_from_our_own_pages(scheme, headers, opens):
    sent = []

    async def accept(scope, receive, send):
        await send({"type": "websocket.accept"})

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        sent.append(message["type"])

    pairs = [(name.encode(), value.encode()) for name, value in (headers | {"host": "yard.test"}).items()]
    asyncio.run(own_pages_only(accept)({"scheme": scheme, "headers": pairs}, receive, send))
    assert sent == ["websocket.accept" if opens else "websocket.close"]
