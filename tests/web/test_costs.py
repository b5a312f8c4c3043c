"""The cost pages, as their readers walk through them."""

import html
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from billing.models import Hardware
from tests.support.fleet import list_hardware
from tests.support.lines import hold
from tests.web.reading import Page, text_of

NAME = "<b>=tune</b>"


def link(response, words):
    pattern = rf'href="([^"]*)"[^>]*>(?:<svg.*?</svg>)?{re.escape(html.escape(words))}</a>'
    return html.unescape(re.findall(pattern, response.content.decode())[-1])


@pytest.fixture
def day(cast):
    """The address of a day on which vision spent 50."""
    start = timezone.now().replace(hour=0, minute=0) + timedelta(days=1)
    hold(cast.vision, start, 10, 2, idle=0.5, user=cast.owner, job_name=NAME, simulated=True)
    return f"first={start:%Y-%m-%d}&last={start:%Y-%m-%d}"


def test_a_report_leads_from_the_team_down_to_the_charge_lines_and_their_export(web, day):
    page = web.viewer.get(f"/costs/?{day}&by=team")
    assert "50.00 USD in your projects; all simulated" in text_of(page)
    assert "Spent on idle GPUs 25.00 USD" in text_of(page)
    assert [Decimal(cell["data-value"]) for cell in Page(page).find("td") if "data-value" in cell] == [50]
    for name in ("No team", "vision", NAME):
        page = web.viewer.get(lines := link(page, name))
    assert "20 GPU-hours 2.50 50.00 USD" in text_of(page)
    assert not Page(page).find("b")
    assert f",{NAME}," in b"".join(web.viewer.get(link(page, "CSV")).streaming_content).decode()
    assert web.outsider.get(lines).status_code == 404
    assert "Nothing was charged" in text_of(web.outsider.get(f"/costs/?{day}"))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("first=2030-02-02&last=2030-02-01", "before the first day"),
        ("first=soon", "valid date"),
        ("first=1980-01-01", "ten years"),
        ("project=visoin", "Did you mean 'vision'?"),
        ("by=colour", "valid choice"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(web, query, cause):
    assert cause in text_of(web.owner.get(f"/costs/?{query}"), 400)


def test_the_fleet_page_shows_the_sum_and_a_rate_to_add(web, api):
    assert "Import a hardware list" in text_of(web.operator.get("/costs/fleet/"))
    list_hardware(api)
    text = text_of(web.operator.get("/costs/fleet/?first=2021-04-01&last=2021-04-30&target=50"))
    assert "Unallocated 7,200.00 USD held by nobody = True cost 7,200.00 USD 0% recovered" in text
    assert "H100 2.50 USD a GPU" in text


def test_an_import_asks_then_previews_and_only_then_changes_anything(web):
    def send_on(response, **more):
        hidden = {it["name"]: it["value"] for it in Page(response).find("input", type="hidden")}
        return web.operator.post(address, hidden | more)

    address = "/costs/hardware/import/"
    file = SimpleUploadedFile("a.csv", "Anlagen\nName;Price;Date;Life\nBüro;250.000;31.01.2026;48\n".encode("cp1252"))
    asked = web.operator.post(address, {"file": file})
    assert "purchase_price is 250.000 . What does that mean? 250 250000" in text_of(asked)
    preview = send_on(asked, decimal_mark="comma")
    assert "New Büro 1 0 0 250 000 31 Jan 2026 48" in text_of(preview)
    assert not Hardware.objects.exists()
    assert send_on(preview, apply="").url == "/costs/hardware/"
    assert "Büro Shared equipment 250,000.00 USD" in text_of(web.operator.get("/costs/hardware/"))
    assert "workbook" in text_of(web.operator.post(address, {"file": SimpleUploadedFile("a", b"PK\x03\x04")}), 400)
