"""Tries one line of a table as everybody."""

import json
import re
from contextlib import contextmanager

from django.db import transaction

from projects.models import AuditRecord
from tests.access.expecting import EVERYONE, PEOPLE, outcomes_of
from tests.access.offered import admin_urls, pattern_of
from tests.support.sockets import PATIENCE_S, Socket, run

_PLACEHOLDER = re.compile(
    r"(?P<before>(?P<segment>[\w-]*)/)(?:<(?:\w+:)?(?P<name>\w+)>|\^?\(\?P<(?P<group>\w+)>[^)]*\))"
)


def faults(scene, route):
    """Each way in which what happens differs from what the line says."""
    if route.kind == "admin":
        with _undone(scene, "nobody"):  # Or these refusals would use up the hour's records.
            return list(_admin_faults(scene, route))
    expected, found = outcomes_of(route.expected), []
    for who in (*PEOPLE, "nobody") if route.kind == "page" else EVERYONE:
        outcome = _SENDERS[route.kind](scene, route, who)
        if outcome != expected[who]:
            found.append(f"{who} gets {outcome}, not {expected[who]}")
    return [f"{route}: {'; '.join(found)}"] if found else []


def url_of(scene, route):
    def fill(found):
        name = found["name"] or found["group"]
        keys = [f"{found['segment']}/{name}", found["segment"], name]
        key = next((route.using[it] for it in keys if it in route.using), None)
        key = key or next((it for it in keys if it in scene.values), None)
        assert key, f"{route}: give scene.values one of {keys}"
        return f"{found['before']}{scene.values[key]}"

    path = _PLACEHOLDER.sub(fill, f"/{pattern_of(route)}").removesuffix("$")
    return f"{path}?{route.query.format_map(scene.values)}" if route.query else path


def outcome_of(response, signed_in=False):
    if response.status_code == 302 and response.url.startswith(("/sign-in/?next=", "/admin/login/")):
        return "403" if signed_in else "401"
    return "ok" if response.status_code < 400 else str(response.status_code)


def _with_token(scene, route, who):
    headers = {name: value.format_map(scene.values) for name, value in route.headers.items()}
    headers |= {"authorization": f"Bearer {token}"} if (token := getattr(scene.api, who).token) else {}
    body = b"" if route.body is None else route.body if isinstance(route.body, bytes) else json.dumps(route.body)
    with _undone(scene, "nobody") as written:
        response = scene.web.nobody.generic(
            route.method, url_of(scene, route), body, "application/json", headers=headers
        )
        outcome = outcome_of(response)
        return outcome + _audit_fault(route, outcome, written())


def _in_a_browser(scene, route, who):
    with _undone(scene, who) as written:
        send = getattr(getattr(scene.web, who), route.method.lower())
        response = send(url_of(scene, route), route.body or None, headers={"host": "localhost"} | route.headers)
        outcome = outcome_of(response, signed_in=who != "nobody")
        return outcome + (
            "" if response.status_code == 302 and outcome != "ok" else _audit_fault(route, outcome, written())
        )


def _over_a_socket(scene, route, who):
    """A person tries it with their token and with their session, and both must fare alike."""
    url = f"/{route.address}?{route.query}".format_map(scene.values)
    token = getattr(scene.api, who).token
    ways = [{"authorization": f"Bearer {token}"} if token else {}]
    if who in PEOPLE:
        ways.append({"cookie": f"sessionid={getattr(scene.web, who).cookies['sessionid'].value}"})

    async def attempt(headers):
        stream = Socket(url, **headers)
        outcome = "ok" if await stream.connect() else "closed"
        if outcome == "ok" and route.body:
            await stream.send_input({"type": "websocket.receive", "bytes": route.body})
            outcome = str(json.loads((await stream.receive_output(PATIENCE_S))["bytes"][1:])["status"])
        await stream.disconnect()
        return outcome

    return " and ".join(dict.fromkeys(run(attempt(headers)) for headers in ways))


def _admin_faults(scene, route):
    model, finance, auditor = route.body, route.expected["finance"], route.expected["auditor"]
    pk = model.objects.order_by("pk").values_list("pk", flat=True).first() or 0
    writers = {"operator", *["finance"] * finance}
    for pattern in admin_urls(model):
        url = "/" + re.sub(r"<[\w:]+>", str(pk), pattern)
        only_shows = pattern.endswith((f"{model._meta.model_name}/", "/change/", "/history/"))
        for who in (*PEOPLE, "nobody"):
            visitor = getattr(scene.web, who)
            if pattern.endswith("<path:object_id>/") and who in ("operator", "finance", "auditor"):
                allowed = {"ok"}  # It only redirects to the change page, whatever the record.
            elif who in writers:
                allowed = {"ok"} if only_shows else {"ok", "403"}  # Some records nobody adds or deletes.
            elif who == "auditor" and auditor:
                allowed = {"ok"} if only_shows else {"403"}
            else:
                allowed = {"401" if who == "nobody" else "403"}
            if (outcome := outcome_of(visitor.get(url), who != "nobody")) not in allowed:
                yield f"GET {url}: {who} gets {outcome}, not {' or '.join(sorted(allowed))}"
        for who in {"finance", "auditor"} - writers:
            with _undone(scene, who) as written:
                getattr(scene.web, who).post(url, {"post": "yes", "action": "delete_selected", "_selected_action": pk})
                if False in written():
                    yield f"POST {url}: {who} changes something"


@contextmanager
def _undone(scene, who):
    """Gives a function that says of each audit record since whether it is a refusal."""
    cookies = getattr(scene.web, who).cookies if who in (*PEOPLE, "nobody") else {}
    session = cookies["sessionid"].value if "sessionid" in cookies else None
    with transaction.atomic():
        last = AuditRecord.objects.latest("id").pk
        yield lambda: list(AuditRecord.objects.filter(pk__gt=last).values_list("refused", flat=True))
        transaction.set_rollback(True)
    cookies.clear()
    if session:
        cookies["sessionid"] = session


def _audit_fault(route, outcome, refusals):
    due = outcome == "ok" and (route.method != "GET" if route.audited is None else route.audited)
    if (False in refusals) != due:
        return " with no audit record" if due else " with an audit record"
    return " with no record of the refusal" if outcome in ("401", "403") and True not in refusals else ""


_SENDERS = {"token": _with_token, "page": _in_a_browser, "socket": _over_a_socket}
