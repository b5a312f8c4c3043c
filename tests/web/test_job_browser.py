"""The job page in Chromium, against a running stack."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import serious_findings, show_in, visiting

pytestmark = pytest.mark.browser

OOM = "torch.OutOfMemoryError: CUDA out of memory"
# A simulated job has neither lines nor a past, so this gives it both. One GPU lags, and some readings are missing.
GIVE_IT_A_PAST = """
from datetime import timedelta
from django.db.models import F
from agents.protocol import LogBatch, LogLine
from scheduler.jobs.logs import append_lines
from scheduler.models import Attempt, Member
from scheduler.telemetry.backfill import backfill
from scheduler.telemetry.layout import GpuUse, Use

earlier = {name: F(name) - timedelta(minutes=50) for name in ("started_at", "running_at")}
Attempt.objects.filter(job=JOB).update(**earlier)
members = list(Member.objects.filter(attempt__job=JOB))
for member in members:
    lines = [LogLine(stream="stdout", text=f"{word} from {member.rank}") for word in ("hello", "bye")]
    append_lines(member, LogBatch(offset=0, lines=lines))

def use(member, at):
    loads = [0.2 if (member.rank, place) == (1, 3) else 0.9 for place in range(member.claims.count())]
    is_gap = 20 < (at - member.attempt.started_at).total_seconds() / 60 < 25
    return Use(4, 9000, [GpuUse() if is_gap else GpuUse(load, 60_000, 70, None) for load in loads])

backfill([member.node for member in members], use, since=members[0].attempt.started_at)
"""


@pytest.fixture(scope="module")
def page(browser, stack):
    with visiting(browser, stack) as page:
        yield page


def printed(page):
    return page.locator("#log-lines .log-line:not(.log-system)")


def looks_right(page):
    for scheme, width in (("dark", 360), ("light", 1280)):
        show_in(page, scheme, width, 720)
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        assert serious_findings(page) == []
    assert page.errors == []


@pytest.fixture(scope="module")
def long_job(stack):
    """Line 7 is harmless stderr, 3001 an error that it survives, and 9001 the one that ends it."""
    steps = "seq 6; echo 'a needle on stderr'; seq 8 3000; echo 'ERROR: a Needle'; seq 3002 9000"
    job = stack.submit(command=f"exec >&2; {steps}; echo '{OOM}'; exit 1")
    stack.wait_for_job(job, "failed")
    return job


def test_search_reaches_lines_that_are_not_loaded_and_goes_round(page, long_job):
    page.goto(f"/jobs/{long_job}/")
    expect(page.locator("#log-status")).to_have_text("Complete")
    expect(printed(page).filter(has_text="needle")).to_have_count(0)
    current, matches, box = (page.locator(it) for it in (".log-line.is-current", "#log-matches", "#log-search"))
    box.fill("NEEDLE")
    expect(current).to_have_text("a needle on stderr")
    expect(matches).to_have_text("1 of 2")
    box.press("Enter")
    expect(current).to_have_text("ERROR: a Needle")
    expect(current).to_be_in_viewport()
    page.wait_for_function("() => [...CSS.highlights.get('log-match') ?? []].join() === 'Needle'")
    page.get_by_role("button", name="Next match").click()
    expect(matches).to_have_text("1 of 2")
    page.get_by_role("button", name="Previous match").click()
    expect(current).to_have_text("ERROR: a Needle")

    page.get_by_role("button", name="Show later lines").dispatch_event("click")
    expect(printed(page)).to_have_count(800)
    assert printed(page).all_text_contents()[151:] == [str(number) for number in range(3002, 3651)]
    box.fill("(absent[")
    expect(matches).to_have_text("No match")
    page.get_by_role("button", name="Follow").click()
    expect(printed(page).last).to_have_text(OOM)


def test_a_failure_is_explained_and_its_errors_are_a_click_away(page, long_job):
    page.goto(f"/jobs/{long_job}/")
    current = page.locator(".log-line.is-current")
    expect(page.get_by_role("heading", name="It ran out of GPU memory")).to_be_visible()
    page.get_by_role("button", name="First error").click()
    expect(current).to_have_text("ERROR: a Needle")
    page.get_by_role("button", name="Errors only").click()
    expect(printed(page)).to_have_text(["ERROR: a Needle", OOM])
    looks_right(page)
    printed(page).first.click()
    expect(printed(page)).to_have_count(300)
    page.get_by_role("link", name=re.compile("Show line")).click()
    expect(current).to_have_text(OOM)
    page.reload()
    expect(current).to_have_text(OOM)
    expect(current).to_be_in_viewport()


def test_a_filter_holds_for_live_lines_and_the_failure_appears_without_a_reload(page, stack):
    gate = stack.folder / "gate-job-page"
    wait = f"until [ -e {gate} ]; do sleep 0.1; done"
    job = stack.submit(command=f"echo 'KeyError: 1'; echo fine; {wait}; echo fine; echo 'MemoryError'; exit 1")
    page.goto(f"/jobs/{job}/")
    expect(printed(page)).to_have_text(["KeyError: 1", "fine"])
    page.get_by_role("button", name="Errors only").click()
    expect(printed(page)).to_have_text(["KeyError: 1"])
    gate.touch()
    expect(printed(page)).to_have_text(["KeyError: 1", "MemoryError"])
    expect(page.locator("#log-error-count")).to_have_text("2")
    page.get_by_role("link", name="Run again with 4GiB of RAM").click()
    expect(page.locator("input[name=memory]")).to_have_value("4GiB")


def test_a_gang_waits_runs_and_ends_with_its_charts_ranks_and_report(page, stack):
    gang = {"simulate": "1h", "resources": {"gpus": 8, "nodes": 2, "gpu_models": ["H100"]}}
    job = stack.submit(**gang)
    waiting = stack.submit(**gang, after=[job])
    try:
        stack.wait_for_job(job, "running")
        done = stack.manage("shell", "--no-imports", "-c", GIVE_IT_A_PAST.replace("JOB", str(job)))
        assert done.returncode == 0, done.stderr
        page.goto(f"/jobs/{waiting}/")
        expect(page.locator("#timeline .pill")).to_have_text("Waiting")
        looks_right(page)

        page.goto(f"/jobs/{job}/")
        work = page.locator("[data-usage=utilisation]")
        expect(work.locator(".usage-strip")).to_have_attribute("height", "16")
        expect(work.locator("details tbody tr")).to_have_count(16)
        expect(work.locator("details tr", has_text="Rank 1, GPU 3")).to_contain_text("%")
        shades = (
            "strip => [...strip.getContext('2d').getImageData(0, 0, strip.width, 1).data].filter((_, n) => n % 4 == 3)"
        )
        assert 0 in work.locator(".usage-strip").evaluate(shades)[10:-10]
        looks_right(page)
        page.get_by_label("Whose readings").select_option("Rank 1")
        expect(work.locator(".u-legend .u-label")).to_contain_text([f"GPU {number}" for number in range(8)])
        page.get_by_label("Rank", exact=True).select_option("1")
        expect(printed(page)).to_have_text(["[rank 1] hello from 1", "[rank 1] bye from 1"])
    finally:
        stack.api("POST", f"jobs/{waiting}/cancel")
        stack.api("POST", f"jobs/{job}/cancel")
    expect(page.locator("#efficiency")).to_contain_text("CPUs on each node, not 96")
    expect(page.locator("#timeline .pill")).to_have_text("Cancelled")
    looks_right(page)
