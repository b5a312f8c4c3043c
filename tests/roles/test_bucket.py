"""File storage in a real S3 server."""

import contextlib
import io
import random
from datetime import UTC
from urllib.parse import urlsplit

import pytest
import time_machine
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage, storages
from django.core.management import CommandError, call_command

from portal.config.files import file_storage
from portal.rotation import items
from portal.workers.retention import apply_retention
from projects.sealing.keys import Damaged, parse_key
from projects.sealing.storage import SealedStorage
from projects.sealing.store_mark import store_mark
from projects.sealing.streams import PIECE_BYTES
from scheduler.jobs.discarding import remove_discarded
from scheduler.jobs.logs import archive_logs
from scheduler.models import DiscardedFile, JobLog
from tests.encryption.stored import MARK, assert_everything_opens, store_everything
from tests.support.relay import Relay


class Bucket:
    """It reads and writes objects as they lie, past GPUyard."""

    def __init__(self, s3, settings):
        self._client, self._settings, self.variables = s3.client, settings, s3.new_bucket()
        self.name = urlsplit(self.variables["GPUYARD_FILES_URL"]).hostname
        self.use()

    def use(self, **changes):
        self._settings.STORAGES = self._settings.STORAGES | {"default": file_storage(self.variables | changes)}

    def get(self, name):
        return self._client.get_object(Bucket=self.name, Key=f"yard/{name}")["Body"].read()

    def put(self, name, content):
        self._client.put_object(Bucket=self.name, Key=f"yard/{name}", Body=content)

    def names(self):
        listed = self._client.list_objects_v2(Bucket=self.name).get("Contents", ())
        return {item["Key"].removeprefix("yard/") for item in listed}


@pytest.fixture
def bucket(s3, settings):
    return Bucket(s3, settings)


@pytest.fixture
def clock(clock, monkeypatch):
    """Requests are still signed with the true time, or the store would refuse them."""
    true_time = time_machine.escape_hatch.datetime.datetime.now
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: true_time(UTC))
    return clock


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("size", [0, 1, 2 * PIECE_BYTES, 9 * 2**20])
def test_a_file_comes_back_whole_and_from_any_place_and_lies_sealed(bucket, size):
    content = noise(size)
    name = default_storage.save("logs/a.json.gz", ContentFile(content))
    with default_storage.open(name) as file:
        assert (file.size, file.read()) == (size, content)
        for place in (size * 3 // 4, size // 4):
            file.seek(place)
            assert file.read(100) == content[place : place + 100]
    stored = bucket.get(name)
    assert len(stored) > size
    assert size < 100 or content[:100] not in stored


def test_it_behaves_as_a_folder_does(bucket):
    first, second = (default_storage.save("a/b", ContentFile(content)) for content in (b"one", b"two"))
    assert [default_storage.open(name).read() for name in (first, second)] == [b"one", b"two"]
    assert default_storage.listdir("") == (["a"], [])
    for name in (first, first, "a"):
        default_storage.delete(name)
    assert (default_storage.exists(first), default_storage.exists(second)) == (False, True)
    with pytest.raises(FileNotFoundError):
        default_storage.open(first)


def test_a_folder_s_files_can_be_copied_in_as_they_lie_but_not_moved_or_cut(bucket, tmp_path):
    SealedStorage(tmp_path).save("outputs/a", ContentFile(content := noise(3 * PIECE_BYTES)))
    sealed = (tmp_path / "outputs/a").read_bytes()
    for name, stored, opened in [("outputs/a", sealed, content), ("plain", content, content), ("empty", b"", b"")]:
        bucket.put(name, stored)
        assert default_storage.open(name).read() == opened
    for name, stored in [("outputs/b", sealed), ("outputs/a", sealed[:-20_000])]:
        bucket.put(name, stored)
        with pytest.raises(Damaged):
            default_storage.open(name).read()


def test_a_download_goes_on_after_the_store_has_hung_up(bucket, s3):
    name = default_storage.save("outputs/a", ContentFile(content := noise(40 * 2**20)))
    with contextlib.closing(Relay(urlsplit(s3.url).port)) as relay:
        bucket.use(GPUYARD_S3_ENDPOINT=f"http://127.0.0.1:{relay.port}")
        with default_storage.open(name) as file:
            begun = file.read(2**20)
            relay.hang_up()
            assert begun + file.read() == content


def test_a_rotation_brings_the_bucket_under_the_new_key(bucket, api, host, clock, keys):
    with keys.in_the_past():
        jobs = store_everything(api, host, clock)
    under = {item.name: item.key_id for item in items.files(default_storage)}
    assert set(under.values()) == {parse_key(keys.old).id}
    call_command("rotate_keys", stdout=io.StringIO())
    keys.use(keys.new)
    assert_everything_opens(api, host, *jobs)
    assert not any(MARK.encode() in bucket.get(name) for name in under)


def test_a_file_that_is_deleted_while_it_is_sealed_anew_stays_deleted(bucket, monkeypatch):
    name, real_open = default_storage.save("outputs/a", ContentFile(b"result")), default_storage.open

    def open_and_lose(name):
        file = real_open(name)
        default_storage.delete(name)
        return file

    monkeypatch.setattr(storages["default"], "open", open_and_lose)
    with pytest.raises(FileNotFoundError):
        default_storage.reseal(name)
    assert not default_storage.exists(name)


def test_while_the_store_refuses_callers_are_told_to_try_again_and_no_log_is_lost(bucket, api, host, clock):
    job = api.owner.submit()
    host.start(job)
    host.print(job, "a line")
    host.put_output(job, "result", b"42")
    bucket.use(GPUYARD_S3_SECRET_KEY="a wrong one")
    refusals = api.owner.get(f"/jobs/{job}/outputs/result"), host.put_output(job, "other", b"43")
    assert [(it.status_code, it.json()["code"]) for it in refusals] == [(503, "unavailable")] * 2
    host.finish(job)
    clock.advance(3600)
    archive_logs()
    assert not JobLog.objects.get(job=job).archived

    bucket.use()
    archive_logs()
    assert JobLog.objects.get(job=job).archived
    assert "a line" in [line["text"] for line in api.owner.read(f"/jobs/{job}/logs")["results"]]
    assert api.owner.get(f"/jobs/{job}/outputs/result").getvalue() == b"42"


def test_retention_empties_the_bucket_of_an_old_job_once_the_store_takes_requests(bucket, api, host, clock, settings):
    settings.GPUYARD_KEEP_DAYS = {"log": 1, "outputs": 1}

    def run_job():
        host.start(job := api.owner.submit())
        host.print(job, "a line")
        host.put_output(job, "models/best.pt", b"weights")
        host.finish(job)
        clock.advance(3600)
        archive_logs()
        return bucket.names()

    old = run_job()
    assert sorted(name.partition("/")[0] for name in old) == ["logs", "outputs"]
    clock.advance(23.5 * 3600)
    both = run_job()
    apply_retention()
    bucket.use(GPUYARD_S3_SECRET_KEY="a wrong one")
    remove_discarded(at_once=True)
    assert bucket.names() == both > old

    bucket.use()
    remove_discarded(at_once=True)
    assert (bucket.names(), DiscardedFile.objects.count()) == (both - old, 0)


def test_processes_agree_on_the_mark_of_one_store_only(bucket):
    mark = store_mark()
    assert store_mark() == mark != ""
    bucket.use(GPUYARD_FILES_URL=f"s3://{bucket.name}/other/")
    assert store_mark() != mark


def test_setup_names_a_bucket_that_does_not_exist(bucket, db):
    bucket.use(GPUYARD_FILES_URL="s3://misspelt")
    with pytest.raises(CommandError, match=r"Cannot keep files in s3://misspelt: .*NoSuchBucket"):
        call_command("setup")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"FILES_URL": "https://s3.example.com/files"}, "must be like s3://BUCKET"),
        ({"FILES_URL": "s3://key:secret@files"}, "must be like s3://BUCKET"),
        ({"FILES_URL": "s3://files/../other"}, "must be like s3://BUCKET"),
        ({"FILES_URL": "s3://files", "FILES_DIR": "/shared"}, "not both"),
        ({"FILES_URL": "s3://files", "S3_ACCESS_KEY": "key"}, "go together"),
        ({"FILES_URL": "s3://files", "S3_ENDPOINT": "s3.example.com:9000"}, "must be like https://"),
        ({"S3_ENDPOINT": "https://s3.example.com"}, "names no bucket"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(given, said):
    with pytest.raises(ImproperlyConfigured, match=said):
        file_storage({f"GPUYARD_{name}": value for name, value in given.items()})
