import ast
import io
import json

import psycopg
import pytest
from django.apps import apps
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import CommandError, call_command
from django.db import connection

from portal.config.connections import application_name
from portal.rotation import items
from portal.rotation.columns import COLUMNS
from projects.crypto import decrypt, encrypt
from projects.models import AuditRecord, Secret
from projects.sealing.keys import parse_key
from projects.sealing.storage import SealedStorage
from scheduler.jobs import log_merging
from scheduler.jobs.log_chunks import open_chunk
from scheduler.jobs.sealed_lines import LinesField
from scheduler.models import Attempt, LogChunk, Member
from tests.encryption.stored import MARK, assert_everything_opens, places_in_plain, raw_cells, store_everything
from tests.support.stack import ROOT

pytestmark = pytest.mark.usefixtures("files")

# Each module that encrypts, and the columns that it fills. One that is new here must say where it stores.
WRITERS = {
    "portal/config/startup.py": [],
    "portal/gateway/passes.py": [],  # Cookies, which are made anew when their key has gone.
    "portal/gateway/stays.py": [],  # Stamps of open requests, which hosts hold until those end.
    "portal/idempotency.py": ["portal.StoredReply.ciphertext"],
    "portal/rotation/items.py": [],
    "portal/sign_on/standing.py": ["portal.Identity.refresh_ciphertext"],
    "projects/sealing/bucket.py": [],
    "projects/sealing/storage.py": [],
    "projects/services/secrets.py": ["projects.Secret.ciphertext"],
    "projects/services/volumes.py": ["projects.Volume.key_ciphertext"],
    "projects/webhooks/services.py": ["projects.Webhook.ciphertext", "projects.Webhook.old_ciphertext"],
    "scheduler/jobs/sealed_lines.py": [
        *("scheduler.LogChunk.sealed", "scheduler.Member.unfinished_lines", "scheduler.Attempt.failure"),
    ],
    "scheduler/scaling/asking.py": ["scheduler.Machine.ciphertext"],
    "scheduler/scaling/services.py": ["scheduler.NodePool.ciphertext"],
}


def rotate_keys(*options):
    """Gives the exit status, and all that was printed."""
    printed = io.StringIO()
    try:
        call_command("rotate_keys", *options, stdout=printed)
    except CommandError as error:
        return error.returncode, f"{printed.getvalue()}{error}"
    return 0, printed.getvalue()


@pytest.fixture
def old_jobs(api, host, clock, keys):
    with keys.in_the_past():
        return store_everything(api, host, clock)


def test_the_list_has_every_encrypted_column():
    def encrypts(path):
        names = {
            (node.module, alias.name)
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        sealers = {("projects.sealing.streams", name) for name in ("seal", "seal_pieces")}
        return names & {("projects.crypto", "encrypt"), ("projects", "crypto"), *sealers}

    packages = ("portal", "marketplace", "scheduler", "billing", "projects")
    sources = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    assert {str(path.relative_to(ROOT)) for path in sources if encrypts(path)} == WRITERS.keys()

    listed = {str(column.model._meta.get_field(column.name)) for column in COLUMNS}
    fields = [field for model in apps.get_models() for field in model._meta.concrete_fields]
    by_looks = {str(it) for it in fields if isinstance(it, LinesField) or it.name.endswith(("ciphertext", "sealed"))}
    assert listed == by_looks == {column for columns in WRITERS.values() for column in columns}


def test_after_a_rotation_the_old_key_can_go(api, host, keys, old_jobs, files):
    old_id = parse_key(keys.old).id
    before = {raw for *_, raw in raw_cells() if b"gAAAAA" in raw}
    status, said = rotate_keys("--check")
    assert (status, f"Key 2 ({old_id}) is still needed" in said) == (1, True)

    status, said = rotate_keys()
    assert (status, f"Key 2 ({old_id}) can go" in said) == (0, True)
    assert len(before) >= 5
    assert before.isdisjoint(raw for *_, raw in raw_cells())
    keys.use(keys.new)
    assert_everything_opens(api, host, *old_jobs)
    assert places_in_plain(files) == set()
    assert "anew" not in rotate_keys()[1]
    assert AuditRecord.objects.filter(action="encryption_key.rotated").count() == 1


def test_what_a_release_stored_in_plain_opens_and_is_sealed(api, host, clock, files):
    jobs = store_everything(api, host, clock)
    for name in [item.name for item in items.files(SealedStorage())]:
        with default_storage.open(name) as file:
            content = file.read()
        (files / name).write_bytes(content)
    chunk = LogChunk.objects.get(file="")
    LogChunk.objects.filter(pk=chunk.pk).update(lines=open_chunk(chunk), sealed=None, rank=None, task=None)
    with connection.cursor() as cursor:
        for model, column in ((Attempt, "failure"), (Member, "unfinished_lines")):
            for pk, value in model.objects.values_list("pk", column):
                sql = f"UPDATE {model._meta.db_table} SET {column} = %s WHERE id = %s"
                cursor.execute(sql, [None if value is None else json.dumps(value), pk])
    assert places_in_plain(files) == {
        *("logs", "uploads", "outputs"),
        *("scheduler_logchunk.lines", "scheduler_attempt.failure", "scheduler_member.unfinished_lines"),
    }
    assert_everything_opens(api, host, *jobs)
    assert "Still in plain: 6 things" in rotate_keys("--check")[1]

    assert rotate_keys()[0] == 0
    assert places_in_plain(files) == set()
    assert_everything_opens(api, host, *jobs)


def test_a_rotation_that_is_cut_short_leaves_all_readable_and_goes_on(api, host, keys, old_jobs, files, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", full_disk)
        status, said = rotate_keys()
    assert (status, "No space left" in said, "can go" in said) == (1, True, False)
    assert_everything_opens(api, host, *old_jobs)
    assert rotate_keys()[1].startswith("files: 3 encrypted anew\nKey 1")
    assert len([path for path in files.rglob("*") if path.is_file()]) == 3


def test_a_rotation_overwrites_no_newer_value_and_brings_back_no_deleted_file(api, host, old_jobs):
    found = [item for column in COLUMNS for item in column.items()] + list(items.files(SealedStorage()))
    Secret.objects.update(ciphertext=encrypt("newer"))
    host.print(old_jobs[1], offset=1, unfinished=["newer"])
    output = next(item.name for item in found if item.name.startswith("outputs/"))
    default_storage.delete(output)
    for item in found:
        item.rewrite()
    assert decrypt(Secret.objects.get().ciphertext) == "newer"
    assert api.owner.read(f"/jobs/{old_jobs[1]}/logs")["unfinished"][0]["text"] == "newer"
    assert not default_storage.exists(output)


def test_a_rotation_leaves_alone_a_file_that_is_being_written(api):
    class Slow(ContentFile):
        def chunks(self, chunk_size=None):
            assert rotate_keys()[0] == 0
            yield b"weights"

    with default_storage.open(default_storage.save("outputs/a", Slow(b""))) as file:
        assert file.read() == b"weights"


def test_a_rotation_reaches_a_folder_that_is_linked_to_another_disk(api, host, keys, old_jobs, files, tmp_path):
    (files / "outputs").symlink_to((files / "outputs").rename(tmp_path / "large-disk"))
    assert rotate_keys()[0] == 0
    keys.use(keys.new)
    assert_everything_opens(api, host, *old_jobs)


def test_a_log_that_spans_an_upgrade_stays_whole_through_a_rotation_and_merging(api, host, monkeypatch):
    monkeypatch.setattr(log_merging, "_PIECE_CHUNKS", 4)
    host.start(job := api.owner.submit())
    printed = [str(number) for number in range(9)]
    for offset, text in enumerate(printed):
        host.print(job, text, offset=offset)
    for chunk in LogChunk.objects.filter(last_seq__lte=2):
        LogChunk.objects.filter(pk=chunk.pk).update(lines=open_chunk(chunk), sealed=None, rank=None, task=None)
    log_merging.merge_small_chunks()
    assert rotate_keys()[0] == 0
    log_merging.merge_small_chunks()
    assert [line["text"] for line in api.owner.read(f"/jobs/{job}/logs")["results"]] == printed
    assert list(LogChunk.objects.order_by("last_seq").values_list("last_seq", flat=True)) == [2, 6, 7, 8, 9]


def test_without_the_old_key_it_names_it_and_changes_nothing(api, host, keys, old_jobs):
    keys.use(keys.new)
    status, said = rotate_keys()
    assert (status, f"The key {parse_key(keys.old).id} that GPUYARD_ENCRYPTION_KEYS lacks" in said) == (3, True)
    keys.use(keys.new, keys.old)
    assert_everything_opens(api, host, *old_jobs)


def test_a_damaged_file_is_named_and_keeps_its_key_needed(old_jobs, files):
    path = next(path for path in files.glob("outputs/**/*") if path.is_file())
    path.write_bytes(damaged := path.read_bytes()[:-1])
    status, said = rotate_keys()
    assert (status, f"still needed for {path.relative_to(files)}" in said, path.read_bytes()) == (1, True, damaged)


def test_a_file_that_is_not_there_is_named(old_jobs, files):
    path = next(path for path in files.glob("outputs/**/*") if path.is_file())
    path.unlink()
    assert f"Not found: {path.relative_to(files)}. If a disk is not mounted" in rotate_keys()[1]


def test_it_refuses_while_it_cannot_be_sure(keys, old_jobs, settings, tmp_path, database_url):
    url = f"{database_url.rpartition('/')[0]}/{connection.settings_dict['NAME']}"
    secret = Secret.objects.get().ciphertext
    with psycopg.connect(url, application_name=application_name([keys.old])) as lagging:
        assert "has another first key" in rotate_keys()[1]
        lagging.execute(f"SET application_name = '{application_name([keys.new])}'")
        lagging.execute("SELECT pg_advisory_xact_lock(hashtextextended('gpuyard.rotation', 0))")
        assert "Another rotation is running" in rotate_keys()[1]
        lagging.commit()
        files, settings.MEDIA_ROOT = settings.MEDIA_ROOT, tmp_path / "elsewhere"
        assert "The stored files are not in" in rotate_keys()[1]
        assert Secret.objects.get().ciphertext == secret
        settings.MEDIA_ROOT = files
        assert rotate_keys()[0] == 0
    assert decrypt(Secret.objects.get().ciphertext) == f"{MARK} secret"
