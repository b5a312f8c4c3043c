"""The pool's pages in Chromium: that they stay live, work by keyboard, and satisfy axe-core."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import serious_findings, visiting

pytestmark = pytest.mark.browser
_HIDE = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture
def page(browser, stack):
    with visiting(browser, stack) as page:
        yield page
    stack.api("POST", "nodes/sim-3/return")


@pytest.fixture
def busy(stack):
    """One job runs on every H100, and another waits for it."""
    big = {"simulate": "1h", "resources": {"gpus": 8, "nodes": 2}}
    jobs = [stack.submit(name=name, **big) for name in ("runs", "waits")]
    stack.wait_for_job(jobs[0], "running")
    yield
    for job in reversed(jobs):
        stack.api("POST", f"jobs/{job}/cancel")
        stack.wait_for_job(job, "cancelled")


def tile(page, name):
    return page.locator(f'.tile[aria-label^="{name},"]')


def node_url(page, name):
    page.goto("/cluster/")
    return tile(page, name).get_attribute("href")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1400), ("dark", 360)])
def test_each_page_is_accessible_and_fits(browser, stack, busy, scheme, width):
    with visiting(browser, stack, color_scheme=scheme, viewport={"width": width, "height": 800}) as page:
        for url in ["/", "/cluster/", "/cluster/?colour=load", node_url(page, "sim-1"), "/queue/"]:
            page.goto(url)
            assert serious_findings(page) == [], url
            assert page.evaluate("document.documentElement.scrollWidth") <= width, url


def test_the_grid_is_one_tab_stop_with_arrow_keys_inside(page, busy):
    page.goto("/cluster/?name=sim")
    tile(page, "sim-3").focus()
    page.keyboard.press("ArrowDown")
    expect(tile(page, "sim-1")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tooltip")).to_contain_text(re.compile("sim-2.*default · runs", re.DOTALL))
    expect(page.locator('.tile[tabindex="0"]')).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.get_by_role("tooltip")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="sim-2")).to_be_visible()


def test_a_change_arrives_by_socket_and_leaves_the_reader_s_place_alone(page, stack):
    page.goto(node_url(page, "sim-3"))
    # No timer is left, so only the socket can bring the change.
    page.evaluate("Object.defineProperty(live, 'dataset', {value: {...live.dataset, every: 9999}})")
    page.locator(".account summary").click()
    page.get_by_label("Running jobs").select_option("600")
    page.get_by_label("Reason").fill("Half a sent")
    with page.expect_response(lambda response: "hx-request" in response.request.headers):
        stack.api("POST", "nodes/sim-3/return")
    top = page.get_by_label("Reason").bounding_box()["y"]
    stack.api("POST", "nodes/sim-3/cordon")
    expect(page.locator("#node-state")).to_have_text("Cordoned")
    # Before any more typing, which would scroll it back into view.
    assert page.get_by_label("Reason").bounding_box()["y"] == pytest.approx(top, abs=2)
    page.keyboard.type("ence")
    expect(page.get_by_label("Reason")).to_have_value("Half a sentence")
    expect(page.get_by_label("Running jobs")).to_have_value("600")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.get_by_role("button", name="Drain", exact=True).click()
    expect(page.locator("#why-held")).to_contain_text("Half a sentence")


def test_a_page_says_when_it_is_stale_catches_up_and_rests_while_hidden(page, stack):
    sockets, is_away = [], []

    def connect(socket):
        if is_away:
            socket.close()
        else:
            sockets.append(socket)
            socket.connect_to_server()

    page.route_web_socket(re.compile("/ws/changes"), connect)
    page.route("**/cluster/", lambda route: route.fulfill(status=503) if is_away else route.continue_())
    with page.expect_response(lambda response: "hx-request" in response.request.headers):
        page.goto("/cluster/")
    expect(page.locator("#live-light")).to_have_text("Live")
    is_away.append(True)
    sockets[-1].close()
    expect(page.locator("#stale")).to_be_visible()
    stack.api("POST", "nodes/sim-3/cordon")
    is_away.clear()
    expect(tile(page, "sim-3")).to_contain_text("Cordoned")
    expect(page.locator("#live-light")).to_have_text("Live")
    expect(page.locator("#stale")).to_be_hidden()
    page.errors[:] = [error for error in page.errors if "503" not in error]

    page.evaluate(_HIDE, True)
    requests, opened = [], len(sockets)
    page.on("request", lambda request: requests.append(request.url))
    stack.api("POST", "nodes/sim-3/return")
    page.wait_for_timeout(2500)
    assert (requests, len(sockets)) == ([], opened)
    page.evaluate(_HIDE, False)
    expect(tile(page, "sim-3")).not_to_contain_text("Cordoned")
