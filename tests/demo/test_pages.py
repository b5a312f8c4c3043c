"""Every page of the portal in Chromium, with the demo's data in it."""

from urllib.parse import urlsplit

import pytest
from django.urls import resolve

from portal.web.urls import urlpatterns
from tests.access.offered import methods_of
from tests.demo.addresses import every_address
from tests.support.browser import serious_findings, show_in, visiting
from tests.support.receivers import Receiver

pytestmark = [pytest.mark.demo, pytest.mark.browser]
_NO_PAGES = {"job-readings", "picture", "open-job", "sign-on", "sign-on-return"}
_IN_SIGN_IN_TESTS = {"sign-in"}


@pytest.fixture(scope="module")
def addresses(demo_stack):
    receiver = Receiver()
    receiver.start()
    try:
        yield every_address(demo_stack, receiver)
    finally:
        receiver.stop()
        for job in demo_stack.all("jobs?project=default&state=queued,starting,running"):
            demo_stack.request("POST", f"jobs/{job['id']}/cancel")
            demo_stack.wait_for_job(job["id"])


def test_no_page_is_left_out(addresses):
    offered = {each.name for each in urlpatterns if "GET" in methods_of(each.callback)}
    assert offered - {resolve(urlsplit(it).path).url_name for it in addresses} == _NO_PAGES | _IN_SIGN_IN_TESTS


def test_every_page_is_accessible_fits_and_has_no_console_error(browser, demo_stack, addresses):
    faults = []
    with visiting(browser, demo_stack) as page:
        for address in addresses:
            assert page.goto(address).ok, address
            page.locator("[aria-busy=true]").first.wait_for(state="detached")
            for scheme, width in (("light", 1400), ("dark", 360)):
                show_in(page, scheme, width)
                found = serious_findings(page)
                if (needed := page.evaluate("document.documentElement.scrollWidth")) > width:
                    found.append(f"It is {needed} pixels wide.")
                faults += [f"{address}, {scheme}: {fault}" for fault in found]
            faults += [f"{address}: {error}" for error in page.errors]
            page.errors.clear()
    assert faults == []
