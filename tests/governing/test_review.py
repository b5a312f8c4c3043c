import csv
import io

from django.db import connection
from django.test.utils import CaptureQueriesContext

from projects.actor import SYSTEM
from projects.models import Notice
from projects.review.services import remind_of_reviews
from projects.services.accounts import create_service_account, create_token, create_user
from projects.services.roles import set_role
from tests.web.reading import Page

DAY_S = 86_400


def listed(caller, query=""):
    return {it["username"]: it for it in caller.read(f"/access?{query}")["results"]}


def test_unused_accounts_and_tokens_are_flagged(clock, api, cast):
    create_token(actor=SYSTEM, user=cast.owner, name="forgotten")
    clock.advance(89 * DAY_S)
    assert listed(api.auditor, "flagged=true") == {}
    for who in ("owner", "teammate", "manager", "finance"):
        getattr(api, who).read("/me")
    api.operator.change("/users/teammate", active=False)
    clock.advance(2 * DAY_S)
    flagged = listed(api.auditor, "flagged=true")
    flags = {name: it["flags"] for name, it in flagged.items()}
    assert flags == {"owner": [], "teammate": ["deactivated"], "viewer": ["stale"], "outsider": ["stale"]}
    assert [it["flags"] for it in flagged["owner"]["tokens"]] == [["unused", "never_expires"], ["never_expires"]]


def test_a_manager_sees_only_access_to_what_they_manage(api, cast):
    create_service_account(actor=SYSTEM, project=cast.vision, name="ci", role="member")
    set_role(actor=SYSTEM, user=cast.finance, scope=cast.speech, role="manager")
    set_role(actor=SYSTEM, user=cast.finance, scope=cast.vision, role="viewer")
    api.finance.read("/me")
    theirs, all_ = listed(api.manager), listed(api.auditor)
    assert set(all_) - set(theirs) == {"operator", "auditor", "outsider"}
    assert [(it["role"], it["project"]) for it in theirs["finance"]["roles"]] == [("viewer", "vision")]
    assert [it["role"] for it in all_["finance"]["roles"]] == ["finance", "manager", "viewer"]
    assert [len(it["tokens"]) for it in (theirs["finance"], all_["finance"], theirs["ci@vision.service"])] == [0, 1, 1]
    rows = csv.DictReader(io.StringIO(b"".join(api.manager.get("/access/download").streaming_content).decode()))
    assert {(row["username"], row["role"]) for row in rows if row["kind"] == "role"} == {
        (name, role["role"]) for name, it in theirs.items() for role in it["roles"]
    }


def test_one_click_removes_a_role_even_one_s_own_last(web, api):
    for name, then in [("viewer", "/access/"), ("manager", "/projects/")]:
        done = web.manager.post("/access/remove/", {"username": name, "place": "project:vision"}, follow=True)
        assert (done.status_code, done.request["PATH_INFO"]) == (200, then)
        assert getattr(api, name).get("/projects/vision").status_code == 404


def test_reminders_come_when_a_review_is_due_and_stop_when_it_is_done(clock, api, cast):
    def reminded_after(days):
        clock.advance(days * DAY_S)
        before = list(Notice.objects.values_list("id", flat=True))
        remind_of_reviews()
        return sorted(Notice.objects.exclude(id__in=before).values_list("user__username", flat=True))

    assert reminded_after(89) == []
    assert reminded_after(2) == ["auditor", "manager", "operator"]
    assert reminded_after(0) == []
    api.auditor.create("/access/reviews", note="Q1")
    assert reminded_after(30) == ["manager"]
    api.manager.create("/access/reviews", project="vision")
    assert reminded_after(30) == []
    assert reminded_after(61) == ["auditor", "manager", "operator"]


def test_the_pages_queries_do_not_grow_with_their_rows(web, cast):
    def queries():
        with CaptureQueriesContext(connection) as seen:
            pages = [Page(web.operator.get(path)) for path in ("/access/", "/audit/")]
        return len(seen), pages[0].text.count("Revoke")

    web.operator.get("/access/")
    few, _ = queries()
    for number in range(5):
        user = create_user(actor=SYSTEM, username=f"user-{number}", password=None)
        set_role(actor=SYSTEM, user=user, scope=cast.speech, role="viewer")
        create_token(actor=SYSTEM, user=user, name="laptop")
    assert queries() == (few, 5)
