"""The SDK's records behave as plain frozen dataclasses do."""

import dataclasses
import inspect

import pytest

import gpuyard
from gpuyard._records import _Record

KINDS = [kind for _, kind in inspect.getmembers(gpuyard, inspect.isclass) if issubclass(kind, _Record)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_prints_compares_and_hashes_as_a_generated_one(kind):
    fields = dataclasses.fields(kind)
    plain = dataclasses.make_dataclass(
        kind.__name__,
        [(it.name, object, dataclasses.field(repr=it.repr, compare=it.compare)) for it in fields],
        frozen=True,
    )
    values = {it.name: f"a {it.name}" for it in fields}
    record = kind(**values)

    assert (repr(record), hash(record)) == (repr(plain(**values)), hash(plain(**values)))
    assert record == dataclasses.replace(record, raw={"newer": 1})
    assert record != dataclasses.replace(record, **{fields[-1].name: "another"})
    assert record != plain(**values)
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.raw = {}
