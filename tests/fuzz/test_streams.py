"""Bytes that arrive in pieces: logs, frames, archives and sealed files."""

import asyncio
import gzip
import io
import tarfile
import tempfile
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import strategies as st

from agents.door.sessions import _Frames
from agents.errors import CannotStart
from agents.files.upload import unpack
from agents.logs.lines import LineAssembler
from agents.logs.masking import Masker
from agents.logs.stamps import parse_time_ns
from agents.protocol import FRAME_HEAD, MAX_FRAME_BYTES, MAX_LINE_CHARS, frame
from agents.runtimes.docker.output import _frames
from agents.runtimes.kubernetes.log_pieces import pieces
from portal.backup import archive
from portal.backup.errors import BackupError
from projects.errors import Refusal
from projects.sealing.keys import CannotOpen
from projects.sealing.streams import SealedReader, seal, unseal
from scheduler.jobs.error_lines import error_places, is_error
from scheduler.jobs.uploads import _count_files
from tests.fuzz.harness import CUTS, REFUSED, cut, damaged, fuzz, no_hang, read

SECRET = "s3cr3t-välue"
PRINTED = f"one\r\n\x1b[32m 10%\r\x1b[K 90%\b\b\r{SECRET} é😀\nTraceback\nValueError: x\nunfinished".encode()
POD_LOG = b"2026-01-01T00:00:00.000000001Z one\n2026-01-01T01:00:00.5+01:00 two\nno time\n2026-01-01T00:00:02Z three\n"


def _tar(format):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as tar:
        for name, kind, target in [("d", b"5", ""), ("d/é", b"0", ""), ("l", b"2", "d/é"), ("h", b"1", "d/é")]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry, io.BytesIO())
    return packed.getvalue()


def _with_header(name, kind, target, records):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        entry = tarfile.TarInfo(name)
        entry.type, entry.linkname, entry.pax_headers = kind, target, records
        tar.addfile(entry)
    return packed.getvalue()


_NAMES = damaged("a", "d/b", "../x", "/etc/x", longest=5_000)
_RECORDS = st.sampled_from(["size", "mtime", "uid", "path", "GNU.sparse.size", "GNU.sparse.map", "GNU.sparse.major"])
_TARS = damaged(_tar(tarfile.PAX_FORMAT), _tar(tarfile.GNU_FORMAT)) | st.builds(
    _with_header,
    _NAMES,
    st.sampled_from([b"0", b"1", b"2", b"5", b"6"]),
    _NAMES,
    st.dictionaries(_RECORDS, damaged("1", "0,1", longest=5_000), max_size=2),
)
ARCHIVES = _TARS.map(gzip.compress) | damaged(gzip.compress(_tar(tarfile.PAX_FORMAT), mtime=0))


def _lines(blocks):
    assembler = LineAssembler(Masker([SECRET]))
    with no_hang():
        return [line for block in blocks for line in assembler.feed(block)] + assembler.finish()


@fuzz(damaged(PRINTED), CUTS)
def test_lines_do_not_depend_on_how_the_bytes_were_cut(data, cuts):
    lines = _lines(cut(data, cuts))
    assert lines == _lines([data])
    assert all(len(line) <= MAX_LINE_CHARS and "\n" not in line and SECRET not in line for line in lines)
    with no_hang():
        assert error_places(lines[:50]) == [place for place, line in enumerate(lines[:50]) if is_error(line)]


@fuzz(st.lists(st.text("ab\n\r ", min_size=1, max_size=10), max_size=3), st.text("ab\n\r ", max_size=40), CUTS)
def test_masking_in_pieces_equals_masking_whole(secrets, text, cuts):
    masker, passed, held = Masker(secrets), "", ""
    for piece in cut(text, cuts):
        safe, held = masker.split(held + piece)
        passed += safe
    assert passed + masker.mask(held) == masker.mask(text)


@fuzz(st.integers(0, 4 * 10**9), st.text("0123456789", max_size=14), st.sampled_from(["Z", "+00:00", "-00:00"]))
def test_a_stamp_keeps_its_second_whatever_its_fraction(seconds, fraction, zone):
    stamp = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}{'.' * bool(fraction)}{fraction}{zone}"
    assert parse_time_ns(stamp) == seconds * 10**9 + int(fraction[:9].ljust(9, "0"))


@fuzz(damaged(POD_LOG), CUTS)
def test_a_pod_s_log(data, cuts):
    with no_hang():
        found, whole = list(pieces(cut(data + b"\n", cuts))), list(pieces([data + b"\n"]))
    assert b"".join(piece.data for piece in found) == b"".join(piece.data for piece in whole)
    assert [piece.end for piece in found] == sorted({piece.end for piece in found})


@fuzz(st.lists(st.tuples(st.integers(1, 2), st.binary(max_size=30)), max_size=5), st.binary(max_size=7), CUTS)
def test_an_engine_s_frames(sent, torn, cuts):
    data = b"".join(bytes([stream, 0, 0, 0]) + len(body).to_bytes(4) + body for stream, body in sent)
    assert [(stream, bytes(body)) for stream, body in _frames(cut(data + torn, cuts))] == sent


@fuzz(damaged(frame(3, b'{"member": 1}') + frame(0, b"typed") + frame(0, b"")))
def test_a_door_s_frames(data):
    async def receive_all():
        reader, received = asyncio.StreamReader(), b""
        reader.feed_data(data)
        reader.feed_eof()
        try:
            while True:
                received += frame(*await _Frames(reader, None).receive())
        except asyncio.IncompleteReadError as end:
            return received, end.expected
        except ConnectionError:
            assert FRAME_HEAD.unpack_from(data, len(received))[1] > MAX_FRAME_BYTES
            return received, 0

    received, awaited = asyncio.run(receive_all())
    assert data.startswith(received)
    assert awaited <= MAX_FRAME_BYTES


@fuzz(ARCHIVES, examples=150)
def test_an_upload_is_counted_or_refused(data):
    files = read(_count_files, io.BytesIO(data), refusal=Refusal)
    assert files is REFUSED or 0 <= files <= 4


@fuzz(ARCHIVES)
def test_unpacking_stays_in_its_folder(data):
    with tempfile.TemporaryDirectory() as outer:
        (folder := Path(outer, "work")).mkdir()
        # A sparse file of any size is a few bytes here, so only what the server lets through is unpacked.
        if read(_count_files, io.BytesIO(data), refusal=Refusal) is not REFUSED:
            read(unpack, io.BytesIO(data), folder, refusal=CannotStart)
        assert list(Path(outer).iterdir()) == [folder]


@fuzz(st.data(), st.sampled_from([0, 1, 16_383, 16_384, 16_385, 40_000]))
def test_a_sealed_file_opens_whole_or_not_at_all(data, size):
    content = bytes(range(256)) * (size // 256) + b"x" * (size % 256)
    sealed = seal(content, "here")
    at, length = data.draw(st.integers(0, len(sealed)) | st.integers(0, 90)), data.draw(st.sampled_from([0, 1, 10**6]))
    stored = sealed[:at] + data.draw(st.binary(max_size=3)) + sealed[at + length :]

    def from_file():
        return io.BufferedReader(SealedReader(io.BytesIO(stored), "here")).read()

    expected = content if stored == sealed else REFUSED
    assert read(unseal, stored, "here", refusal=CannotOpen) == read(from_file, refusal=CannotOpen) == expected


@fuzz(st.integers(0, 400), st.sampled_from([0, 1, 10**6]), st.binary(max_size=3))
def test_a_backup_opens_whole_or_not_at_all(at, length, noise):
    def entries(data):
        return [(it.name, b"".join(it.pieces)) for it in archive.Reader(io.BytesIO(data), "phrase").entries()]

    # Deriving the real key is slow on purpose.
    with mock.patch.object(archive, "_derive", lambda _, salt: (sha256(salt).digest(), bytes(archive._PROOF_BYTES))):
        writer = archive.Writer(file := io.BytesIO(), "phrase")
        writer.add("a", [b"x" * 100])
        writer.finish()
        stored = file.getvalue()[:at] + noise + file.getvalue()[at + length :]
        expected = [("a", b"x" * 100)] if stored == file.getvalue() else REFUSED
        assert read(entries, stored, refusal=BackupError) == expected


@pytest.mark.parametrize("records", [{"size": "-1"}, {"size": "-1024"}, {"GNU.sparse.map": "x"}, {"size": "9" * 30}])
def test_an_archive_with_a_senseless_number_is_refused(records):
    assert _count_files(io.BytesIO(gzip.compress(_with_header("a", b"0", "", {"size": "0"})))) == 1
    packed = io.BytesIO(gzip.compress(_with_header("a", b"0", "", records)))
    assert read(_count_files, packed, refusal=Refusal) is REFUSED
