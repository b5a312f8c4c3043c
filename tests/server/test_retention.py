import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from unittest import mock

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import default_storage
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.models import FileField, Sum
from django.utils import timezone

from billing.models import Charge
from marketplace.orders import check_order
from portal.config.keeping import days_by_part, telemetry_days
from portal.retention import sweep
from portal.verifying.verdict import verify_pool
from portal.workers.retention import apply_retention
from projects.actor import SYSTEM, Actor
from projects.models import ApiToken, AuditRecord
from projects.trail.chain import link_new_records, verify
from scheduler.control.memory import load_history
from scheduler.control.tick import tick
from scheduler.idle.models import Resumption
from scheduler.jobs.discarding import LINGERS, remove_discarded
from scheduler.jobs.expiry import Expired
from scheduler.jobs.logs import archive_logs
from scheduler.jobs.services import submit_job
from scheduler.jobs.uploads import delete_unused_uploads
from scheduler.models import DiscardedFile, Job, JobLog, MemberSample, Task, Upload
from scheduler.serving.services import update_service
from tests.server.test_files import archive
from tests.support.replicas import Serving
from tests.support.stack import ROOT, clean_environment, wait_until

DAY = 86_400


@pytest.fixture
def keep(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path

    def set_days(**days):
        settings.GPUYARD_KEEP_DAYS = days

    return set_days


@pytest.fixture
def run(api, host, clock, keep):
    """Runs a job that leaves a log, an output and an upload, and gives its id."""

    def run_job(exit_code=0, upload=None, **keys):
        upload = (
            upload or api.owner.post("/uploads", archive(("a", b"1")), content_type="application/gzip").json()["id"]
        )
        reply = api.owner.post(f"/jobs?upload={upload}", {"command": "x", "resources": {"gpus": 1}} | keys)
        assert reply.status_code == 201, reply.content
        job = reply.json()["id"]
        host.sync()
        host.start(job)
        host.print(job, "private words")
        host.put_output(job, "model.pt", b"weights")
        clock.advance(15)
        host.finish(job, exit_code=exit_code)
        tick()
        return job

    return run_job


@pytest.fixture
def age(clock):
    def pass_days(days):
        clock.advance(days * DAY)
        archive_logs()
        apply_retention()

    return pass_days


@pytest.fixture
def api(api):
    """Its tokens outlast the years that pass here."""
    for name in ("owner", "outsider", "operator", "finance"):
        getattr(api, name)
    ApiToken.objects.update(expires_at=None)
    return api


def stored(settings):
    return sorted(path.parts[0] for path in relative(settings) if Path(settings.MEDIA_ROOT, path).is_file())


def relative(settings):
    root = Path(settings.MEDIA_ROOT)
    return [path.relative_to(root) for kind in ("logs", "outputs", "uploads") for path in (root / kind).rglob("*")]


def command(*arguments):
    call_command("retention", *arguments, stdout=(said := io.StringIO()))
    return said.getvalue()


def page(client, user, path, status=200):
    client.force_login(user)
    reply = client.get(path)
    assert reply.status_code == status, path
    return reply.content.decode()


def test_by_default_nothing_is_deleted(api, run, age, settings):
    assert not any(settings.GPUYARD_KEEP_DAYS.values())
    job = run()
    age(4000)
    remove_discarded(at_once=True)
    assert stored(settings) == ["logs", "outputs", "uploads"]
    assert api.owner.read(f"/jobs/{job}/logs")["results"][0]["text"] == "private words"
    assert api.owner.job(job)["retention"]["log"] == {"kept_days": None, "expires_at": None, "expired_at": None}


def test_each_part_goes_on_its_day_and_readers_are_told(api, cast, client, run, age, keep, settings):
    keep(log=10, outputs=20, upload=25)
    job = run(exit_code=1)
    told = api.owner.job(job)["retention"]
    assert [it["expires_at"] and it["expires_at"][:10] for it in told.values()] == [
        *("2030-01-11", "2030-01-21", "2030-01-26", None)
    ]
    shown = page(client, cast.owner, f"/jobs/{job}/")
    assert all(f"Kept until {day} Jan 2030" in shown for day in (11, 21, 26))

    age(9.9)
    assert "private words" in json.dumps(api.owner.job(job))
    age(0.2)
    notice = "This log expired on 2030-01-11, under the pool's retention policy."
    for query in ("", "?errors=true", "?before=99"):
        log = api.owner.read(f"/jobs/{job}/logs{query}")
        assert ([line["text"] for line in log["results"]], log["complete"], log["next"]) == ([notice], True, None)
    assert log["expired_at"].startswith("2030-01-11")
    assert notice in b"".join(api.owner.get(f"/jobs/{job}/logs/download").streaming_content).decode()
    assert "private words" not in json.dumps(api.owner.job(job)) + json.dumps(api.owner.read(f"/jobs/{job}/failure"))
    assert JobLog.objects.get().size == 0  # Storage is billed by it.
    assert api.owner.get(f"/jobs/{job}/outputs/model.pt").status_code == 200

    age(10)
    refused = api.owner.get(f"/jobs/{job}/outputs/model.pt")
    assert (refused.status_code, refused.json()["code"]) == (410, "expired")
    assert api.owner.post(f"/jobs/check?upload={Upload.objects.get().pk}", {"command": "x"}).status_code == 200

    age(5)
    refused = api.owner.post(f"/jobs/{job}/again")
    assert (refused.status_code, refused.json()["errors"][0]["field"]) == (410, "upload")
    assert "uploaded files have expired" in page(client, cast.owner, f"/jobs/new/?again={job}")
    shown = page(client, cast.owner, f"/jobs/{job}/")
    assert all(f"xpired on {day} Jan 2030" in shown for day in (11, 21, 26))
    assert "private words" not in shown
    age(1)
    assert stored(settings) == []
    assert not [path for path in relative(settings) if len(path.parts) > 2]


def test_a_failure_whose_log_has_expired_says_so_and_claims_nothing_of_its_lines(api, host, age, keep):
    keep(log=1)
    host.start(job := api.owner.submit(gpus=1))
    host.print(job, "KeyError: 'label'")
    host.finish(job, exit_code=1)
    tick()
    assert "reported an error of its own" in api.owner.read(f"/jobs/{job}/failure")["failure"]["explanation"]
    age(2)
    failure = api.owner.read(f"/jobs/{job}/failure")["failure"]
    assert failure["explanation"] == "It exited with code 1. Its log has expired, and cannot show why."
    assert "Run it again" in failure["next_step"]


def test_a_deleted_job_leaves_its_money_its_trail_and_its_links(api, cast, client, run, age, keep, clock, settings):
    keep(job=30)
    job = run()
    member = Job.objects.get().attempts.get().members.get()
    MemberSample.objects.create(subject=member.pk, at=timezone.now(), step_s=3600, devices=[], readings=[])
    cost, history = Job.objects.get().cost, load_history().to_json()
    report = api.finance.read("/usage?from=2030-01-01&to=2030-03-01")
    age(31)

    assert not Job.objects.exists()
    assert not MemberSample.objects.exists()
    assert Charge.objects.filter(reference=f"job:{job}").aggregate(sum=Sum("amount"))["sum"] == cost > 0
    assert api.finance.read("/usage?from=2030-01-01&to=2030-03-01") == report
    assert load_history().to_json() == history
    link_new_records()
    assert not verify(SYSTEM, start=1, head="").findings
    assert AuditRecord.objects.filter(action="job.submitted", target=f"job:{job}").exists()
    summary = AuditRecord.objects.get(action="retention.deleted", target="outputs")
    assert (summary.project, summary.details) == (
        cast.vision,
        {"count": 1, "bytes": 7, "kept_days": 30, "first_job": job, "last_job": job},
    )

    gone, hidden = api.owner.get(f"/jobs/{job}/logs"), api.outsider.get(f"/jobs/{job}/logs")
    assert (gone.status_code, gone.json()["code"], hidden.status_code) == (410, "job_deleted", 404)
    lines = f"/costs/lines/?reference=job%3A{job}"
    assert lines in page(client, cast.owner, f"/jobs/{job}/", 410)
    assert "Charge lines" in page(client, cast.owner, lines)
    assert "deleted" not in page(client, cast.outsider, f"/jobs/{job}/", 404)
    for path in ("/costs/?by=job&first=2030-01-01&last=2030-01-31", "/audit/", "/", f"/nodes/{member.node_id}/"):
        page(client, cast.operator, path)
    api.finance.create("/corrections", project="vision", job=job, amount="-1", reason="Goodwill")
    assert Charge.objects.get(reference=f"job:{job}", amount=Decimal(-1)).user == cast.owner

    delete_unused_uploads()
    clock.advance(LINGERS.total_seconds())
    apply_retention()
    assert (stored(settings), Upload.objects.count(), DiscardedFile.objects.count()) == ([], 0, 0)


def test_what_a_newer_job_or_a_template_builds_on_stays(api, host, run, age, keep, clock):
    keep(job=30)
    unneeded, awaited, named, stopped, uploaded, in_template = (run() for _ in range(6))
    array = run(exit_code=1, array="1")
    uploads = dict(Job.objects.values_list("id", "upload"))
    api.owner.create("/templates", name="next", job={"command": "x", "after": [named]})
    api.owner.create("/templates", name="files", job={"command": "x"}, upload=str(uploads[in_template]))
    clock.advance(20 * DAY)
    heir = run(upload=uploads[uploaded])
    Resumption.objects.create(task=Task.objects.get(job=heir), stopped=Task.objects.get(job=stopped), folder="1-0")
    retry = api.owner.create(f"/jobs/{array}/retry")["id"]
    waiting = api.owner.submit(after=[awaited, retry])
    age(20)

    kept = {awaited, named, stopped, array, heir, retry, waiting}
    assert set(Job.objects.values_list("id", flat=True)) == kept
    assert not Job.objects.exclude(log_expired_at=None, outputs_expired_at=None, upload_expired_at=None).exists()
    has_file = {job: bool(Upload.objects.get(pk=uploads[job]).file) for job in (unneeded, uploaded, in_template)}
    assert has_file == {unneeded: False, uploaded: True, in_template: True}

    for job in (waiting, retry):
        api.owner.post(f"/jobs/{job}/cancel")
    tick()
    age(31)
    assert list(Job.objects.values_list("id", flat=True)) == [named]


def test_a_job_that_fair_share_has_not_counted_stays(api, host, age, keep):
    keep(job=30)
    api.owner.post(f"/jobs/{api.owner.submit()}/cancel")
    age(31)
    assert Job.objects.exists()
    tick()
    age(0)
    assert not Job.objects.exists()


def test_a_job_stopped_as_idle_keeps_the_files_that_its_resumption_needs(run, age, keep):
    keep(upload=1)
    stopped, _ = run(exit_code=1), run(exit_code=1)
    Task.objects.filter(job=stopped).update(reason="gpus_idle")
    age(2)
    assert list(Job.objects.filter(upload_expired_at=None).values_list("id", flat=True)) == [stopped]


def test_an_order_that_meets_the_sweep_is_refused_or_keeps_its_upload(api, run, clock, keep):
    keep(upload=1)
    job = run()
    clock.advance(2 * DAY)
    weighed = sweep._light_batches

    def rerun_meanwhile(rule, ids):
        batches = list(weighed(rule, ids))
        api.owner.create(f"/jobs/{job}/again")
        return batches

    with mock.patch.object(sweep, "_light_batches", rerun_meanwhile):
        apply_retention()
    assert Upload.objects.get().file


def test_an_order_or_an_update_that_was_checked_before_the_sweep_is_refused(api, cast, run, age, keep, settings):
    settings.GPUYARD_GATEWAY_URL = "http://127.0.0.1:18000"
    keep(upload=1)
    actor, upload = Actor.of(cast.owner), str(Job.objects.get(pk=run()).upload_id)
    document = {"scenario": "inference", "command": "serve"}
    service = Job.objects.get(pk=api.owner.create("/jobs", **document)["id"])
    submission = check_order(actor=actor, document=document, upload=upload)
    age(2)
    with pytest.raises(Expired):
        submit_job(actor=actor, submission=submission)
    with pytest.raises(Expired):
        update_service(actor=actor, job=service, submission=submission)


def test_a_service_goes_with_its_revisions_and_replicas(api, host, clock, age, keep, settings):
    settings.GPUYARD_GATEWAY_URL = "http://127.0.0.1:18000"
    keep(job=30)
    service = Serving(api.owner, [host], clock)
    service.settle()
    assert service.update(command="serve anew").status_code < 300
    service.settle()
    api.owner.post(f"/jobs/{service.id}/cancel")
    service.run(rounds=6, step_s=30)
    assert verify_pool(idle=True, patience_s=0).findings == []
    age(31)
    assert api.owner.get(service.path).json()["code"] == "job_deleted"
    assert verify_pool(patience_s=0).findings == []


def test_a_crash_or_a_failing_storage_loses_no_file_and_breaks_no_row(run, age, keep, clock, settings):
    keep(outputs=1)
    run()
    with mock.patch.object(sweep, "signed_record", side_effect=SystemExit), pytest.raises(SystemExit):
        age(2)
    assert (Job.objects.get().outputs.count(), DiscardedFile.objects.count()) == (1, 0)

    age(0)
    assert "outputs" in stored(settings)  # A backup that is under way may still want it.
    clock.advance(LINGERS.total_seconds())
    with mock.patch.object(default_storage, "delete", side_effect=PermissionError):
        apply_retention()
    default_storage.delete(DiscardedFile.objects.get().name)  # as if a crash came between the file and its note
    apply_retention()
    assert (stored(settings), DiscardedFile.objects.count()) == (["logs", "uploads"], 0)


def test_batches_are_small(run, age, keep, monkeypatch):
    monkeypatch.setattr(sweep, "BATCH", 3)
    monkeypatch.setattr(sweep, "ROWS_PER_BATCH", 2)
    keep(outputs=1)
    for _ in range(4):
        run()
    age(2)
    assert [it.details["count"] for it in AuditRecord.objects.filter(action="retention.deleted").order_by("id")] == [
        *(2, 1, 1)
    ]


def test_the_command_shows_what_would_go_and_deletes_only_when_told(run, clock, keep, settings):
    run()
    clock.advance(timedelta(days=40).total_seconds())
    assert "Everything is kept for ever" in command()
    rows = {
        line.split()[0]: line.split()[1:] for line in command("--outputs", "7", "--logs", "50").splitlines() if line
    }
    assert rows["Outputs"] == ["7", "days", "1", "7", "bytes", "0"]
    assert (rows["Logs"][:3], rows["Jobs"]) == (["50", "days", "0"], ["ever"])
    for refused in (["--jobs", "5"], ["--jobs", "30", "--delete"]):
        with pytest.raises(CommandError):
            command(*refused)
    keep(job=30)
    assert "Nothing was deleted" in command()
    assert stored(settings) == ["outputs", "uploads"]
    assert "Deleted" in command("--delete")
    assert (stored(settings), Job.objects.count()) == ([], 0)


def test_settings_are_whole_days():
    assert days_by_part({"GPUYARD_KEEP_LOGS_DAYS": " 90d ", "GPUYARD_KEEP_JOBS_DAYS": ""}) == {
        "log": 90,
        **dict.fromkeys(["outputs", "upload", "job"], 0),
    }
    assert telemetry_days({}) == 35
    for name, wrong in [("JOBS", "29"), ("LOGS", "-1"), ("LOGS", "1.5"), ("OUTPUTS", "12h")]:
        with pytest.raises(ImproperlyConfigured, match=f"GPUYARD_KEEP_{name}_DAYS is a number of days"):
            days_by_part({f"GPUYARD_KEEP_{name}_DAYS": wrong})


@pytest.mark.parametrize(("name", "status"), [("retention", 1), ("verify_pool", 2)])
def test_a_senseless_setting_is_told_in_one_line_and_is_no_finding(name, status, tmp_path):
    env = clean_environment() | {"GPUYARD_KEEP_LOGS_DAYS": "soon", "GPUYARD_DATA_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, ROOT / "manage.py", name], env=env, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1)
    assert done.stderr.startswith("GPUYARD_KEEP_LOGS_DAYS is a number of days")


def test_retention_knows_every_column_that_names_a_file():
    columns = {str(it) for model in apps.get_models() for it in model._meta.fields if isinstance(it, FileField)}
    assert columns == {"scheduler.LogChunk.file", "scheduler.Output.file", "scheduler.Upload.file"}


@pytest.mark.django_db(transaction=True)
def test_a_sweep_waits_for_a_log_that_is_being_archived(run, clock, keep, settings):
    keep(log=1)
    run()
    clock.advance(2 * DAY)

    def sweep_alone():
        try:
            apply_retention()
        finally:
            connection.close()

    def sweep_waits():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0]

    with ThreadPoolExecutor(1) as other:
        with transaction.atomic():
            archive_logs()
            swept = other.submit(sweep_alone)
            wait_until(sweep_waits, "the sweep to wait for the log")
        swept.result()
    remove_discarded(at_once=True)
    assert (Job.objects.get().log_expired_at, stored(settings)) == (timezone.now(), ["outputs", "uploads"])
