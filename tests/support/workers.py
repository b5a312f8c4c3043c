"""A pytest plugin: how tests are dealt to parallel workers."""

import pytest

# Their tests share hosts that are slow to start. They take longest too, so they go first.
_KEPT_TOGETHER = ("tests/training", "tests/agents/end_to_end", "tests/web/test_scenarios.py")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    groups = {item: _group_of(item) for item in items} if hasattr(config, "workerinput") else {}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    yield
    if groups:
        items.sort(key=lambda item: groups[item] not in _KEPT_TOGETHER)


def _group_of(item):
    file = item.nodeid.partition("::")[0]
    return next((folder for folder in _KEPT_TOGETHER if file.startswith(folder)), file)
