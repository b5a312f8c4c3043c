import json

import pytest
from django.core import serializers
from django.db import IntegrityError, transaction
from django.urls import get_resolver

from projects.actor import SYSTEM, Actor
from projects.errors import Forbidden
from projects.models import ApiToken, AuditRecord, Secret, Storage, Team
from projects.services.projects import change_project, create_project
from projects.services.roles import remove_role, set_role
from scheduler.control.tick import tick
from tests.support.callers import Caller
from tests.support.fleet import ONE_ITEM, ONE_RATE, SERVER, list_hardware
from tests.support.ledger import a_future_rate, a_statement
from tests.support.receivers import HOOK_URL, a_webhook

WHO = ("operator", "manager", "owner", "teammate", "viewer", "outsider", "job")
READ_JOB = "ok ok ok ok ok 404 ok"
READ_PROJECT = "ok ok ok ok ok 404 404"
MANAGE = "ok ok 403 403 403 404 404"
ANY_USER = "ok ok ok ok ok ok 403"
ANYONE = "ok ok ok ok ok ok ok"
OPERATE = "ok 403 403 403 403 403 403"
SUBMIT = "ok ok ok ok 403 404 403"
MANAGERS_SEE = "ok ok 404 404 404 404 404"
CHANGE_SERVICE = "ok ok ok 403 403 404 404"
NOT_AUDITED = (
    "quotes",
    "jobs/<int:id>/service/revisions/check",
    "jobs/check",
    "jobs/<int:id>/progress",
    "jobs/<int:id>/checkpoint",
)
ROUTES = {
    ("GET", "jobs"): (None, ANYONE),
    ("POST", "jobs"): ({"command": "x", "project": "vision"}, SUBMIT),
    ("POST", "jobs/check"): ({"command": "x", "project": "vision"}, SUBMIT),
    ("POST", "quotes"): ({"command": "x", "project": "vision"}, SUBMIT),
    ("GET", "quotes/accuracy"): (None, ANY_USER),
    ("GET", "jobs/<int:id>"): (None, READ_JOB),
    ("POST", "jobs/<int:id>/cancel"): (None, "ok ok ok 403 403 404 403"),
    ("POST", "jobs/<int:id>/progress"): ({"done": 1}, "403 403 403 403 403 404 ok"),
    ("POST", "jobs/<int:id>/checkpoint"): (None, "403 403 403 403 403 404 ok"),
    ("GET", "jobs/<int:id>/events"): (None, READ_JOB),
    ("GET", "jobs/<int:id>/logs"): (None, READ_JOB),
    ("GET", "jobs/<int:id>/logs/download"): (None, READ_JOB),
    ("GET", "jobs/<int:id>/outputs"): (None, READ_JOB),
    ("GET", "jobs/<int:id>/outputs/<path:path>"): (None, READ_JOB),
    ("GET", "jobs/<int:id>/telemetry"): (None, READ_JOB),
    ("GET", "jobs/<int:id>/tasks"): (None, READ_JOB),
    ("POST", "jobs/<int:id>/retry"): (None, "409 409 409 409 403 404 403"),
    ("GET", "jobs/<int:id>/service"): (None, READ_PROJECT),
    ("PATCH", "jobs/<int:id>/service"): ({"replicas": 2}, CHANGE_SERVICE),
    ("POST", "jobs/<int:id>/service/revisions"): ({"command": "y", "scenario": "inference"}, CHANGE_SERVICE),
    ("POST", "jobs/<int:id>/service/revisions/check"): ({"command": "y", "scenario": "inference"}, CHANGE_SERVICE),
    ("POST", "jobs/<int:id>/service/rollback"): ({"revision": 1}, CHANGE_SERVICE),
    ("GET", "jobs/<int:id>/endpoints"): (None, READ_JOB),
    ("POST", "jobs/<int:id>/keep"): (None, "409 409 409 403 403 404 403"),
    ("POST", "jobs/<int:id>/reopen"): (None, "400 400 400 400 400 404 400"),
    ("POST", "uploads"): (b"no archive", "400 400 400 400 403 404 404"),
    ("POST", "jobs/<int:id>/again"): (None, "ok ok ok ok 403 404 403"),
    ("GET", "scenarios"): (None, ANY_USER),
    ("GET", "templates"): (None, ANY_USER),
    ("POST", "templates"): ({"name": "new", "job": {"command": "x"}, "project": "vision"}, "ok ok ok ok 403 404 403"),
    ("GET", "templates/<int:id>"): (None, "ok ok ok ok ok 404 403"),
    ("PATCH", "templates/<int:id>"): ({"name": "other"}, "ok ok ok 403 403 404 403"),
    ("DELETE", "templates/<int:id>"): (None, "ok ok ok 403 403 404 403"),
    ("POST", "templates/<int:id>/run"): (None, "ok ok ok ok 403 404 403"),
    ("GET", "nodes"): (None, ANY_USER),
    ("PATCH", "nodes/<str:name>"): ({"rack": "r1"}, OPERATE),
    ("GET", "nodes/<str:name>"): (None, ANY_USER),
    ("POST", "nodes/<str:name>/cordon"): (None, OPERATE),
    ("POST", "nodes/<str:name>/drain"): (None, OPERATE),
    ("POST", "nodes/<str:name>/return"): (None, OPERATE),
    ("POST", "nodes/<str:name>/gpus/<path:uuid>/cordon"): (None, OPERATE),
    ("POST", "nodes/<str:name>/gpus/<path:uuid>/return"): (None, OPERATE),
    ("GET", "versions"): (None, OPERATE),
    ("GET", "recuts"): (None, OPERATE),
    ("POST", "recuts"): ({"node": "spare", "card": "GPU-b", "layout": "whole"}, OPERATE),
    ("GET", "recuts/<int:id>"): (None, OPERATE),
    ("DELETE", "recuts/<int:id>"): (None, OPERATE),
    ("GET", "rolling-drains"): (None, OPERATE),
    ("POST", "rolling-drains"): ({"nodes": ["gpu-1"]}, OPERATE),
    ("GET", "rolling-drains/<int:id>"): (None, OPERATE),
    ("DELETE", "rolling-drains/<int:id>"): (None, OPERATE),
    ("POST", "enrolment-tokens"): (None, OPERATE),
    ("GET", "queues"): (None, ANY_USER),
    ("POST", "queues"): ({"name": "urgent"}, OPERATE),
    ("PATCH", "queues/<str:name>"): ({"priority": 3}, OPERATE),
    ("DELETE", "queues/<str:name>"): (None, OPERATE),
    ("GET", "policy"): (None, ANY_USER),
    ("PATCH", "policy"): ({"share_gpus": True}, OPERATE),
    ("GET", "quotas"): (None, READ_PROJECT),
    ("POST", "quotas"): ({"project": "vision", "ceiling": 4}, OPERATE),
    ("PATCH", "quotas/<int:id>"): ({"ceiling": 5}, "ok 403 403 403 403 404 404"),
    ("DELETE", "quotas/<int:id>"): (None, "ok 403 403 403 403 404 404"),
    ("GET", "shares"): (None, ANYONE),
    ("PUT", "shares"): ({"project": "vision", "user": "owner", "weight": 2}, MANAGE),
    ("GET", "reservations"): (None, READ_PROJECT),
    ("POST", "reservations"): ({"project": "vision", "resources": {"gpus": 1}, "duration": "1h"}, MANAGE),
    ("GET", "reservations/<int:id>"): (None, READ_PROJECT),
    ("DELETE", "reservations/<int:id>"): (None, MANAGE),
    ("GET", "maintenance"): (None, ANY_USER),
    ("POST", "maintenance"): ({"nodes": ["spare"], "duration": "1h"}, OPERATE),
    ("DELETE", "maintenance/<int:id>"): (None, OPERATE),
    ("GET", "teams"): (None, ANYONE),
    ("POST", "teams"): ({"slug": "research"}, OPERATE),
    ("GET", "projects"): (None, ANYONE),
    ("POST", "projects"): ({"slug": "new"}, OPERATE),
    ("GET", "projects/<str:slug>"): (None, READ_PROJECT),
    ("PATCH", "projects/<str:slug>"): ({"name": "Vision"}, MANAGE),
    ("GET", "projects/<str:slug>/members"): (None, READ_PROJECT),
    ("PUT", "projects/<str:slug>/members/<str:username>"): ({"role": "member"}, MANAGE),
    ("DELETE", "projects/<str:slug>/members/<str:username>"): (None, MANAGE),
    ("GET", "projects/<str:slug>/secrets"): (None, READ_PROJECT),
    ("PUT", "projects/<str:slug>/secrets/<str:name>"): ({"value": "x"}, MANAGE),
    ("DELETE", "projects/<str:slug>/secrets/<str:name>"): (None, MANAGE),
    ("GET", "projects/<str:slug>/volumes"): (None, READ_PROJECT),
    ("POST", "projects/<str:slug>/volumes"): ({"name": "data"}, "ok ok ok ok 403 404 404"),
    ("POST", "projects/<str:slug>/service-accounts"): ({"name": "ci", "role": "member"}, MANAGE),
    ("GET", "me"): (None, ANYONE),
    ("GET", "tokens"): (None, ANYONE),
    ("POST", "tokens"): ({"name": "laptop"}, ANY_USER),
    ("DELETE", "tokens/<int:id>"): (None, "404 404 ok 404 404 404 404"),
    ("GET", "notices"): (None, ANY_USER),
    ("GET", "webhooks"): (None, ANYONE),
    ("POST", "webhooks"): ({"project": "vision", "url": HOOK_URL}, MANAGE),
    ("GET", "webhooks/<int:id>"): (None, MANAGERS_SEE),
    ("PATCH", "webhooks/<int:id>"): ({"enabled": False}, MANAGERS_SEE),
    ("DELETE", "webhooks/<int:id>"): (None, MANAGERS_SEE),
    ("POST", "webhooks/<int:id>/secret"): (None, MANAGERS_SEE),
    ("POST", "webhooks/<int:id>/test"): (None, MANAGERS_SEE),
    ("GET", "webhooks/<int:id>/deliveries"): (None, MANAGERS_SEE),
    ("POST", "webhooks/<int:id>/deliveries/<int:delivery_id>/resend"): (None, MANAGERS_SEE),
    ("GET", "budgets"): (None, ANY_USER),
    ("GET", "teams/<str:slug>/budget"): (None, "ok 404 404 404 404 404 403"),
    ("PUT", "teams/<str:slug>/budget"): ({"amount": 1}, "ok 404 404 404 404 404 404"),
    ("DELETE", "teams/<str:slug>/budget"): (None, "ok 404 404 404 404 404 404"),
    ("GET", "projects/<str:slug>/budget"): (None, "ok ok ok ok ok 404 403"),
    ("PUT", "projects/<str:slug>/budget"): ({"amount": 1}, MANAGE),
    ("DELETE", "projects/<str:slug>/budget"): (None, MANAGE),
    ("GET", "jobs/<int:id>/budget"): (None, "ok ok ok ok ok 404 403"),
    ("PUT", "jobs/<int:id>/budget"): ({"amount": 1}, "ok ok ok 403 403 404 403"),
    ("DELETE", "jobs/<int:id>/budget"): (None, "ok ok ok 403 403 404 403"),
    ("POST", "jobs/<int:id>/extend"): ({"by": "1h"}, "409 409 409 403 403 404 403"),
    ("GET", "requests"): (None, ANY_USER),
    ("POST", "requests"): ({"project": "vision", "more": 1, "reason": "x"}, "ok ok ok 409 403 404 403"),
    ("POST", "requests/<int:id>/approve"): (None, "ok ok 403 403 403 404 403"),
    ("POST", "requests/<int:id>/decline"): (None, "ok ok 403 403 403 404 403"),
    ("POST", "requests/<int:id>/withdraw"): (None, "403 403 403 ok 403 404 403"),
    ("GET", "audit"): (None, READ_PROJECT),
    ("GET", "rates"): (None, ANY_USER),
    ("POST", "rates"): ({"meter": "cpu", "per_hour": "1"}, OPERATE),
    ("DELETE", "rates/<int:id>"): (None, OPERATE),
    ("GET", "corrections"): (None, ANYONE),
    ("POST", "corrections"): ({"project": "vision", "amount": "-1", "reason": "A mistake"}, OPERATE),
    ("GET", "statements"): (None, ANYONE),
    ("GET", "statements/<int:number>"): (None, READ_PROJECT),
    ("GET", "usage"): (None, READ_PROJECT),
    ("GET", "usage/report"): (None, READ_PROJECT),
    ("GET", "usage/download"): (None, READ_PROJECT),
    ("GET", "fleet"): (None, OPERATE),
    ("GET", "hardware"): (None, OPERATE),
    ("POST", "hardware"): (SERVER | {"name": "another"}, OPERATE),
    ("PATCH", "hardware/<int:id>"): ({"life_months": 60}, OPERATE),
    ("DELETE", "hardware/<int:id>"): (None, OPERATE),
    ("POST", "hardware/import"): (ONE_ITEM, OPERATE),
    ("POST", "rates/import"): (ONE_RATE, OPERATE),
    ("GET", "site-costs"): (None, OPERATE),
    ("POST", "site-costs"): ({"effective_from": "2040-01-01", "tariff": "0.3"}, OPERATE),
    ("DELETE", "site-costs/<int:id>"): (None, OPERATE),
}


def test_every_route_has_a_stated_expectation():
    offered = {
        (method.upper(), str(route.pattern))
        for route in get_resolver("portal.api.urls").url_patterns
        if str(route.pattern) not in ("schema", "docs", "")
        for method in ("get", "post", "put", "patch", "delete")
        if hasattr(route.callback.view_class, method)
    }
    assert offered == set(ROUTES)


def test_each_route_as_each_role_and_every_change_is_audited(api, cast, host, add_host):
    Storage.objects.create(name="shared", path="/mnt/shared")
    api.manager.put("/projects/vision/secrets/KEY", {"value": "x"})
    job_id = api.owner.submit()
    host.start(job_id)
    host.put_output(job_id, "model.pt", b"x")
    api.job = Caller(host.launch_of(job_id)["secrets"]["GPUYARD_TOKEN"])
    callers = [getattr(api, who) for who in WHO]
    add_host("spare", mig_cards=[{"uuid": f"GPU-{name}", "index": 0, "model": "A100"} for name in "ab"])
    recut = api.operator.create("/recuts", node="spare", card="GPU-a", layout="whole")
    roll = api.operator.create("/rolling-drains", nodes=["spare"])
    api.operator.create("/queues", name="unused")
    quota = api.operator.create("/quotas", project="vision", ceiling=8)
    reservation = api.manager.create("/reservations", resources={"gpus": 1}, duration="1h")
    maintenance = api.operator.create("/maintenance", nodes=["spare"], duration="1h")
    webhook, delivery = a_webhook(api)
    service = api.owner.submit(scenario="inference")
    api.owner.post(f"/jobs/{service}/service/revisions", {"command": "x", "scenario": "inference"})
    template = api.owner.create("/templates", name="ours", job={"command": "x"}, shared=True)
    api.operator.change(f"/teams/{Team.objects.create(slug='others')}/budget", "PUT", amount=900)
    api.manager.change("/projects/vision/budget", "PUT", amount=10**6)
    api.owner.change(f"/jobs/{job_id}/budget", "PUT", amount=900)
    asked = api.teammate.create("/requests", more=1, reason="x")
    hardware, site_costs = list_hardware(api)
    values = {
        "rates/<int:id>": f"rates/{a_future_rate(api)}",
        "<int:number>": str(a_statement(cast.vision)),
        "hardware/<int:id>": f"hardware/{hardware}",
        "site-costs/<int:id>": f"site-costs/{site_costs}",
        "teams/<str:slug>": "teams/others",
        "requests/<int:id>": f"requests/{asked['id']}",
        "templates/<int:id>": f"templates/{template['id']}",
        "jobs/<int:id>/service": f"jobs/{service}/service",
        "webhooks/<int:id>": f"webhooks/{webhook}",
        "<int:delivery_id>": str(delivery),
        "nodes/<str:name>": "nodes/gpu-1",
        "<path:uuid>": "GPU-gpu-1-7",
        "recuts/<int:id>": f"recuts/{recut['id']}",
        "rolling-drains/<int:id>": f"rolling-drains/{roll['id']}",
        "queues/<str:name>": "queues/unused",
        "quotas/<int:id>": f"quotas/{quota['id']}",
        "reservations/<int:id>": f"reservations/{reservation['id']}",
        "maintenance/<int:id>": f"maintenance/{maintenance['id']}",
        "tokens/<int:id>": f"tokens/{cast.owner.tokens.get().pk}",
        "<int:id>": str(job_id),
        "<path:path>": "model.pt",
        "<str:slug>": "vision",
        "<str:username>": "viewer",
        "<str:name>": "KEY",
    }

    for (method, route), (body, expected) in ROUTES.items():
        path = route
        for placeholder, value in values.items():
            path = path.replace(placeholder, value)
        takes_project = route in ("uploads", "audit", "usage", "quotas", "reservations")
        takes_project |= route.startswith("usage/")
        path = f"/{path}?project=vision" if takes_project else f"/{path}"
        outcomes = []
        for caller in callers:
            with transaction.atomic():
                records = AuditRecord.objects.count()
                status = caller.request(method, path, body).status_code
                changes = status < 300 and method != "GET" and route not in NOT_AUDITED
                assert (AuditRecord.objects.count() > records) == changes, (method, route)
                transaction.set_rollback(True)
            outcomes.append("ok" if status < 300 else str(status))
        assert " ".join(outcomes) == expected, (method, route)
        assert api.nobody.request(method, path, body).status_code == 401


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


def test_a_token_cannot_make_one_that_outlives_it(api):
    ends = "2100-01-01T00:00:00Z"
    caller = Caller(api.owner.post("/tokens", {"name": "laptop", "expires_at": ends}).json()["token"])
    for asked in (None, "2200-01-01T00:00:00Z"):
        assert caller.post("/tokens", {"name": "next", "expires_at": asked}).json()["expires_at"] == ends
