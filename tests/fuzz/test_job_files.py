import io
import json
from pathlib import Path

import pytest
from hypothesis import strategies as st

from portal.api.parsers import JsonParser
from projects.errors import Refusal
from scheduler.jobs import units
from scheduler.jobs.frames import as_ranges
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.spec import JobSpec, PlacementWishes, Resources, ServiceSpec, parse_spec
from tests.fuzz.harness import REFUSED, damaged, fuzz, no_hang, read

EXAMPLES = [path.read_bytes() for path in sorted(Path(__file__).parents[2].glob("examples/*/job.yaml"))]
SIZES = ("64GB", "1.5 GiB", "512m", ".5T")
DURATIONS = ("90s", "1d12h", "06:00:00", "2-01:30:00", "1.5 hours", "250ms")
ARRAYS = ("1-100", "1, 5, 9", "0-90:10%4", "1..240")
WORDS = ("1", "0.25", "a/b:1", "/data", "1g.10gb", "12.4", "550.54", "1-4", "A100", "rack", "ray", "inference", "true")
_VALUE = damaged(*SIZES, *DURATIONS, *ARRAYS, *WORDS) | st.none() | st.booleans() | st.integers() | st.floats()
_ANY = st.one_of(_VALUE, _VALUE, st.lists(_VALUE, max_size=2), st.dictionaries(damaged("A", "min"), _VALUE, max_size=2))
_SECTIONS = {"": JobSpec, "resources": Resources, "placement": PlacementWishes, "service": ServiceSpec}
_KEYS = [(section, key) for section, model in _SECTIONS.items() for key in model.model_fields]


def check_job(document):
    if (spec := read(parse_spec, document, refusal=Refusal)) is not REFUSED:
        # It is stored as JSON in PostgreSQL, and read from there for every launch and rerun.
        stored = json.dumps(spec.standard(), allow_nan=False, ensure_ascii=False).encode()
        assert b"\\u0000" not in stored.replace(b"\\\\", b"")
        assert parse_spec(json.loads(stored)).standard() == spec.standard()


@fuzz(damaged(*EXAMPLES, longest=20_000))
def test_job_file(data):
    if (document := read(read_job_file, data, refusal=Refusal)) is not REFUSED:
        check_job(document)


@fuzz(st.sampled_from(_KEYS), _ANY, examples=300)
def test_any_value_under_any_key(place, value):
    section, key = place
    document = {"command": "x", "resources": {"gpus": 1}}
    check_job(document | ({section: document.get(section, {}) | {key: value}} if section else {key: value}))


@fuzz(damaged(b'{"command": ["a", "b"], "env": {"A": 1.5}, "resources": {"gpus": 1}, "max_cost": 2, "after": [7]}'))
def test_json_body(data):
    if (document := read(JsonParser().parse, io.BytesIO(data), refusal=Refusal)) is not REFUSED:
        check_job(document)


@fuzz(damaged(*SIZES))
def test_size(text):
    if (mib := read(units.parse_size_mib, text, refusal=ValueError)) is not REFUSED:
        assert 1 <= mib <= units.MAX_SIZE_MIB
        assert units.parse_size_mib(units.format_size(mib)) == mib


@fuzz(damaged(*DURATIONS))
def test_duration(text):
    if (seconds := read(units.parse_duration_s, text, refusal=ValueError)) is not REFUSED:
        assert 0 <= seconds <= units.MAX_DURATION_S
        assert units.parse_duration_s(units.format_duration(seconds)) == seconds


@fuzz(st.sampled_from([units.parse_array, units.parse_frames]), damaged(*ARRAYS))
def test_array(parse, text):
    if (array := read(parse, text, refusal=ValueError)) is not REFUSED:
        assert 1 <= len(array.indexes) <= units.MAX_ARRAY_TASKS
        assert parse(array.text) == array
        assert parse(as_ranges(array.indexes)).indexes == array.indexes


def test_a_long_array_is_never_cut_short():
    indexes = range(100_000_000, 100_020_000, 2)
    assert units.parse_array(", ".join(map(str, indexes))).indexes == tuple(indexes)


def test_the_harness_notices_a_hang_and_a_foreign_error(monkeypatch):
    monkeypatch.setattr("tests.fuzz.harness.HANG_S", 0.05)
    with pytest.raises(AssertionError, match="It hangs"), no_hang():
        any(False for _ in iter(int, 1))
    with pytest.raises(AssertionError, match="invalid literal"):
        read(int, "x", refusal=ValueError)
