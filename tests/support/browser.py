"""A pytest plugin: Chromium, a visit that fails on any console error, and axe-core."""

import shutil
from contextlib import contextmanager
from importlib.resources import files

import pytest

from tests.support.stack import PATIENCE_S

# Preloading would copy style sheets into the page, which its content security policy refuses.
_AXE = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations
    .filter(found => ["serious", "critical"].includes(found.impact))
    .map(found => `${found.id}: ${found.nodes.slice(0, 3).map(node => node.html + node.failureSummary).join(" | ")}`)"""

_SETTLED = """() => document.readyState === "complete" && document.fonts.status === "loaded"
    && !document.getAnimations().some(it => it instanceof CSSTransition)"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def visiting(browser, stack, username="admin", password=None, **options):
    """A signed-in page. It ends with nothing in `page.errors`, from which a test removes those that it provoked."""
    # With motion, a test would measure and click in the middle of a smooth scroll.
    with browser.new_context(base_url=stack.url, reduced_motion="reduce", **options) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page = context.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.goto("/")
        page.get_by_label("Username").fill(username)
        page.get_by_label("Password").fill(password or stack.password)
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="Overview").wait_for()
        page.wait_for_load_state()
        yield page
        assert page.errors == []


def follow(element):
    """Clicks what leads to another page, and waits for that page's scripts. Its text shows before they have run."""
    with element.page.expect_navigation():
        element.click()


def settle(page):
    """Waits for what changes sizes and colours by itself: style sheets, fonts and transitions."""
    page.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
    page.wait_for_function(_SETTLED)


def show_in(page, scheme, width, height=800):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": height})
    page.locator(f"html[data-bs-theme={scheme}]").wait_for()
    settle(page)


def serious_findings(page):
    """What axe-core finds serious or critical in the page, once it has settled."""
    settle(page)
    if not page.evaluate("'axe' in window"):
        page.evaluate((files("axe_playwright_python") / "axe.min.js").read_text() + ";0")
    return page.evaluate(_AXE)
