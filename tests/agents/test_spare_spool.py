"""A log's spool on a disk that is full."""

import errno
import os
from types import SimpleNamespace

import pytest

from agents.logs import spool


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """While it `is_full`, only the spare folder takes a write."""
    (tmp_path / spool.SPARE).mkdir()
    disk, write = SimpleNamespace(is_full=False, folder=str(tmp_path)), os.write

    def write_if_room(descriptor, data):
        if disk.is_full and os.path.dirname(os.readlink(f"/proc/self/fd/{descriptor}")) == disk.folder:
            write(descriptor, data[:3])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", write_if_room)
    return disk


def read_on(reader):
    return [data for records in iter(lambda: reader.read(2**20), []) for _, data in records]


def test_records_keep_their_order_from_the_disk_to_memory_and_back(disk, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 20)
    writer, records = spool.SpoolWriter(disk.folder), [b"%d" % number for number in range(30)]
    for number, record in enumerate(records):
        disk.is_full = number % 10 >= 4
        writer.write(spool.STDOUT, record, record)
    writer.close()
    reader = spool.SpoolReader(disk.folder)
    assert read_on(reader) == records
    assert spool.SpoolWriter(disk.folder).bookmark == b"29"
    assert len(os.listdir(f"{disk.folder}/spare")) > 1
    reader.drop_consumed()
    assert (os.listdir(disk.folder), len(os.listdir(f"{disk.folder}/spare"))) == (["spare"], 1)


def test_memory_is_bounded_and_what_it_cannot_hold_is_owned_up_to(disk, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1)
    writer, disk.is_full = spool.SpoolWriter(disk.folder), True
    for _ in range(10 * spool.MAX_SEGMENTS):
        writer.write(spool.STDOUT, b"x")
    disk.is_full = False
    writer.write(spool.STDOUT, b"later")
    writer.close()
    *kept, notice, later = read_on(spool.SpoolReader(disk.folder))
    assert (kept, later) == ([b"x"] * spool.MAX_SPARE_SEGMENTS, b"later")
    assert notice.startswith(b"Some output is missing here")
