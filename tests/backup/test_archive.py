"""The format of a backup."""

import io
import random
import tracemalloc
from functools import cache

import pytest

from portal.backup import archive
from portal.backup.archive import PIECE_BYTES, Reader, Writer
from portal.backup.contents import check_whole
from portal.backup.errors import BackupError

ENTRIES = {"empty": b"", "naïve/name": b"plain words", "large": random.Random(1).randbytes(2 * PIECE_BYTES + 7)}


@pytest.fixture(scope="module", autouse=True)
def _derive_each_key_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archive, "_derive", cache(archive._derive))
        yield


def packed(entries):
    writer = Writer(file := io.BytesIO(), "passphrase")
    for name, content in entries.items():
        writer.add(name, [content])
    writer.finish()
    return file.getvalue()


def unpacked(content, passphrase="passphrase"):
    return {entry.name: b"".join(entry.pieces) for entry in Reader(io.BytesIO(content), passphrase).entries()}


@pytest.fixture(scope="module")
def whole():
    return packed(ENTRIES)


def test_entries_come_back_only_with_the_passphrase(whole):
    assert unpacked(whole) == ENTRIES
    assert b"plain words" not in whole
    assert b"large" not in whole
    with pytest.raises(BackupError, match="passphrase is not the one"):
        unpacked(whole, "another")


def test_any_cut_or_changed_byte_is_told_as_damage(whole):
    chunk_ends = range(57 + 56, len(whole), 16_400)
    for place in [*range(17, 130), *chunk_ends, *random.Random(2).sample(range(17, len(whole)), 30), len(whole) - 1]:
        changed = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for content in (whole[:place], changed):
            with pytest.raises(BackupError, match="damaged or cut short"):
                unpacked(content)
    with pytest.raises(BackupError, match="damaged"):
        unpacked(whole + b"more")


def test_other_files_and_later_formats_are_named_as_such(whole):
    for content in (b"", b"PGDMP" * 100):
        with pytest.raises(BackupError, match="not a backup"):
            unpacked(content)
    with pytest.raises(BackupError, match="format that this release does not know"):
        unpacked(whole.replace(b"backup 1\n", b"backup 2\n", 1))


def test_a_source_that_fails_voids_only_its_own_entry():
    def failing():
        yield b"a part"
        raise FileNotFoundError

    writer = Writer(file := io.BytesIO(), "passphrase")
    with pytest.raises(FileNotFoundError):
        writer.add("first", failing())
    writer.add("second", [b"all"])
    writer.finish()
    file.seek(0)
    entries = list(Reader(file, "passphrase").entries())
    assert [(entry.name, entry.void) for entry in entries] == [("first", True), ("second", False)]


@pytest.mark.parametrize("name", ["folder/../keys.json", "files//etc/passwd"])
def test_a_name_that_leads_outside_is_refused(name):
    with pytest.raises(BackupError, match="leads outside"):
        check_whole(Reader(io.BytesIO(packed({name: b""})), "passphrase"))


def test_a_large_entry_is_never_held_whole(tmp_path):
    tracemalloc.start()
    try:
        with (tmp_path / "backup").open("w+b") as file:
            writer = Writer(file, "passphrase")
            writer.add("large", (bytes(2**18) for _ in range(256)))
            writer.finish()
            file.seek(0)
            (entry,) = Reader(file, "passphrase").entries()
        assert entry.size == 64 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()
