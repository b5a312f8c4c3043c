"""The log that the server writes of itself."""

import io
import json
import logging
import threading
from importlib import import_module
from unittest import mock

import pytest
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from pydantic import TypeAdapter, ValidationError

from agents import journal
from portal.config.celery import app
from portal.config.logs import logging_for
from portal.gateway.key import proxy_key
from projects.crypto import new_token
from scheduler import nudges
from scheduler.control.tick import tick
from scheduler.inventory import broker
from scheduler.jobs.models import Job
from scheduler.jobs.moves import add_event

log = logging.getLogger("portal.sample")


class Written(logging.StreamHandler):
    def __init__(self, kind):
        super().__init__(io.StringIO())
        self.setFormatter(journal.Formatter(kind, [settings.SECRET_KEY]))
        thread = threading.get_ident()
        self.addFilter(lambda record: record.thread == thread)

    @property
    def text(self):
        return self.stream.getvalue()

    def lines(self, **wanted):
        return [line for line in map(json.loads, self.text.splitlines()) if wanted.items() <= line.items()]


@pytest.fixture
def listen(caplog):
    caplog.set_level(logging.INFO)
    root, added = logging.getLogger(), []

    def begin(kind="json"):
        added.append(Written(kind))
        root.addHandler(added[-1])
        return added[-1]

    yield begin
    for handler in added:
        root.removeHandler(handler)


def test_a_job_can_be_followed_by_its_id(api, host, listen, django_capture_on_commit_callbacks):
    written, text = listen(), listen("text")
    with django_capture_on_commit_callbacks(execute=True):
        reply = api.owner.post("/jobs", {"command": "true", "retries": 1}, headers={"X-Request-ID": "mine-1"})
        job = reply.json()["id"]
        for exit_code in (3, 0):
            host.start(job)
            host.finish(job, exit_code=exit_code)

    turns = written.lines(job_id=job, logger="scheduler.jobs.turns")
    assert [(it["state"], it.get("attempt"), it.get("node")) for it in turns] == [
        ("queued", None, None),
        *[(state, 1, "gpu-1") for state in ("starting", "running", "queued")],
        *[(state, 2, "gpu-1") for state in ("starting", "running", "succeeded")],
    ]
    assert turns[0]["request_id"] == reply["X-Request-ID"] == "mine-1"
    [request] = written.lines(request_id="mine-1", logger="portal.requests")
    assert (request["method"], request["path"], request["status"], request["actor"]) == (
        *("POST", "/api/v1/jobs", 201, "owner"),
    )
    assert f"job_id={job} attempt=2 node=gpu-1 state=succeeded reason=completed]" in text.text
    assert not written.lines(path="/agent/v1/sync")


def test_a_turn_that_is_rolled_back_leaves_no_line(api, host, listen, django_capture_on_commit_callbacks):
    job, written = Job.objects.get(pk=api.owner.submit()), listen()
    with django_capture_on_commit_callbacks(execute=True):
        with transaction.atomic():
            add_event(job, "submitted", "Never.")
            transaction.set_rollback(True)
        add_event(job, "submitted", "Really.")
    assert [line["message"] for line in written.lines(job_id=job.pk)] == ["Really."]


@pytest.mark.parametrize("given", ["", "two words", "a" * 129, "a\x1b[2J", "é", '"quoted"'])
def test_an_ill_formed_request_id_is_replaced(api, given):
    made = [api.nobody.request("GET", "/jobs", headers={"X-Request-ID": given})["X-Request-ID"] for _ in range(2)]
    assert [len(bytes.fromhex(it)) for it in made] == [8, 8]
    assert made[0] != made[1]


def test_a_failure_names_its_request_in_the_reply_and_beside_its_cause(api, host, listen):
    job, written = api.owner.submit(), listen()
    with mock.patch("portal.api.job_views.get_job", side_effect=ZeroDivisionError("the cause")):
        reply = api.owner.get(f"/jobs/{job}/events")

    request_id = reply["X-Request-ID"]
    assert (reply.status_code, reply.json()["request_id"]) == (500, request_id)
    assert request_id in reply.json()["detail"]
    [cause] = [line for line in written.lines() if "exception" in line]
    assert (cause["request_id"], cause["job_id"]) == (request_id, job)
    assert "ZeroDivisionError: the cause" in cause["exception"]


def test_an_error_page_shows_the_id_of_its_lines(cast, client, listen):
    written = listen()
    client.force_login(cast.owner)
    client.raise_request_exception = False
    with mock.patch("portal.web.views.job.get_job", side_effect=ZeroDivisionError):
        broken = client.get("/jobs/5/")
    missing = client.get("/jobs/5/?code=private")

    for reply, status in ((broken, 500), (missing, 404)):
        assert f">{reply['X-Request-ID']}</code>" in reply.content.decode()
        assert written.lines(request_id=reply["X-Request-ID"], status=status, actor="owner", path="/jobs/5/")
    assert any("exception" in line for line in written.lines(request_id=broken["X-Request-ID"]))
    assert "private" not in written.text


def test_a_tick_carries_the_id_of_the_request_that_asked_for_it(db, listen):
    written = listen()
    with journal.about(request_id="asker"), mock.patch.object(nudges, "_after_commit") as post:
        nudges.ask_for_tick()
    with mock.patch.object(broker, "_producer") as producer, mock.patch.object(broker, "connection"):
        nudges._deliver_one(post.call_args.args[0])
    sent = producer().publish.call_args.kwargs["headers"]

    for module in app.conf.include:
        import_module(module)
    with (
        mock.patch("portal.workers.tasks.close_old_connections"),
        mock.patch("portal.workers.tasks.tick", side_effect=lambda *_, **__: log.info("Inside.") or tick()),
    ):
        app.tasks[nudges.TICK_TASK].apply(headers={"request_id": sent["request_id"]}, throw=True)
    log.info("Outside.")
    assert written.lines(message="Inside.", request_id="asker", celery_task=nudges.TICK_TASK)
    assert "request_id" not in written.lines(message="Outside.")[0]


@pytest.mark.parametrize("kind", journal.FORMATS)
def test_secrets_are_hidden_in_messages_fields_and_tracebacks(listen, kind):
    written, key = listen(kind), proxy_key("any")
    secrets = [*map(new_token, ("gy_", "gya_", "gye_", "gyl_")), f"gyj_7_{'ab' * 32}", settings.SECRET_KEY]
    for secret in secrets:
        log.error("Saw %s here", secret, extra={"path": f"/x/{secret}"}, exc_info=ValueError(secret))
    log.error("rediss://user:p@ssword@host:1/0 and Bearer eyJhbGciOi.eyJzdWIiOi.c2ln at /gateway/%s/gate", key)
    refused_value = "not-a-number-but-secret"
    with pytest.raises(ValidationError) as refused:
        TypeAdapter(int).validate_python(refused_value)
    log.error("Refused", exc_info=refused.value)

    for secret in (*secrets, "ssword", "eyJ", key, refused_value):
        assert secret not in written.text
    assert written.text.count("Saw [hidden] here") == len(secrets)
    assert "rediss://user:[hidden]@host:1/0" in written.text


def test_users_text_cannot_forge_a_line_or_drive_a_terminal(listen):
    written, text = listen(), listen("text")
    hostile = 'a\n2030-01-01 ERROR forged\r\x1b[2J\u2028\ud800" 100%s'
    log.info("%s", hostile, extra={"actor": hostile}, exc_info=ValueError(hostile))

    [line] = written.lines()
    assert line["message"] == line["actor"] == hostile
    first, *rest = text.text.splitlines()
    assert "a\\n2030-01-01 ERROR forged\\r\\x1b[2J" in first
    assert all(it.isprintable() for it in (first, *rest))
    assert all(it.startswith("    ") for it in rest)


def test_an_unknown_format_is_refused():
    with pytest.raises(ImproperlyConfigured, match="text or json, and not 'xml'"):
        logging_for("xml", "INFO", [])
