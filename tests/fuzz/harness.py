"""Damages good samples at random. FUZZ_EXAMPLES=5000 runs each test that often, and with new seeds."""

import os
import signal
from contextlib import contextmanager
from itertools import pairwise

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

_LONG = int(os.environ.get("FUZZ_EXAMPLES", "0"))
HANG_S = 10  # of CPU time, for what should take milliseconds
REFUSED = object()
ODDITIES = [
    *" \t\r\n\0\x1a\x1b\x7f\x85\xa0\ufeff\u2028\\/.,;:|-+%*=#'\"!&?@[]{}()<>_0e",
    *("²", "٣", "①", "İ", "ß", "é", "😀", "\r\n", "..", "**", "- ", ": ", "---\n", "&a ", "*a", "\\U99999999"),
    *("-1", "00", "0.0004", "1e400", "1e-400", "1e99999999", "nan", "inf", "true", "null", "2147483648", "9" * 20),
]


def fuzz(*strategies, examples=40):
    chosen = settings(
        max_examples=_LONG or examples,
        derandomize=not _LONG,
        database=None,
        deadline=None,
        print_blob=bool(_LONG),
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(*strategies)(test))


def damaged(*samples, longest=100_000):
    """Texts or bytes, as the samples are, with up to four edits each. A long run is what makes a pattern hang."""
    is_text = isinstance(samples[0], str)
    oddities = st.sampled_from(ODDITIES if is_text else [it.encode() for it in ODDITIES])
    noise = st.text(max_size=4) if is_text else st.binary(max_size=4)
    edit = st.tuples(
        st.integers(0, 2**16),
        st.sampled_from([0, 0, 1, 1, 2, 5, 40]),
        st.one_of(oddities, oddities, noise, st.none()),
        st.sampled_from([1, 1, 1, 1, 1, 2, 300, 5_000, longest]),
    )
    return st.builds(_edited, st.sampled_from(samples), st.lists(edit, max_size=4), st.just(longest))


def _edited(sample, edits, longest):
    for place, cut, piece, times in edits:
        at = place % (len(sample) + 1)
        piece = sample[at : at + cut] if piece is None else piece
        sample = sample[:at] + (piece * min(times, longest // (len(piece) or 1)) or piece) + sample[at + cut :]
    return sample


CUTS = st.lists(st.integers(0, 2**16), max_size=8)


def cut(whole, cuts):
    """In pieces, as a network may deliver it."""
    edges = sorted({0, len(whole), *(place % (len(whole) + 1) for place in cuts)})
    return [whole[start:end] for start, end in pairwise(edges)]


class Hang(BaseException):
    """No parser's own `except` can swallow it."""


@contextmanager
def no_hang():
    def interrupt(*_):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_S)
    try:
        yield
    except Hang as hang:
        raise AssertionError("It hangs.") from hang
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def read(parse, *arguments, refusal=()):
    """Its value, or REFUSED. A refusal must be a short sentence of the parser's own, which can be printed."""
    with no_hang():
        try:
            return parse(*arguments)
        except refusal as error:
            said = str(error)
    assert 10 < len(said.encode()) < 4_000, said[:300]
    assert "\0" not in said
    assert not any(words in said for words in ("invalid literal", "Exceeds the limit", "could not convert")), said
    return REFUSED
