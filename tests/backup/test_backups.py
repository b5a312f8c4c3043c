"""Backups of the tests' own pool, which stands for one that the environment configures."""

import errno
import gzip
import io
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psycopg
import pytest
from django.core.files.storage import default_storage
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from portal.backup import aftermath, archive, making, places, postgres, restoring
from portal.backup.contents import DATABASE, FILES, MANIFEST
from portal.roles import database
from portal.roles.options import RoleError
from projects.models import AuditRecord
from projects.trail.chain import link_new_records
from scheduler.control.tick import tick
from scheduler.jobs.models import Job, Member, Output
from tests.support.bucket import s3_server
from tests.support.install import PASSPHRASE, Install

pytestmark = pytest.mark.django_db(transaction=True)
READ = """
from django.test import Client
get = Client(headers={"Authorization": "Bearer " + input()}).get
print(b"".join(get("/api/v1/jobs/%d/outputs/model.pt").streaming_content).decode())
print(get("/api/v1/audit/verify").json()["findings"])
"""


@pytest.fixture(autouse=True)
def keys(settings, monkeypatch, tmp_path, database_url):
    """The commands of this process get the environment of the tests' pool, and a data folder of their own."""
    keys = {"secret_key": settings.SECRET_KEY, "encryption_keys": settings.GPUYARD_ENCRYPTION_KEYS[0]}
    environment = {f"GPUYARD_{name.upper()}": value for name, value in keys.items()} | {"DATABASE_URL": database_url}
    for module in (places, restoring):
        monkeypatch.setattr(module, "given", lambda: environment)
    monkeypatch.setenv("GPUYARD_BACKUP_PASSPHRASE", PASSPHRASE)
    settings.DATA_DIR, settings.MEDIA_ROOT = tmp_path / "data", tmp_path / "data/files"
    (tmp_path / "data/tls").mkdir(parents=True)
    (tmp_path / "data/tls/authority-with-key.pem").write_text("an authority")
    return keys


@pytest.fixture
def job(api, host):
    """It runs, and has two outputs."""
    host.start(job := api.owner.submit(gpus=1))
    for name in ("model.pt", "notes.txt"):
        assert host.put_output(job, name, f"all of {name}".encode()).status_code == 204
    link_new_records()
    return job


def command(*arguments):
    call_command(*map(str, arguments), stdout=(out := io.StringIO()), stderr=out)
    return out.getvalue()


def file_of(path):
    return Output.objects.get(path=path).file.name


def rewritten(path, change):
    """The same backup, but each entry is what `change(name, content)` gives."""
    with path.open("rb") as file:
        entries = [(it.name, b"".join(it.pieces)) for it in archive.Reader(file, PASSPHRASE).entries()]
    with (other := path.with_name("rewritten")).open("wb") as file:
        writer = archive.Writer(file, PASSPHRASE)
        for name, content in entries:
            writer.add(name, [change(name, content)])
        writer.finish()
    return other


def test_a_backup_holds_one_moment_of_a_pool_that_goes_on(api, host, job, keys, monkeypatch, tmp_path, database_url):
    dump = postgres.dump

    def go_on_and_dump(snapshot):
        def go_on():
            api.owner.submit()
            host.put_output(job, "late.txt", b"late")
            host.put_output(job, "notes.txt", b"this replaces the first")
            default_storage.delete(replaced)
            link_new_records()
            connection.close()

        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(go_on).result()
        return dump(snapshot)

    monkeypatch.setattr(postgres, "dump", go_on_and_dump)
    token, replaced = api.operator.token, file_of("notes.txt")
    command("backup", f"{tmp_path}/backups/")

    (backup,) = (tmp_path / "backups").iterdir()
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert keys["encryption_keys"].encode() not in backup.read_bytes()
    assert AuditRecord.objects.filter(action="backup.made", target=backup.name).exists()
    assert f"GPUYARD_ENCRYPTION_KEYS={keys['encryption_keys']}\n" in command("verify_backup", backup, "--keys")
    listed = command("verify_backup", backup, "--list")
    assert f"{Output.objects.get(path='model.pt').sha256} {15:>13} files/{file_of('model.pt')}\n" in listed

    new = Install(database_url, tmp_path / "new", **keys)
    new.manage("restore", backup)
    assert new.query("SELECT id, state FROM scheduler_job") == [(job, "running")]
    assert new.manage("shell", "--command", READ % job, text=token) == "all of model.pt\n[]\n"
    stored = {str(it.relative_to(new.folder / "files")) for it in new.folder.glob("files/outputs/*/*/*")}
    assert {name for (name,) in new.query("SELECT file FROM scheduler_output")} == stored
    assert stored == {file_of("model.pt")}
    assert (new.folder / "tls/authority-with-key.pem").read_text() == "an authority"
    assert new.query("SELECT nextval('scheduler_job_id_seq')")[0][0] > Job.objects.latest("id").pk + 1_000


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_kept(job, tmp_path):
    damaged = Path(default_storage.path(file_of("notes.txt")))
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?!")
    with pytest.raises(CommandError, match="files that it lacks: 1") as failure:
        command("backup", tmp_path / "backup")
    assert failure.value.returncode == 3
    with (tmp_path / "backup").open("rb") as file:
        names = [it.name for it in list(archive.Reader(file, PASSPHRASE).entries()) if not it.void]
    assert {f"unreadable/{file_of('notes.txt')}", FILES + file_of("model.pt")} <= set(names)
    assert FILES + file_of("notes.txt") not in names

    default_storage.delete(file_of("model.pt"))
    with pytest.raises(CommandError, match="No stored file can be read"):
        command("backup", tmp_path / "second")
    assert sorted(os.listdir(tmp_path)) == ["backup", "data"]


def test_missing_files_that_come_first_do_not_keep_the_others_out(job, monkeypatch, tmp_path):
    monkeypatch.setattr(making, "_FAILURES_AT_ONCE", 10)
    gone = (Output(job_id=job, path=str(it), file=f"logs/0/{it}", size=1, sha256="") for it in range(25))
    Output.objects.bulk_create(gone)
    for arguments in (["backup"], ["verify_backup", "--list"]):
        with pytest.raises(CommandError, match=": 25") as failure:
            call_command(*arguments, str(tmp_path / "backup"), stdout=(out := io.StringIO()), stderr=out)
        assert failure.value.returncode == 3
    assert out.getvalue().count(" unreadable/logs/0/") == 25
    assert out.getvalue().count(" files/outputs/") == 2


def test_a_file_on_a_bad_sector_is_named_and_the_rest_is_kept(job, monkeypatch, tmp_path):
    stored, bad = making._stored, file_of("notes.txt")

    def failing_disk(name):
        yield from stored(name)
        if name == bad:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(making, "_stored", failing_disk)
    for arguments in (["backup"], ["verify_backup", "--list"]):
        with pytest.raises(CommandError, match=": 1") as failure:
            call_command(*arguments, str(tmp_path / "backup"), stdout=(out := io.StringIO()), stderr=out)
        assert failure.value.returncode == 3
        assert bad in out.getvalue()
    assert f" files/{file_of('model.pt')}\n" in out.getvalue()


def test_a_backup_outlasts_a_database_that_hangs_up_while_files_are_copied(job, monkeypatch, tmp_path, database_url):
    add_files = making._add_files

    def hang_up_and_add(*arguments):
        with psycopg.connect(database_url) as other:
            other.execute("SELECT pg_terminate_backend(%s, 60000)", [connection.connection.info.backend_pid])
        add_files(*arguments)

    monkeypatch.setattr(making, "_add_files", hang_up_and_add)
    default_storage.delete(file_of("notes.txt"))  # So it has to ask whether that is still named.
    try:
        with pytest.raises(CommandError, match="files that it lacks: 1"):
            command("backup", tmp_path / "backup")
    finally:
        connection.close()
    assert AuditRecord.objects.filter(action="backup.made").exists()


def test_a_whole_backup_is_no_failure_for_want_of_its_audit_record(cast, monkeypatch, tmp_path):
    monkeypatch.setattr(making, "record", mock.Mock(side_effect=OperationalError("It is shutting down.")))
    assert "audit trail has no record of it. It is shutting down." in command("backup", tmp_path / "backup")
    assert "is whole" in command("verify_backup", tmp_path / "backup")


def test_retention_removes_no_file_from_under_a_backup(host, job, monkeypatch, settings, tmp_path):
    host.finish(job)
    tick()
    Job.objects.update(ended_at=timezone.now() - timedelta(days=2))
    settings.GPUYARD_KEEP_DAYS, name, dump = {"outputs": 1}, file_of("model.pt"), postgres.dump

    def delete():
        try:
            return command("retention", "--delete")
        finally:
            connection.close()

    def delete_and_dump(snapshot):
        with ThreadPoolExecutor(1) as elsewhere:
            assert "as a backup is being made" in elsewhere.submit(delete).result()
        return dump(snapshot)

    monkeypatch.setattr(postgres, "dump", delete_and_dump)
    command("backup", tmp_path / "backup")
    assert not Output.objects.exists()
    assert f" files/{name}\n" in command("verify_backup", tmp_path / "backup", "--list")
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(delete).result()
    assert not default_storage.exists(name)


def test_a_backup_that_fails_leaves_no_file_and_replaces_none(cast, monkeypatch, tmp_path):
    (tmp_path / "earlier").write_text("earlier")
    with pytest.raises(CommandError, match="replaces nothing"):
        command("backup", tmp_path / "earlier")
    dump = postgres.dump
    monkeypatch.setattr(making.postgres, "dump", lambda snapshot: dump("no-such-snapshot"))
    with pytest.raises(CommandError, match=r"pg_dump failed.*no-such-snapshot"):
        command("backup", tmp_path / "backup")
    monkeypatch.setenv("GPUYARD_BACKUP_PASSPHRASE", "short")
    with pytest.raises(CommandError, match="at least 12 characters"):
        command("backup", tmp_path / "backup")
    assert sorted(os.listdir(tmp_path)) == ["data", "earlier"]
    assert (tmp_path / "earlier").read_text() == "earlier"


def test_a_file_that_is_closed_to_the_services_user_names_that_user(monkeypatch, tmp_path):
    refusal = PermissionError(errno.EACCES, "Permission denied", "pool.backup")
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 65532)
        patch.setattr("portal.management.commands.verify_backup.opened", mock.Mock(side_effect=refusal))
        with pytest.raises(CommandError, match=r"^pool.backup: Permission denied. This runs as .* \(id 65532\)"):
            command("verify_backup", "pool.backup")

    with pytest.raises(CommandError, match=r"absent: No such file or directory\.$"):
        command("verify_backup", tmp_path / "absent")


def test_a_backup_without_the_audit_key_says_so_and_signs_nothing(job, settings, tmp_path):
    settings.GPUYARD_AUDIT_KEYS = ["not the server's"]
    assert "signed with a key that is not set here" in command("backup", tmp_path / "backup")
    assert not AuditRecord.objects.filter(action="backup.made").exists()


def test_a_restore_refuses_with_its_cause_and_changes_nothing(job, monkeypatch, settings, tmp_path):
    command("backup", backup := tmp_path / "backup")

    def state():
        return {it: it.read_bytes() for it in (tmp_path / "data").rglob("*") if it.is_file()}, Job.objects.count()

    def refusal(path, *options):
        before = state()
        with pytest.raises(CommandError) as refused:
            command("restore", path, *options)
        assert state() == before
        return str(refused.value)

    def newer(name, content):
        return (
            content.replace(b'"migrations":[', b'"migrations":["portal.9999_later",') if name == MANIFEST else content
        )

    assert "File storage is not empty" in refusal(backup)
    assert "is not empty: it has the table" in refusal(backup, "--keep-files")
    (tmp_path / "cut").write_bytes(backup.read_bytes()[:-1])
    assert "damaged or cut short" in refusal(tmp_path / "cut")
    assert "newer release" in refusal(rewritten(backup, newer))
    (tmp_path / "data/tls/authority-with-key.pem").write_text("a new one")
    assert "another authority" in refusal(backup)
    monkeypatch.setitem(restoring.given(), "GPUYARD_SECRET_KEY", "a new one")
    assert "GPUYARD_SECRET_KEY lacks the key of this backup" in refusal(backup)


def test_a_restore_that_fails_can_be_repeated_and_kept_files_are_mended(job, keys, tmp_path, database_url):
    command("backup", backup := tmp_path / "backup")

    def failing_late(name, content):
        return content + gzip.compress(b"SELECT 1/0;\n") if name == DATABASE else content

    new = Install(database_url, tmp_path / "new", **keys)
    failed = new.run("restore", rewritten(backup, failing_late))
    assert failed.returncode == 1
    assert "division by zero" in failed.stderr
    assert new.query("SELECT FROM pg_tables WHERE schemaname = 'public'") == []
    assert not any(it.is_file() for it in new.folder.rglob("*"))  # Its authority would bar another backup.

    def failing_afterwards(name, content):
        return content + gzip.compress(b"DROP TABLE public.django_session;\n") if name == DATABASE else content

    loaded = Install(database_url, tmp_path / "loaded", **keys)
    failed = loaded.run("restore", rewritten(backup, failing_afterwards))
    assert failed.returncode == 1
    assert "Do not start GPUyard on it" in failed.stdout

    new.env["GPUYARD_DATA_DIR"] = str(tmp_path / "data")
    damaged, kept = (Path(default_storage.path(file_of(it))) for it in ("model.pt", "notes.txt"))
    damaged.write_bytes(damaged.read_bytes()[:-3])
    before = kept.read_bytes()
    new.manage("restore", backup, "--keep-files", "--moving")
    assert default_storage.open(file_of("model.pt")).read() == b"all of model.pt"
    assert kept.read_bytes() == before
    assert new.query("SELECT nextval('scheduler_job_id_seq')") == [(job + 1,)]


def test_files_go_from_a_folder_to_a_bucket_and_into_its_backup(job, keys, tmp_path, database_url):
    def files_in(backup):
        return [line for line in command("verify_backup", backup, "--list").splitlines() if " files/" in line]

    command("backup", first := tmp_path / "first")
    (tmp_path / "s3").mkdir()
    with s3_server(tmp_path / "s3") as s3:
        new = Install(database_url, tmp_path / "new", **keys)
        new.env |= s3.new_bucket()
        new.manage("restore", first)
        new.manage("backup", second := tmp_path / "second")
    assert not (new.folder / "files").exists()
    assert files_in(second) == files_in(first)
    assert len(files_in(first)) == 3


def test_a_later_restore_of_one_backup_passes_the_ids_of_an_earlier(cast):
    def next_id(taken_at, last):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT setval('scheduler_job_id_seq', %s)", [last])
            skip = aftermath.skip_used_ids(taken_at).replace("WHERE", "WHERE sequencename = 'scheduler_job_id_seq' AND")
            cursor.execute(skip)
            return cursor.fetchone()[0]

    now = timezone.now()
    with connection.cursor() as cursor:
        cursor.execute("SELECT nextval('scheduler_job_id_seq')")
        (last,) = cursor.fetchone()
        first, second = (next_id(now - timedelta(hours=age), last) for age in (1, 2))
        cursor.execute("SELECT setval('scheduler_job_id_seq', %s)", [last])
    assert last + 36_000 < first < second - 35_000


def test_only_jobs_that_may_have_run_and_must_not_run_twice_are_cancelled(api, host):
    host.start(running := api.owner.submit(gpus=4, rerun=False))
    placed = api.owner.submit(gpus=4, rerun=False)
    tick()
    waiting, ordinary = api.owner.submit(gpus=8, rerun=False), api.owner.submit(gpus=8)
    assert aftermath.forget_the_gap() == [placed, waiting]
    host.sync()
    states = [api.owner.job(it)["state"] for it in (running, placed, waiting, ordinary)]
    assert states == ["running", "cancelled", "cancelled", "queued"]
    assert "restored from a backup" in api.owner.job(waiting)["message"]


def test_nothing_starts_on_a_node_until_it_has_ended_what_the_database_does_not_know(api, host):
    host.members[10**9] = {"id": 10**9, "phase": "running"}
    job = api.owner.submit(gpus=8)
    tick()
    host.sync()
    assert Member.objects.filter(attempt__job=job).exists()
    assert not host.launches
    host.members[10**9]["phase"] = "exited"
    host.sync()
    assert host.launch_of(job)["gpus"]


def test_no_process_serves_migrates_or_backs_up_a_newer_release_s_database(cast, tmp_path):
    database.wait_for_tables()
    later = MigrationRecorder.Migration.objects.create(app="scheduler", name="9999_later")
    try:
        for step in (database.wait_for_tables, database.migrate):
            with pytest.raises(RoleError, match=r"A newer release .*scheduler.9999_later"):
                step()
        with pytest.raises(CommandError, match="A newer release"):
            command("backup", tmp_path / "backup")
    finally:
        later.delete()


def test_a_process_waits_for_a_missing_migration_and_says_so(cast, caplog, monkeypatch):
    applied = MigrationRecorder.Migration.objects
    last = applied.filter(app="scheduler").latest("name")
    applied.filter(pk=last.pk).delete()
    monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: last.save()))
    try:
        database.wait_for_tables()
    finally:
        last.save()
    assert f"lacks the migration scheduler.{last.name}: run `gpuyard-server setup`" in caplog.text
