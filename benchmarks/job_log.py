"""Times a job's log on a real stack, with a real agent and Chromium: a line's way to the page, and a long log.

    .venv/bin/python benchmarks/job_log.py

First a job prints the time, at random moments, and the open page notes when each line has been drawn. Some lines come
after a silence and some close behind another. Then a job prints a million lines, and the page's controls and the API's
filters are timed on them, before the log is archived and after.
The exit status is 1 if the 95th percentile of a printed line is above 300 ms.
"""

import argparse
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from random import Random

from playwright.sync_api import Page, sync_playwright

from benchmarks.times import p95, spread
from tests.support.browser import visiting
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.stack import Stack

TARGET_S = 0.3
REPEATS = 5
# Any shell can read the time since the boot. It is cut to 10 ms, which only adds to a delay.
PRINT_THE_TIME = "while :; do for pause in {pauses}; do read now _ </proc/uptime; echo $now; sleep $pause; done; done"
PRINT_MANY = """BEGIN {
    for (n = 1; n <= lines; n++)
        if (n == int(lines / 2)) print "saved the best model"
        else if (n == int(lines * 3 / 4)) print "ValueError: a bad batch"
        else printf "epoch %d step %d loss %.6f lr 3.0e-04 tokens/s %d\\n", n / 1000, n, 1 / n, n % 9973
}"""
# The message after the frame runs once that frame has been painted.
NOTE_ARRIVALS = """(bootedAt) => {
    window.delays = [];
    new MutationObserver((changes) => {
        const rows = changes.flatMap((change) => [...change.addedNodes]);
        requestAnimationFrame(() => setTimeout(() => {
            for (const row of rows) delays.push(Date.now() - 1000 * (bootedAt + Number(row.textContent)));
        }));
    }).observe(document.getElementById("log-lines"), {childList: true});
}"""
ARCHIVE = """
from datetime import timedelta
from django.db.models import F
from scheduler.jobs.logs import archive_logs
from scheduler.models import Job
Job.objects.update(ended_at=F("ended_at") - timedelta(hours=1))
archive_logs()
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--printed", type=int, default=300, help="lines that are timed to the page (default: 300)")
    parser.add_argument("--lines", type=int, default=1_000_000, help="of the long log (default: 1,000,000)")
    parser.add_argument("--docker", action="store_true", help="run the jobs in containers, which needs root")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, load average {os.getloadavg()[0]:.1f}")
    with ExitStack() as held:
        keys, stack = {}, None
        if options.docker:
            engine = held.enter_context(DockerHost())
            keys, stack = {"image": busybox_image(engine)}, Stack(runtime="docker", env={"DOCKER_HOST": engine.url})
        stack, playwright = held.enter_context(stack or Stack()), held.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with visiting(browser, stack) as page:
            delays = time_printed_lines(stack, page, options.printed, keys)
            print(f"A printed line reaches the page ({len(delays)} lines): {spread(delays)}")
            job = stack.submit(command=["awk", "-v", f"lines={options.lines}", PRINT_MANY], **keys)
            stack.wait_for_job(job, "succeeded", timeout_s=1800)
            time_long_log(stack, page, job, f"{options.lines:,} lines, in the database")
            assert stack.manage("shell", "--no-imports", "-c", ARCHIVE).returncode == 0
            time_long_log(stack, page, job, f"{options.lines:,} lines, archived")
    return int(p95(delays) > TARGET_S)


def time_printed_lines(stack: Stack, page: Page, count: int, keys: dict[str, str]) -> list[float]:
    dice = Random(1)
    pauses = " ".join(f"{dice.expovariate(1 / 0.2):.3f}" for _ in range(count))
    job = stack.submit(command=PRINT_THE_TIME.format(pauses=pauses), **keys)
    page.goto(f"/jobs/{job}/")
    page.locator("#log-lines .log-stdout").nth(5).wait_for()
    page.evaluate(NOTE_ARRIVALS, time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))
    page.wait_for_function("(count) => delays.length >= count", arg=count, polling=1000, timeout=count * 1000 + 60_000)
    delays = [milliseconds / 1000 for milliseconds in page.evaluate("delays")[:count]]
    stack.api("POST", f"jobs/{job}/cancel")
    stack.wait_for_job(job)
    return delays


def time_long_log(stack: Stack, page: Page, job: int, title: str) -> None:
    def until(selector: str, text: str) -> None:
        shows = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
        page.wait_for_function(shows, arg=[selector, text])

    def search(text: str) -> None:
        page.locator("#log-search").fill(text)
        page.locator("#log-search").press("Enter")

    def click(name: str) -> None:
        page.locator(f"#log-{name}").click()

    def open_page() -> None:
        page.goto(f"/jobs/{job}/")

    steps: dict[str, tuple[Callable[[], None], str, str]] = {
        "open the page at the log's end": (open_page, "#log-status", "Complete"),
        "jump to the first error": (lambda: click("first-error"), ".is-current", "ValueError"),
        "show errors only": (lambda: click("errors"), "#log-lines > :only-child", "ValueError"),
        "find a line in the middle": (lambda: search("best model"), ".is-current", "best model"),
        "search it all, in vain": (lambda: search("no such words"), "#log-matches", "No match"),
    }
    print(title)
    for name, (act, selector, text) in steps.items():
        seconds = []
        for _ in range(REPEATS):
            open_page()
            until("#log-status", "Complete")
            began = time.monotonic()
            act()
            until(selector, text)
            seconds.append(time.monotonic() - began)
        print(f"  Page, {name}: {spread(seconds)}")
    for query in ("search=no+such+words", "errors=true", "rank=0&before=1000000000&after={near_end}"):
        seconds, last_seq = [], stack.api("GET", f"jobs/{job}/logs?limit=1")["last_seq"]
        for _ in range(REPEATS):
            url = f"jobs/{job}/logs?{query.format(near_end=max(last_seq - 10_000, 0))}"
            while url:
                began = time.monotonic()
                url = stack.api("GET", url)["next"]
                seconds.append(time.monotonic() - began)
        print(f"  API, each of {len(seconds) // REPEATS} requests for {query.partition('=')[0]}: {spread(seconds)}")


if __name__ == "__main__":
    sys.exit(main())
