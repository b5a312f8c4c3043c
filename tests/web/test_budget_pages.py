from decimal import Decimal

import pytest

from scheduler.control.tick import tick
from tests.server.test_budgets import an_hour, set_budget
from tests.web.reading import Page, text_of

TERMS = {"amount": "5", "period": "month", "hard": "True", "warn_at": "50%, 90"}


def test_a_manager_sets_a_budget_and_sees_what_holds_it(web, api, host):
    page = Page(web.manager.post("/costs/budgets/", TERMS | {"owner": "project:vision", "amount": "5,00"}))
    assert (page.faulty_fields, page.find("input", name="warn_at")[0]["value"]) == ({"amount"}, "50%, 90")
    url = web.manager.post("/costs/budgets/", TERMS | {"owner": "project:vision"}).url
    assert api.owner.read("/projects/vision/budget")["warn_at"] == [50, 90]

    host.start(an_hour(api.owner, name="first"))
    an_hour(api.owner, name="second")
    tick()
    shown = text_of(web.viewer.get(url))
    assert "Held 2.98 USD" in shown
    assert shown.index("Waiting for budget") < shown.index("second") < shown.index("Largest") < shown.index("first")
    assert "2.02 USD available, 2.98 USD held" in text_of(web.viewer.get("/projects/vision/"))
    assert "may pass this budget by up to 1.98 USD" in text_of(
        web.manager.post(url, TERMS | {"amount": 1}, follow=True)
    )


def test_a_member_asks_and_an_operator_approves(web, api):
    budget = set_budget(api.operator, 5)["id"]
    asking = {"limit": f"budget:{budget}", "more": "10", "lasting": "True", "reason": "<b>A deadline</b>"}
    assert "<b>A deadline</b>" in text_of(web.owner.post("/costs/requests/", asking, follow=True))
    assert "is still open" in text_of(web.owner.post("/costs/requests/", asking), 400)
    assert "Approve" not in text_of(web.manager.get("/costs/requests/"))

    [form] = [it for it in Page(web.operator.get("/costs/requests/")).find("form") if "answer" in it.get("action", "")]
    assert Page(web.operator.post(form["action"], {"more": "-1"})).faulty_fields == {"more"}
    web.operator.post(form["action"], {"more": "7", "answer": "That should do"})
    assert "Approved for 7 USD by operator" in text_of(web.owner.get("/costs/requests/"))
    assert "already been approved" in text_of(web.operator.post(form["action"], {"decline": ""}, follow=True))
    assert Decimal(api.owner.read("/projects/vision/budget")["amount"]) == 12


@pytest.mark.parametrize(("by", "status", "shown"), [("2h", 200, "limit is now 3h"), ("2", 400, "has no unit")])
def test_more_time_from_the_job_s_page(web, api, add_host, by, status, shown):
    host = add_host("gpu-1", gpus=1, extends_limits=True)
    host.start(job_id := an_hour(api.owner))
    assert "the ceiling is" in text_of(web.owner.get(f"/jobs/{job_id}/"))
    assert shown in text_of(web.owner.post(f"/jobs/{job_id}/limits/", {"by": by}, follow=True), status)
