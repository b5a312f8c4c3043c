"""The real JupyterLab, the shell and jobs' origins, in Chromium."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

from tests.gateway.conftest import SMALL
from tests.support.browser import follow
from tests.support.gateway import jupyter_folder, run_cell, service_url
from tests.support.stack import wait_until

pytestmark = pytest.mark.browser


def opened(page, job, link):
    page.goto(f"/jobs/{job}/")
    with page.expect_popup() as popup:
        page.get_by_role("link", name=link, exact=True).click()
    return popup.value


def test_a_shell_in_the_portal(stack, page, echoes):
    page.goto(f"/jobs/{echoes[0]}/")
    page.get_by_role("link", name="Shell").click()
    expect(page.locator("#shell-state")).to_contain_text("You are in the running job")
    page.keyboard.type("echo job-$GPUYARD_JOB_ID-$TERM\n")
    expect(page.locator("#terminal")).to_contain_text(f"job-{echoes[0]}-xterm-256color")
    page.keyboard.type("exit 3\n")
    expect(page.locator("#shell-state")).to_have_text("The shell ended with code 3.")


def test_a_jobs_page_has_no_hold_on_the_portal_or_on_another_job(stack, page, echoes):
    first, second = (opened(page, job, "Open") for job in echoes)
    for tab in (first, second):
        expect(tab.locator("body")).to_contain_text("x-gpuyard-user")
    assert re.fullmatch(rf"http://job-{echoes[0]}\.localhost:[0-9]+/", first.url)
    assert "cookie" not in json.loads(first.locator("body").inner_text())["headers"]
    assert first.evaluate("document.cookie") == ""

    for domain in ("", "; domain=localhost", "; domain=127.0.0.1"):
        first.evaluate("text => document.cookie = text", f"sessionid=planted; path=/{domain}")
    portals = page.context.cookies([stack.url, stack.url.replace("127.0.0.1", "localhost")])
    assert "planted" not in [cookie["value"] for cookie in portals]

    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})"
    opens = (
        "url => new Promise(tell => Object.assign(new WebSocket(url), {onopen: () => tell(1), onerror: () => tell(0)}))"
    )
    sockets = [tab.url.replace("http", "ws", 1) for tab in (first, second)]
    assert [first.evaluate(opens, url) for url in sockets] == [1, 0]
    for url in (first.url + "from-itself", second.url + "from-the-other"):
        first.evaluate(post, url)
    paths = [stack.request("GET", service_url(stack, job)).json()["paths"] for job in echoes]
    assert ("/from-itself" in paths[0], "/from-the-other" in paths[1]) == (True, False)


def test_a_notebook_works_stops_when_idle_and_comes_back_with_its_files(stack, page):
    path = f"{jupyter_folder()}:{os.defpath}"
    job = stack.submit(scenario="notebook", idle_timeout="30s", env={"PATH": path}, resources=SMALL | {"memory": "1GB"})
    lab = opened(page, job, "Open notebook")
    gate = stack.folder / "notebook-gate"
    run_cell(
        lab,
        f"import os, time; print(6 * 7); any(time.sleep(0.2) for _ in iter(lambda: os.path.exists('{gate}'), True))",
    )
    expect(lab.locator(".jp-OutputArea-output").first).to_have_text("42")

    def stop_at():
        return stack.api("GET", f"jobs/{job}/endpoints")["results"][0]["idle_stop_at"]

    wait_until(lambda: "Untitled.ipynb" in stack.client("exec", job, "--", "grep", "-rl", "42").stdout, "the autosave")
    warnings = len(stack.all("notices"))
    for _ in range(2):  # The kernel is busy and silent, which keeps putting the stop off.
        before = stop_at()
        wait_until(lambda before=before: stop_at() > before, "a later stop")
    assert len(stack.all("notices")) == warnings
    gate.touch()

    expect(page.locator("#idle-warning")).to_contain_text("This notebook is idle")
    assert stack.wait_for_job(job, "succeeded")["reason"] == "idle"
    assert not lab.is_closed()
    assert "about to stop" in " ".join(notice["title"] for notice in stack.all("notices"))
    assert "print(6 * 7)" in stack.request("GET", f"jobs/{job}/outputs/Untitled.ipynb").text
    lab.close()

    follow(page.get_by_role("button", name="Reopen with its files"))
    again = int(re.search(r"/jobs/([0-9]+)/", page.url)[1])
    stack.wait_for_job(again, "running")
    assert "print(6 * 7)" in stack.client("exec", again, "--", "cat", "Untitled.ipynb").stdout
    stack.api("POST", f"jobs/{again}/cancel")
