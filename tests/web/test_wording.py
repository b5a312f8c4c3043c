"""What pages say of small amounts and simulated parts, and what they offer to whom."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone
from django.utils.html import strip_tags

from portal.web.formats import in_words
from portal.web.tags import cents, rough_hours
from tests.support.lines import hold
from tests.web.reading import text_of


@pytest.mark.parametrize(
    ("amount", "shown"),
    [("0", "0.00"), ("0.0000008", "&lt; 0.01"), ("0.015", "0.02"), ("1234.5", "1,234.50"), ("-0.004", "-0.004")],
)
def test_a_column_of_money_has_cents_and_never_shows_a_trifle_as_nothing(amount, shown):
    assert strip_tags(cents(Decimal(amount))) == f"{shown} USD"


def test_a_few_seconds_are_not_shown_as_no_hours():
    assert [rough_hours(Decimal(seconds)) for seconds in (0, 1, 18, 19)] == ["0", "< 0.01", "< 0.01", "0.01"]


def test_an_audit_record_s_details_have_no_notation_of_a_program():
    details = {"active": True, "auditor": False, "gpus": 0, "from": "2026-12-25T18:44:36.531005+00:00"}
    assert in_words(details) == "active: yes; auditor: no; gpus: 0; from: 2026-12-25 18:44:36 UTC"


@pytest.mark.parametrize(("real_hours", "note"), [(0.0001, "all simulated"), (1, "50.00 USD simulated")])
def test_a_report_names_the_simulated_part_only_where_it_is_not_the_whole(web, cast, real_hours, note):
    start = timezone.now().replace(hour=0, minute=0) + timedelta(days=1)
    hold(cast.vision, start, 10, 2, simulated=True)
    hold(cast.vision, start, real_hours, job=2)
    text = text_of(web.viewer.get(f"/costs/?first={start:%Y-%m-%d}&last={start:%Y-%m-%d}"))
    assert f"in your projects; {note}" in text
    assert ("USD simulated" in text) == (real_hours == 1)


@pytest.mark.parametrize("url", ["/", "/jobs/", "/queue/"])
def test_a_job_is_offered_only_to_those_who_may_submit_one(web, url):
    for reader, is_offered in ((web.owner, True), (web.viewer, False)):
        text = text_of(reader.get(url))
        assert ("New job" in text, "Submit a job" in text) == (is_offered, is_offered)
