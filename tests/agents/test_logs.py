import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.logs import spool
from agents.logs.lines import LineAssembler, Pending
from agents.logs.masking import Masker
from agents.logs.shipper import LogShipper
from agents.protocol import MAX_LINE_CHARS
from agents.runtimes.docker.output import Cursor
from agents.sealing import Seal
from agents.server import Server


def lines_of(pieces, secrets=()):
    """Passes the state through JSON between pieces, as a restart does."""
    lines, assembler = [], LineAssembler(Masker(secrets))
    for piece in pieces:
        lines += assembler.feed(piece)
        assembler = LineAssembler(Masker(secrets), Pending.model_validate_json(assembler.pending.model_dump_json()))
    return lines + assembler.finish()


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        (b"a\r\nb\r\n", ["a", "b"]),
        (b"10%\r100%\n", ["100%"]),
        (b"loading\rok\n", ["okading"]),
        (b"loading\r\x1b[Kok\n", ["ok"]),
        (b"loading\r\x1b[2K\n", [""]),
        (b"\x1b[31m10%\x1b[0m\r\x1b[32m99%\x1b[0m\n", ["\x1b[32m99%\x1b[0m"]),
        (b"\x1b[31mlong\x1b[0m\rX\n", ["Xong\x1b[0m"]),
        (b"1/2\b\b\b\r2/2\n", ["2/2"]),
        (b"done\r", ["done"]),
        (b"cut \xe3\x81", ["cut \ufffd"]),
        ("a\u2028b\x0cc\n".encode(), ["a\u2028b\x0cc"]),
        pytest.param(b"x" * MAX_LINE_CHARS + b"\n", ["x" * MAX_LINE_CHARS], id="longest"),
    ],
)
def test_lines_are_what_a_terminal_shows(output, lines):
    assert lines_of([output]) == lines


@pytest.mark.parametrize(
    ("secrets", "output", "lines"),
    [
        (["abc", "abcdef"], b"abcdef abcde abc", ["*** ***de ***"]),
        (["aab"], b"aaab aa", ["a*** aa"]),
        (["token\n"], b"a token b", ["a *** b"]),
        (["{\nlong enough\n}"], b"{\r\nlong enough\r\n}\n{\n> long enough\n", ["***", "{", "> ***"]),
        (["", " "], b"a b", ["a b"]),
        (["a.*"], b"abc a.*", ["abc ***"]),
    ],
)
def test_secrets_are_masked_even_one_byte_at_a_time(secrets, output, lines):
    assert lines_of([output], secrets) == lines_of([bytes([byte]) for byte in output], secrets) == lines


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from([b"a", b"b", b"ab", b"\r", b"\n", b"\xc3", b"\xa9", b"\0", b"\x1b[", b"K", b"m"])))
def test_how_output_is_cut_into_pieces_changes_nothing(pieces):
    secrets = ["abab", "ba", "é\na"]
    assert lines_of(pieces, secrets) == lines_of([b"".join(pieces)], secrets)


def test_an_unfinished_line_never_shows_part_of_a_secret():
    assembler = LineAssembler(Masker(["hunter2"]))
    assembler.feed(b"key: hunte")
    assert assembler.unfinished() == "key: "


@pytest.mark.parametrize("piece", [b"x" * 1_000, b"x" * 999 + b"\r", b"\x1b[0m" * 250 + b"\r"])
def test_memory_stays_bounded_without_a_newline(piece):
    assembler = LineAssembler(Masker([]))
    for _ in range(100):
        assembler.feed(piece)
        assert max(len(assembler.pending.beneath), len(assembler.pending.drawn)) <= MAX_LINE_CHARS


def read_all(folder):
    reader, records = spool.SpoolReader(str(folder)), []
    while more := reader.read(100):
        records += more
    return records


def test_a_torn_record_is_skipped_and_its_bookmark_with_it(tmp_path):
    writer = spool.SpoolWriter(str(tmp_path))
    writer.write(spool.STDOUT, b"whole", b"1")
    writer.write(spool.STDOUT, b"torn", b"2")
    writer.close()
    (tmp_path / "0").write_bytes((tmp_path / "0").read_bytes()[:-1])
    writer = spool.SpoolWriter(str(tmp_path))
    assert writer.bookmark == b"1"
    writer.write(spool.STDERR, b"next")
    writer.close()
    assert read_all(tmp_path) == [(spool.STDOUT, b"whole"), (spool.STDERR, b"next")]


def test_a_full_spool_drops_output_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(spool, "MAX_SEGMENTS", 2)
    writer = spool.SpoolWriter(str(tmp_path))
    for _ in range(50):
        writer.write(spool.STDOUT, b"x")
    writer.close()
    assert [stream for stream, _ in read_all(tmp_path)] == [spool.STDOUT, spool.STDOUT, spool.SYSTEM]


def test_lines_that_json_inflates_still_fit_a_message(tmp_path, small_server):
    job = small_server.submit()
    shipper = LogShipper(Server(small_server.url), job.id, tmp_path, [], Seal("07" * 32))
    writer = shipper.open_spool()
    writer.write(spool.STDOUT, b"\x01" * 30 * MAX_LINE_CHARS)
    writer.close()
    shipper.start()
    shipper.finish()
    assert job.texts() == ["\x01" * MAX_LINE_CHARS] * 30


@pytest.mark.parametrize("told", [True, False])
def test_a_shipper_that_waits_for_news_sends_what_is_in_the_spool_at_the_end(tmp_path, small_server, told):
    job = small_server.submit()
    shipper = LogShipper(Server(small_server.url), job.id, tmp_path, [], Seal("07" * 32))
    shipper.start_on_news()
    writer = shipper.open_spool()
    writer.write(spool.STDOUT, b"last words")
    writer.close()
    if told:
        shipper.notify()
    shipper.finish()
    assert job.texts() == ["last words"]


def test_dockers_log_resumes_among_lines_that_share_a_timestamp():
    pieces = [(spool.STDOUT, 5), (spool.STDERR, 4), (spool.STDOUT, 5), (spool.STDOUT, 5), (spool.STDOUT, 3)]
    first = Cursor(b"")
    assert all(first.advance(*piece, mid_line=False) for piece in pieces[:3])
    second = Cursor(first.bookmark())
    assert [second.advance(*piece, mid_line=False) for piece in pieces] == [False, False, False, True, True]
