import os
import random

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from projects.sealing.keys import Damaged, parse_key
from projects.sealing.streams import HEADER_BYTES, PIECE_BYTES
from scheduler.jobs.logs import archive_logs
from scheduler.models import Attempt, LogChunk
from tests.encryption.stored import assert_everything_opens, places_in_plain, store_everything

pytestmark = pytest.mark.usefixtures("files")


def test_logs_code_outputs_and_secrets_are_nowhere_in_plain(api, host, clock, files):
    jobs = store_everything(api, host, clock)
    assert places_in_plain(files) == set()
    assert_everything_opens(api, host, *jobs)


def test_a_log_s_file_is_on_the_disk_before_its_rows_go(api, host, clock, files, monkeypatch):
    host.start(job := api.owner.submit())
    host.print(job, "the only copy")
    host.finish(job)
    clock.advance(3600)
    flushed = {}

    def note(descriptor):
        flushed[os.fstat(descriptor).st_ino] = LogChunk.objects.filter(file="").count()

    monkeypatch.setattr("os.fsync", note)
    archive_logs()
    assert flushed == {path.stat().st_ino: 1 for path in (files, *files.rglob("*"))}
    assert len(flushed) == 5


@pytest.mark.parametrize("size", [0, 1, 16_383, 16_384, 16_385, PIECE_BYTES, 3 * PIECE_BYTES + 5])
def test_a_file_of_any_size_is_read_from_any_place(size):
    dice = random.Random(size)
    content = dice.randbytes(size)
    name = default_storage.save("outputs/a", ContentFile(content))
    with default_storage.open(name) as file:
        assert (file.size, default_storage.size(name), file.read()) == (size, size, content)
        for _ in range(10):
            start, length = dice.randint(0, size + 2), dice.randint(0, 2 * PIECE_BYTES)
            file.seek(start)
            assert file.read(length) == content[start : start + length]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda raw: raw[:-1],
        lambda raw: raw[: HEADER_BYTES + 56 + 2 * 16_400],
        lambda raw: raw[: HEADER_BYTES - 3],
        lambda raw: raw + b"more",
        lambda raw: raw[: PIECE_BYTES * 2] + bytes([raw[PIECE_BYTES * 2] ^ 1]) + raw[PIECE_BYTES * 2 + 1 :],
    ],
    ids=["a byte short", "cut between chunks", "cut in the header", "lengthened", "a bit flipped"],
)
def test_a_changed_file_never_reads_as_whole(files, spoil):
    path = files / default_storage.save("outputs/a", ContentFile(os.urandom(3 * PIECE_BYTES)))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(Damaged), default_storage.open("outputs/a") as file:
        file.read()


def test_what_is_moved_to_another_project_s_place_does_not_open(api, host, files):
    theirs, mine = (default_storage.save(f"uploads/{project}/a", ContentFile(b"code")) for project in (1, 2))
    (files / theirs).replace(files / mine)
    with pytest.raises(Damaged):
        default_storage.open(mine)

    jobs = [api.owner.submit(), api.owner.submit()]
    for job in jobs:
        host.start(job)
        host.print(job, f"of {job}")
    LogChunk.objects.filter(job=jobs[1]).update(sealed=LogChunk.objects.get(job=jobs[0]).sealed)
    assert [api.owner.get(f"/jobs/{job}/logs").json().get("code") for job in jobs] == [None, "damaged"]


def test_a_missing_key_is_named_stops_no_job_and_loses_nothing(api, host, clock, keys):
    with keys.in_the_past():
        ended, running = store_everything(api, host, clock)
    keys.use(keys.new)
    for path in (f"{ended}/logs", f"{ended}/logs/download", f"{ended}/outputs/model.pt", f"{running}/logs"):
        refusal = api.owner.get(f"/jobs/{path}")
        assert (refusal.status_code, refusal.json()["code"]) == (409, "key_missing")
        assert parse_key(keys.old).id in refusal.json()["detail"]
    assert api.owner.job(ended)["attempts"][0]["failure"]["last_lines"] == []
    Attempt.objects.get(job=ended).save()

    keys.use(keys.new, keys.old)
    assert_everything_opens(api, host, ended, running)

    keys.use(keys.new)
    host.finish(running, exit_code=1)
    later = api.owner.submit()
    host.start(later)
    host.print(later, "under the new key")
    host.finish(later)
    clock.advance(3600)
    archive_logs()
    assert api.owner.job(running)["state"] == "failed"
    assert [bool(LogChunk.objects.get(job=job).file) for job in (running, later)] == [False, True]
    keys.use(keys.new, keys.old)
    assert "live" in api.owner.read(f"/jobs/{running}/logs")["results"][0]["text"]
