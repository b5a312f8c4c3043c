import pytest
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants


@pytest.fixture(autouse=True)
def same_examples_in_any_order(monkeypatch):
    """Hypothesis mixes in constants from whichever modules are loaded, so a seed alone would not fix its examples."""
    monkeypatch.setattr(providers, "_get_local_constants", Constants)
    providers.CONSTANTS_CACHE.cache.clear()
