"""What holds for all the pages of the tables."""

import pytest

from tests.access.expecting import outcomes_of
from tests.access.offered import TABLES, pattern_of
from tests.access.trying import url_of
from tests.web.reading import SECRET_VALUE, Page

_WITH_PAGES = {name: it for name, it in TABLES.items() if any(route.kind == "page" for route in it.ROUTES)}


@pytest.mark.parametrize("table", _WITH_PAGES.values(), ids=_WITH_PAGES)
def test_pages_are_sound_and_forms_need_their_csrf_token(scene, table):
    getattr(table, "prepare", id)(scene)
    routes = [route for route in table.ROUTES if route.kind == "page"]
    for route in (route for route in routes if route.method == "GET"):
        response = scene.web.operator.get(url_of(scene, route))
        if response.status_code == 200 and b"<html" in response.content[:200]:
            _check_markup(route, response)
        if outcomes_of(route.expected)["outsider"] == "ok" and "<" not in pattern_of(route):
            assert b"vision" not in scene.web.outsider.get(url_of(scene, route)).content, route
    scene.web.operator.handler.enforce_csrf_checks = True
    for route in (route for route in routes if route.method == "POST"):
        assert b"The form has expired" in scene.web.operator.post(url_of(scene, route), route.body).content, route


def _check_markup(route, response):
    """No inline code, no foreign file, no secret, and a label on every field."""
    page = Page(response)
    assert SECRET_VALUE.encode() not in response.content
    assert len(page.find("h1")) == 1, route
    labelled = {label.get("for") for label in page.find("label")}
    ids = [attrs["id"] for attrs in page.find() if "id" in attrs]
    assert len(ids) == len(set(ids)), route
    for tag, attrs in page.elements:
        assert tag != "style", route
        assert not [key for key in attrs if key == "style" or key.startswith(("on", "hx-on"))], (route, tag)
        if tag in ("script", "link", "img") and attrs.get("type") != "application/json":
            assert attrs.get("src", attrs.get("href", "")).startswith("/static/"), (route, attrs)
        if tag in ("input", "select", "textarea") and attrs.get("type") != "hidden":
            assert attrs.get("id") in labelled or attrs.get("aria-label"), (route, attrs)


def test_an_open_page_reloads_when_its_reader_is_signed_out(scene):
    assert scene.web.nobody.get(f"/jobs/{scene.world.job}/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"
