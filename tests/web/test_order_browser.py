"""What the order page's scripts do, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import follow
from tests.web.test_browser import page, printed  # noqa: F401 - the first is a fixture.

pytestmark = pytest.mark.browser


def test_the_quote_follows_the_form_and_an_option_is_picked_by_keyboard(page, stack):  # noqa: F811
    page.goto("/catalogue/?project=default")
    follow(page.get_by_role("link", name="Simulated job"))
    expect(page.locator("#more-set")).to_have_text("Simulate 5m")
    gpus, job_file = page.get_by_label("GPUs", exact=True), page.locator("#equivalent pre")
    gpus.fill("12")
    gpus.press("Tab")
    expect(gpus).to_have_accessible_description(re.compile("No node could ever run this job"))
    expect(gpus).to_have_value("12")
    page.get_by_role("button", name="Apply").press("Enter")
    expect(job_file).to_contain_text("gpus: 8")
    expect(gpus).to_have_attribute("aria-invalid", "false")

    gpus.fill("2")
    page.get_by_label("Name", exact=True).fill("picked by keyboard")
    expect(job_file).to_contain_text("picked by keyboard")
    page.get_by_role("radio", name="Any GPU model").press("ArrowDown")
    expect(job_file).to_contain_text("A100")
    expect(page.get_by_role("radio", name=re.compile("^A100 Cheapest"))).to_be_focused()
    page.get_by_role("button", name="Submit job").dblclick()
    page.wait_for_url(re.compile("/jobs/[0-9]+/$"))
    (job,) = stack.all("jobs?search=picked by keyboard")
    stack.api("POST", f"jobs/{job['id']}/cancel")
    assert (job["resources"]["gpus"], job["resources"]["gpu_models"]) == (2, ["A100"])


def test_a_folder_from_the_browser_arrives_whole_and_stays_with_its_template(page, stack, tmp_path):  # noqa: F811
    deep = f"données/{'long name ' * 20}.txt"
    script = f"#!/bin/sh\ncat '{deep}'\ntest -x 'my run.sh' && find . -type f | wc -l\n"
    files = {"my run.sh": script, deep: "deep\n", "empty": "", "env/pyvenv.cfg": "", "env/a.py": ""}
    for name, text in (files | {"only-history/.git/HEAD": "x"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    page.goto("/catalogue/batch/?project=default")
    page.get_by_label("GPUs", exact=True).fill("0")
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "only-history")
    expect(page.locator("#files-error")).to_contain_text("There is no file among them")

    page.get_by_label("Choose a folder").set_input_files(tmp_path)
    expect(page.locator("#files-own")).to_contain_text("3 files")
    expect(page.get_by_label("Command")).to_have_value("sh 'my run.sh'")
    page.get_by_text("Save as a template").click()
    page.get_by_label("Template's name").fill("From a folder")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="From a folder")).to_be_visible()
    page.wait_for_load_state()
    page.get_by_label("Name", exact=True).press("Enter")
    expect(printed(page)).to_have_text(["deep", "3"])
