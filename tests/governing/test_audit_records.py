import csv
import io
import json

from django.test import Client

from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.models import AuditRecord, RefusalTally, Storage
from projects.trail import refusals, search
from scheduler.gateway.visits import enter_job
from scheduler.jobs.models import Job
from tests.web.reading import Page


def found(caller, query):
    return caller.read(f"/audit?{query}")["results"]


def test_a_job_s_records_name_what_it_used_and_no_secret_s_value(api, cast, host):
    Storage.objects.create(name="shared", path="/mnt/shared")
    api.manager.put("/projects/vision/secrets/HF_TOKEN", {"value": "hf_marked"})
    api.owner.create("/projects/vision/volumes", name="data")
    job = api.owner.submit(gpus=2, image="python:3.12", secrets=["HF_TOKEN"], volumes={"data": "/data"})
    host.start(job)
    placed, submitted = found(api.auditor, f"target=job:{job}")
    used = {"image": "python:3.12", "secrets": ["HF_TOKEN"], "volumes": ["data"]}
    assert all(used.items() <= it["details"].items() for it in (submitted, placed))
    assert (submitted["address"], submitted["token_id"]) == ("127.0.0.1", cast.owner.tokens.get().pk)
    (member,) = api.owner.job(job)["attempts"][0]["members"]
    assert (placed["details"]["nodes"], sorted(placed["details"]["gpus"])) == (["gpu-1"], sorted(member["gpus"]))
    assert found(api.auditor, f"text={member['gpus'][0].lower()}+python") == [placed]
    assert found(api.auditor, "text=hf_marked") == []


def test_a_secret_in_a_shell_s_command_is_recorded_by_its_name(api, cast, host):
    for name, value in [("SHORT", "it's"), ("LONG", "it's (long)\n")]:
        api.manager.put(f"/projects/vision/secrets/{name}", {"value": value})
    host.start(job := api.owner.submit())
    asked = {"task": None, "rank": 0, "command": ["login", "--key=it's (long)", "it's"], "terminal": False}
    enter_job(actor=Actor.of(cast.owner), job=Job.objects.get(pk=job), **asked)
    assert found(api.auditor, "action=job.entered")[0]["details"]["command"] == "login '--key=[LONG]' '[SHORT]'"


def test_a_project_s_managers_see_who_was_refused_there(api, host):
    job = api.owner.submit()
    assert [
        it.status_code for it in (api.outsider.get(f"/jobs/{job}/logs"), api.viewer.post(f"/jobs/{job}/cancel"))
    ] == [404, 403]
    assert api.owner.get("/projects/vision/budget").status_code == api.owner.get("/jobs/999999").status_code == 404
    assert [(it["actor"], it["target"]) for it in found(api.manager, "refused=true")] == [
        ("viewer", f"POST /api/v1/jobs/{job}/cancel"),
        ("outsider", f"GET /api/v1/jobs/{job}/logs"),
    ]


def test_a_flood_of_refusals_is_counted_and_not_kept(api, clock, monkeypatch):
    monkeypatch.setattr(refusals, "EACH_AN_HOUR", 2)
    monkeypatch.setattr(refusals, "STRANGERS_AN_HOUR", 5)
    for address in [*(f"2001:db8::{n}" for n in range(1, 6)), *(f"192.0.2.{n}" for n in range(20))]:
        assert Client(REMOTE_ADDR=address).get("/api/v1/me").status_code == 401
    for _ in range(4):
        api.viewer.get("/fleet")
    assert (AuditRecord.objects.filter(refused=True).count(), RefusalTally.objects.count()) == (5 + 2, 6)
    clock.advance(3600)
    refusals.summarise_refusals()
    left_out = {it["target"]: it["details"]["count"] for it in found(api.auditor, "action=refusals.")}
    assert left_out == {"2001:db8::/64": 3, "everyone not signed in": 17, "viewer": 2}
    assert not RefusalTally.objects.exists()


def test_an_export_is_whole_safe_in_a_spreadsheet_and_itself_recorded(api, cast, monkeypatch):
    monkeypatch.setattr(search, "_BATCH", 2)
    for number in range(5):
        record(Actor(name="@ada"), "thing.done", target=f"=1+{number}", project=cast.vision, note='a,"b"\n')
    record(SYSTEM, "thing.done", target="theirs", project=cast.speech)

    def export(format):
        return b"".join(api.manager.get(f"/audit/download?action=thing&format={format}").streaming_content).decode()

    rows = list(csv.DictReader(io.StringIO(export("csv"))))
    assert [(row["actor"], row["target"]) for row in rows] == [("'@ada", f"'=1+{number}") for number in range(5)]
    assert [row["details"] for row in json.loads(export("json"))] == [{"note": 'a,"b"\n'}] * 5
    assert [it["actor"] for it in found(api.auditor, "action=audit.exported")] == ["manager"] * 2


def test_the_page_searches_and_goes_back_in_time(web, cast):
    for number in range(60):
        record(SYSTEM, "thing.done", target=f"<b>thing-{number:02}", project=cast.vision)
    first = Page(web.auditor.get("/audit/", {"text": "thing-", "project": "vision", "first": "2000-01-01"}))
    (older,) = (link["href"] for link in first.find("a") if link.get("rel") == "next")
    second = Page(web.auditor.get(f"/audit/{older}"))
    assert [[text in it.text for text in ("<b>thing-10", "thing-09")] for it in (first, second)] == [
        [True, False],
        [False, True],
    ]
    for query in ({"first": "soon"}, {"project": "speech"}, {"text": "\0"}):
        assert web.manager.get("/audit/", query).status_code == 400
