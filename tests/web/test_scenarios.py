"""A researcher orders each scenario from the catalogue in Chromium, and sees its real result.

Two hosts run containers. The stack's own runs plain processes, for the programs that are installed on this machine.
"""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import inference
from tests.support.browser import follow
from tests.support.cluster import SERVER_ADDRESS, open_cluster
from tests.support.frameworks_image import add_frameworks_image, cached_store
from tests.support.gateway import jupyter_folder, run_cell
from tests.support.images import busybox_image
from tests.support.stack import PATIENCE_S, ROOT

pytestmark = [pytest.mark.browser, pytest.mark.docker, pytest.mark.frameworks]
expect.set_options(timeout=PATIENCE_S * 1000)
JOBS_DOMAIN = "jobs.test"
PASSWORD = "a researcher's password"
ADD_RESEARCHER = f"""
from projects.actor import SYSTEM
from projects.services.accounts import create_user
create_user(actor=SYSTEM, username="researcher", password={PASSWORD!r})
"""
# A picture of one colour, or the same picture twice, is not a render.
PICTURES = """images => Promise.all(images.map(async image => {
  await image.decode();
  const canvas = new OffscreenCanvas(16, 9).getContext("2d");
  canvas.drawImage(image, 0, 0, 16, 9);
  return [...canvas.getImageData(0, 0, 16, 9).data];
}))"""


@pytest.fixture(scope="module")
def model_job():
    return inference.example_job()


@pytest.fixture(scope="module")
def pool_stack(model_job):
    # These download what they lack, and an open cluster reaches nothing outside itself.
    cached_store()
    path = f"{jupyter_folder()}:{os.environ['PATH']}"
    with open_cluster(2, {"PATH": path, "GPUYARD_GRACE_S": "2", "GPUYARD_GATEWAY_DOMAIN": JOBS_DOMAIN}) as cluster:
        for host in cluster.hosts.values():
            cluster.api("PATCH", "projects/default", {"default_image": add_frameworks_image(host.engine)})
        assert cluster.manage("shell", "-c", ADD_RESEARCHER).returncode == 0
        cluster.api("PUT", "projects/default/members/researcher", {"role": "member"})
        yield cluster


@pytest.fixture(scope="module")
def browser(pool_stack):
    """It starts inside the cluster's network."""
    with sync_playwright() as playwright:
        wildcard_record = f"--host-resolver-rules=MAP *.{JOBS_DOMAIN} {SERVER_ADDRESS}"
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[wildcard_record, "--no-proxy-server"]
        )


@pytest.fixture
def page(browser, pool_stack):
    """At the catalogue, straight after signing in."""
    with browser.new_context(base_url=pool_stack.url, viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto("/")
        page.get_by_label("Username").fill("researcher")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        follow(page.get_by_role("link", name="New job"))
        yield page
        assert errors == []
    pool_stack._end_jobs()


def use(pool_stack, runtime):
    for node in pool_stack.all("nodes"):
        pool_stack.api("PATCH", f"nodes/{node['name']}", {"draining": node["runtime"] != runtime})


def order(page, button):
    expect(page.locator("#quote")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#summary")).to_contain_text(re.compile("[0-9] USD"))
    page.get_by_role("button", name=button).click()
    page.wait_for_url(re.compile("/jobs/[0-9]+/$"))


def succeeds(page):
    expect(page.locator("#job-state")).to_have_text(re.compile("Succeeded|Failed"))
    expect(page.locator("#log-status")).to_have_text("Complete")
    log = page.locator("#log-lines").inner_text()
    assert page.locator("#job-state").inner_text() == "Succeeded", log
    return log


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).first.click()
    return download.value.path().read_bytes()


def opened(page, link):
    with page.expect_popup() as popup:
        page.get_by_role("link", name=link, exact=True).click()
    return popup.value


def shows_different_frames(page, count):
    page.locator("#array").scroll_into_view_if_needed()
    expect(page.locator(".frames img")).to_have_count(count)
    pictures = page.locator(".frames img").evaluate_all(PICTURES)
    assert len({tuple(picture) for picture in pictures if len(set(picture)) > 30}) == count


def test_batch_job(pool_stack, page):
    use(pool_stack, "docker")
    follow(page.get_by_role("link", name="Batch job"))
    order(page, "Submit job")
    assert "Step 3 of 3" in succeeds(page)
    assert re.search(rb"[0-9]{2}:[0-9]{2}:[0-9]{2}", downloaded(page, "result.txt"))


def test_distributed_training(pool_stack, page):
    use(pool_stack, "docker")
    follow(page.get_by_role("link", name="Distributed training"))
    order(page, "Start training")
    log = succeeds(page)
    assert "Ranks that trained it: 2." in log
    assert float(re.search(r"step 300: loss (\S+)", log)[1]) < 0.01
    assert downloaded(page, "model.pt").startswith(b"PK")


def test_inference_service(pool_stack, page):
    use(pool_stack, "docker")
    follow(page.get_by_role("link", name="Inference service"))
    order(page, "Start service")
    assert json.loads(opened(page, "Open").locator("pre").inner_text())["words"] == 3


def test_inference_service_with_a_real_model(pool_stack, page, model_job):
    use(pool_stack, "process")
    follow(page.get_by_role("link", name="Inference service"))
    page.get_by_label("Command").fill(model_job["command"])
    page.get_by_text("More options").click()
    page.get_by_label("Environment").fill("\n".join(map("=".join, model_job["env"].items())))
    order(page, "Start service")
    expect(page.locator("#job-state")).to_have_text("Running")
    address = page.locator("#service-url").inner_text()
    assert inference.ANSWER in pool_stack.request("POST", f"{address}generate", json=inference.QUESTION).text


def test_rendering(pool_stack, page):
    use(pool_stack, "docker")
    follow(page.get_by_role("link", name="Rendering"))
    page.get_by_label("Frames", exact=True).fill("1-4")
    order(page, "Start rendering")
    succeeds(page)
    shows_different_frames(page, 4)


def test_rendering_a_scene_from_the_browser(pool_stack, page):
    use(pool_stack, "process")
    follow(page.get_by_role("link", name="POV-Ray"))
    page.get_by_label("Choose files").set_input_files(ROOT / "examples/render/orbit.pov")
    expect(page.get_by_label("Command")).to_have_value(re.compile("^povray orbit.pov "))
    page.get_by_label("Frames", exact=True).fill("1,4")
    order(page, "Start rendering")
    succeeds(page)
    shows_different_frames(page, 2)


def test_notebook_in_one_click(pool_stack, page):
    use(pool_stack, "process")
    page.get_by_role("button", name="Launch Notebook now").click()
    lab = opened(page, "Open notebook")
    run_cell(lab, "print(6 * 7)")
    expect(lab.locator(".jp-OutputArea-output").first).to_have_text("42")


def test_your_own_container(pool_stack, page):
    use(pool_stack, "docker")
    for host in pool_stack.hosts.values():
        image = busybox_image(host.engine, "gpuyard.test/greeter:1", ['CMD ["sh", "-c", "echo Hello, $WHO"]'])
    follow(page.get_by_role("link", name="Your own container"))
    page.get_by_label("Image").fill(image)
    page.get_by_label("Environment").fill("WHO=container")
    order(page, "Run container")
    assert "Hello, container" in succeeds(page)
