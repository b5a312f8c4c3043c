"""The portal in Chromium, against a running stack."""

import re
import shlex
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from portal.web import formats
from tests.support.browser import follow, settle, visiting
from tests.support.stack import wait_until

pytestmark = pytest.mark.browser
WRAPS = " is a line that is too long for the screen of a phone"
TABLES_FIT = "[...document.querySelectorAll('.table-responsive')].every(box => box.scrollWidth <= box.clientWidth)"


@pytest.fixture
def page(browser, stack):
    with visiting(browser, stack) as page:
        yield page


class Gate:
    """Holds a job's script at the line `wait` until the test opens it."""

    def __init__(self, path):
        self.open = path.touch
        self.wait = f"until [ -e {shlex.quote(str(path))} ]; do sleep 0.1; done"


@pytest.fixture
def gate(stack, request):
    return Gate(stack.folder / f"gate-{request.node.name}")


def printed(page):
    return page.locator("#log-lines .log-line:not(.log-system)")


def test_submit_watch_the_log_cancel_and_see_the_cost(page, stack, gate):
    page.get_by_role("link", name="New job").click()
    follow(page.get_by_role("link", name="Empty form"))
    page.get_by_label("Project").first.select_option("default")
    page.get_by_label("Name", exact=True).fill("watched in a browser")
    page.get_by_label("Command", exact=True).fill(f"echo first\n{gate.wait}\necho second\nsleep 600")
    page.get_by_label("GPUs", exact=True).fill("0")
    page.get_by_role("button", name="Submit job", exact=True).dblclick()
    expect(printed(page)).to_have_text(["first"])
    (job,) = stack.all("jobs?search=watched in a browser")

    page.evaluate("window.neverReloaded = true")
    gate.open()
    expect(printed(page)).to_have_text(["first", "second"])
    expect(page.locator("#job-state")).to_have_text("Running")
    assert page.evaluate("window.neverReloaded")

    page.get_by_role("button", name="Cancel job").click()
    page.get_by_role("button", name="Yes, cancel it").click()
    expect(page.locator("#job-state")).to_have_text("Cancelled")
    cost = Decimal(stack.wait_for_job(job["id"], "cancelled")["cost"])
    assert cost > 0
    expect(page.locator("#job-cost")).to_have_text(f"{formats.money(cost)} USD")
    expect(page.locator("#log-status")).to_have_text("Complete")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert "first\nsecond\n" in download.value.path().read_text()


def test_colours_show_markup_stays_text_and_a_progress_bar_is_one_line(page, stack, gate):
    script = [
        r"printf '\033[31mred\033[0m <b>bold?</b> 日本語\033]0;title\007\n'",
        r"seq 50000 | sed 's/^/step /' | tr '\n' '\r'",
        gate.wait,
        r"printf 'step done\nError: it broke\n'",
    ]
    page.goto(f"/jobs/{stack.submit(command=chr(10).join(script))}/")
    expect(page.locator("#log-unfinished .log-line")).to_have_text(["step 50000"])
    expect(printed(page).locator("span")).to_have_css("color", "rgb(248, 113, 113)")
    gate.open()
    expect(printed(page)).to_have_text(["red <b>bold?</b> 日本語", re.compile("^step done"), "Error: it broke"])
    expect(page.locator("#log-unfinished .log-line")).to_have_count(0)


def test_the_log_resumes_after_a_break_with_every_line_once(page, stack, gate):
    sockets = []

    def pass_through(socket):
        sockets.append(socket)
        socket.connect_to_server()

    page.route_web_socket(re.compile("/ws/jobs/[0-9]+/logs"), pass_through)
    page.goto(f"/jobs/{stack.submit(command=f'seq 300; {gate.wait}; seq 301 600')}/")
    expect(printed(page)).to_have_count(300)
    expect(page.locator("#log-status")).to_have_text("Live")
    sockets[0].close(code=4500)
    gate.open()
    expect(page.locator("#log-status")).to_have_text("Complete")
    expect(printed(page)).to_have_text([str(n) for n in range(1, 601)])
    assert int(sockets[1].url.rpartition("after=")[2]) >= 300


def test_a_long_log_opens_at_its_end_and_earlier_lines_load(page, stack):
    job = stack.submit(command=f"seq 20000 | sed 's/$/{WRAPS}/'")
    stack.wait_for_job(job, "succeeded")
    page.goto(f"/jobs/{job}/")
    expect(page.locator("#log-status")).to_have_text("Complete")
    expect(printed(page).last).to_be_in_viewport()
    page.set_viewport_size({"width": 360, "height": 740})
    settle(page)
    assert page.locator("#log-view").evaluate("it => it.scrollHeight - it.scrollTop - it.clientHeight") < 8
    held = printed(page).count()
    assert held <= 1000
    page.get_by_role("button", name="Show earlier lines").click()
    expect(printed(page)).to_have_count(held + 500)
    assert printed(page).all_text_contents() == [f"{n}{WRAPS}" for n in range(20001 - held - 500, 20001)]


def test_a_phone_needs_no_sideways_scrolling_and_the_theme_lasts(page, stack):
    job = stack.submit(name="a_very_long_name_" * 5, simulate="1s", resources={"gpus": 8, "nodes": 2})
    wait_until(lambda: stack.api("GET", f"jobs/{job}")["attempts"], "the job to start")
    page.get_by_role("button", name="Dark theme").click()
    page.set_viewport_size({"width": 360, "height": 740})
    tabs = [f"/projects/default/{tab}" for tab in ("", "members/", "secrets/", "volumes/", "audit/")]
    tabs += ["/catalogue/", "/catalogue/training/"]
    tabs += ["/queue/", "/quotas/", "/reservations/", "/reservations/new/", "/reservations/maintenance/"]
    for url in ["/", "/jobs/", "/jobs/new/", f"/jobs/{job}/", "/nodes/", "/projects/", "/tokens/", *tabs]:
        page.goto(url)
        expect(page.locator("html")).to_have_attribute("data-bs-theme", "dark")
        settle(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
        assert page.evaluate(TABLES_FIT), url
    page.get_by_role("button", name="Menu").press("Enter")
    page.get_by_role("link", name="Admin").press("Enter")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_the_queues_on_offer_follow_the_project(page, stack):
    stack.api("POST", "projects", {"slug": "without-a-queue"})
    stack.api("POST", "queues", {"name": "private", "projects": ["default"]})
    try:
        page.goto("/jobs/new/?project=without-a-queue")
        form = page.locator("#order")
        expect(form.locator("option[value=private]")).to_have_js_property("disabled", True)
        form.get_by_label("Project", exact=True).select_option("default")
        form.get_by_text("More options").click()
        form.get_by_label("Queue", exact=True).select_option("private")
        form.get_by_label("Project", exact=True).select_option("without-a-queue")
        expect(form.get_by_label("Queue", exact=True)).to_have_value("")
    finally:
        stack.api("DELETE", "queues/private")


def test_gpus_are_booked_and_given_back_on_a_phone(page):
    day = (datetime.now(UTC) + timedelta(days=60)).date()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/reservations/new/")
    page.get_by_label("From (").fill(f"{day}T09:00")
    page.get_by_label("Until (").fill(f"{day}T17:30")
    for box in page.get_by_label("Book simulated GPUs").all():  # Only where this host has real ones.
        box.check()
    follow(page.get_by_role("button", name="Book GPUs"))
    row = page.get_by_role("row").filter(has_text=f"{day} 09:00 to 17:30")
    expect(page.locator(".lane rect")).to_be_visible()
    settle(page)
    assert page.evaluate(TABLES_FIT)
    row.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Yes, cancel it").click()
    expect(page.get_by_text("The reservation is cancelled.")).to_be_visible()
    expect(row).to_have_count(0)
