import pytest
from playwright.sync_api import expect

from tests.support.browser import follow, serious_findings, visiting

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)>.html"


def test_a_member_uploads_browses_downloads_and_deletes_and_orders_with_the_volume(browser, stack, tmp_path):
    (tmp_path / "set/inner").mkdir(parents=True)
    (tmp_path / "set/inner/a.txt").write_text("a")
    (tmp_path / MARKUP).write_text("<script>alert(1)</script>")
    (tmp_path / "large").write_bytes(bytes(5 * 2**20))
    stack.api("POST", "projects", {"slug": "browsed"})
    with visiting(browser, stack) as page:
        page.goto("/projects/browsed/volumes/")
        page.get_by_label("Name").fill("results")
        page.get_by_label("Quota").fill("2MB")
        page.get_by_role("button", name="Create volume").click()
        follow(page.get_by_role("link", name="results"))
        expect(page.get_by_text("This folder is empty")).to_be_visible()
        page.get_by_role("button", name="New folder").click()
        page.keyboard.type("run 1\n")
        follow(page.get_by_role("link", name="run 1"))
        expect(page.locator("[aria-current=location]")).to_have_text("run 1")

        page.locator("#pick-files").set_input_files([tmp_path / MARKUP, tmp_path / "large"])
        expect(page.locator("#uploads")).to_contain_text("Uploaded 1 of 2 files.")
        expect(page.locator("#uploads")).to_contain_text("large: This takes 5 MiB")
        with page.expect_download() as download:
            page.get_by_role("link", name=MARKUP).click()
        assert download.value.path().read_text() == "<script>alert(1)</script>"
        assert serious_findings(page) == []

        (tmp_path / MARKUP).write_text("new")
        page.locator("#pick-files").set_input_files(tmp_path / MARKUP)
        page.get_by_role("button", name="Replace 1 file").click()
        expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("3 B")
        assert ["409" in error for error in page.errors] == [True, True]
        page.errors.clear()
        page.locator("#pick-folder").set_input_files(tmp_path / "set")
        page.get_by_role("button", name="Delete set").click()
        page.get_by_role("button", name="Yes, delete it").click()
        expect(page.get_by_text("set is deleted.")).to_be_visible()
        assert [it["name"] for it in stack.all("projects/browsed/volumes/results/files?path=run 1")] == [MARKUP]

        page.goto("/jobs/new/?project=browsed")
        page.get_by_text("More options").click()
        page.get_by_role("button", name="results").click()
        expect(page.get_by_label("Volumes", exact=True)).to_have_value("results:/data/results")
        page.get_by_label("Project", exact=True).select_option("default")
        expect(page.get_by_role("button", name="results")).to_be_hidden()
