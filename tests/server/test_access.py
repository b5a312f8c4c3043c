import json
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.contrib.sessions.models import Session
from django.core import serializers
from django.db import IntegrityError, connection, transaction
from django.test import Client, override_settings

from portal.identity.sockets import socket_actor
from portal.identity.tokens import actor_for_session
from projects.actor import SYSTEM, Actor
from projects.errors import Forbidden
from projects.models import ApiToken, AuditRecord, Secret, Team
from projects.services.projects import change_project, create_project
from projects.services.roles import remove_role, set_role
from scheduler.control.tick import tick
from tests.support.callers import Caller


def test_lists_hold_only_what_the_caller_may_see(api, host):
    ours, theirs = api.owner.submit(), api.outsider.submit()
    listed = {who: [job["id"] for job in getattr(api, who).read("/jobs")["results"]] for who in ("viewer", "operator")}
    assert listed == {"viewer": [ours], "operator": [theirs, ours]}
    assert [project["slug"] for project in api.outsider.read("/projects")["results"]] == ["speech"]
    assert {record["project"] for record in api.manager.read("/audit")["results"]} == {"vision"}
    assert api.owner.read("/audit")["results"] == []


def test_a_team_s_role_covers_its_projects_until_it_is_taken_away(api, cast):
    team = Team.objects.create(slug="research")
    set_role(actor=SYSTEM, user=cast.outsider, scope=team, role="manager")
    create_project(actor=Actor.of(cast.outsider), slug="audio", team=team)
    change_project(actor=SYSTEM, project=cast.vision, team=team)
    assert api.outsider.read("/me")["projects"] == ["audio", "speech", "vision"]
    assert cast.outsider.has_perm("projects.manage_project", cast.vision)
    with pytest.raises(Forbidden):
        change_project(actor=Actor.of(cast.manager), project=cast.vision, team=None)
    remove_role(actor=SYSTEM, user=cast.outsider, scope=team)
    assert api.outsider.read("/me")["projects"] == ["speech"]


def test_a_token_is_stored_hashed_and_ends_when_expired_revoked_or_deactivated(clock, api, cast):
    made = [api.owner.post("/tokens", {"name": "t"} | more).json() for more in ({"expires_at": "2030-01-02"}, {}, {})]

    def working():
        return [Caller(token["token"]).get("/me").status_code == 200 for token in made]

    assert made[0]["token"] not in serializers.serialize("json", [*ApiToken.objects.all(), *AuditRecord.objects.all()])
    assert working() == [True, True, True]
    clock.advance(86_400)
    api.owner.request("DELETE", f"/tokens/{made[1]['id']}")
    assert working() == [False, False, True]
    cast.owner.is_active = False
    cast.owner.save()
    assert working() == [False, False, False]


def test_a_service_account_acts_in_its_own_project_only(api, host):
    robot = Caller(
        api.manager.post("/projects/vision/service-accounts", {"name": "ci", "role": "member"}).json()["token"]
    )
    assert robot.job(robot.submit())["owner"] == "ci@vision.service"
    assert api.operator.put("/projects/speech/members/ci@vision.service", {"role": "viewer"}).status_code == 400


def test_a_job_s_token_reads_that_job_alone_and_dies_with_the_attempt(api, host):
    job_id, other = api.owner.submit(), api.owner.submit()
    host.start(job_id)
    job = Caller(host.launch_of(job_id)["secrets"]["GPUYARD_TOKEN"])
    assert [job.get(f"/jobs/{number}").status_code for number in (job_id, other)] == [200, 404]
    assert Caller(job.token[:-8] + "0" * 8).get(f"/jobs/{job_id}").status_code == 401
    host.finish(job_id)
    assert job.get(f"/jobs/{job_id}").status_code == 401


def test_a_secret_is_encrypted_and_reaches_only_the_jobs_that_name_it(api, host):
    reply = api.manager.put("/projects/vision/secrets/HF_TOKEN", {"value": " hf_marked\n"})
    with_it, without = api.owner.submit(secrets=["HF_TOKEN"]), api.owner.submit()
    host.start(with_it)
    assert host.launch_of(with_it)["secrets"]["HF_TOKEN"] == " hf_marked\n"
    everywhere_else = [
        reply.content.decode(),
        json.dumps([api.manager.read("/projects/vision/secrets"), api.owner.job(with_it), host.launch_of(without)]),
        serializers.serialize("json", [*Secret.objects.all(), *AuditRecord.objects.all()]),
    ]
    assert not any("hf_marked" in text for text in everywhere_else)


def test_a_job_whose_secret_was_deleted_fails_with_that_reason(api, host):
    api.manager.put("/projects/vision/secrets/KEY", {"value": "x"})
    job_id = api.owner.submit(secrets=["KEY"])
    api.manager.request("DELETE", "/projects/vision/secrets/KEY")
    tick()
    assert host.sync() == []
    assert api.owner.job(job_id)["message"] == "The secret KEY has been deleted. Set it again."


def test_each_project_has_its_own_user_id(api, host):
    jobs = api.owner.submit(), api.outsider.submit()
    host.start(jobs[0])
    assert len({host.launch_of(job_id)["uid"] for job_id in jobs} - {0}) == 2


def test_the_database_refuses_to_change_the_audit_trail(cast):
    for tamper in (lambda: AuditRecord.objects.update(actor="x"), AuditRecord.objects.all().delete):
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            tamper()


@pytest.mark.parametrize("table", ["charge", "rate", "closedmonth", "statement"])
def test_the_database_refuses_to_empty_the_ledger(db, table):
    with pytest.raises(IntegrityError, match=f"billing_{table} is append-only"), connection.cursor() as cursor:
        cursor.execute(f"SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE billing_{table} CASCADE")


def test_a_session_s_stored_key_signs_nobody_in_and_an_earlier_session_lasts(cast):
    def visit(key):
        status = Client(headers={"cookie": f"sessionid={key}"}).get("/tokens/").status_code
        on_socket = socket_actor({"headers": [], "session": SimpleNamespace(session_key=key)})
        return status, bool(on_socket), bool(actor_for_session(key))

    def sign_in():
        (browser := Client()).force_login(cast.owner)
        return browser, browser.cookies["sessionid"].value

    with override_settings(SESSION_ENGINE="django.contrib.sessions.backends.db"):
        _, earlier = sign_in()
    with connection.cursor() as cursor:
        cursor.execute(import_module("portal.migrations.0003_digest_session_keys").Migration.operations[0].sql)
    browser, key = sign_in()
    assert visit(earlier) == visit(key) == (200, True, True)
    assert [visit(it.pk) for it in Session.objects.all()] == [(302, False, False)] * 2
    browser.post("/sign-out/")
    assert (visit(key), Session.objects.count()) == ((302, False, False), 1)


def test_a_token_cannot_make_one_that_outlives_it(api):
    ends = "2100-01-01T00:00:00Z"
    caller = Caller(api.owner.post("/tokens", {"name": "laptop", "expires_at": ends}).json()["token"])
    for asked in (None, "2200-01-01T00:00:00Z"):
        assert caller.post("/tokens", {"name": "next", "expires_at": asked}).json()["expires_at"] == ends
