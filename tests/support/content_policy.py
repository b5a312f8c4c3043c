"""A pytest plugin: a test fails if any page in any of its browsers breaks the content security policy."""

import pytest

_violations = []


@pytest.fixture(scope="session", autouse=True)
def _watch_browsers(request):
    if not any(item.get_closest_marker("browser") for item in request.session.items):
        yield
        return
    from playwright.sync_api import Browser

    def watched(make):
        def made(*arguments, **options):
            context_or_page = make(*arguments, **options)
            context_or_page.on("console", _note)
            return context_or_page

        return made

    with pytest.MonkeyPatch.context() as patch:
        for name in ("new_context", "new_page"):
            patch.setattr(Browser, name, watched(getattr(Browser, name)))
        yield


def _note(message):
    if message.type == "error" and "Content Security Policy" in message.text:
        _violations.append(f"{message.location['url']}: {message.text}")


@pytest.fixture(autouse=True)
def policy_violations():
    yield _violations
    found, _violations[:] = list(_violations), []
    assert found == []
