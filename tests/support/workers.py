"""A pytest plugin: how tests are dealt to parallel workers."""

import pytest

# Their tests share hosts that are slow to start. They take longest too, so they go first.
_KEPT_TOGETHER = (
    "tests/training",
    "tests/kubernetes",
    "tests/drill/test_short_drill.py",
    "tests/agents/end_to_end",
    "tests/demo",
    "tests/web/test_scenarios.py",
)
# One worker has all of these, so that each finds the stack as the same tests have left it.
_SHARED_STACK = "stack"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    groups = _groups(items) if hasattr(config, "workerinput") else {}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    yield
    if groups:
        items.sort(key=lambda item: groups[item] not in (*_KEPT_TOGETHER, _SHARED_STACK))


def _groups(items):
    files = {item: item.nodeid.partition("::")[0] for item in items}
    on_stack = {files[item] for item in items if _SHARED_STACK in item.fixturenames}
    return {
        item: next(filter(file.startswith, _KEPT_TOGETHER), _SHARED_STACK if file in on_stack else file)
        for item, file in files.items()
    }


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker dies if it must send half a surrogate pair, which tests of hostile text leave in the captured log."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report
