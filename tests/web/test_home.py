"""The home page of each role."""

from datetime import timedelta

from django.utils import timezone

from portal.web import pages
from projects.actor import SYSTEM, Actor
from projects.models import Membership, Team
from projects.services.projects import change_project
from projects.services.roles import set_role
from scheduler.alerts.models import Alert
from scheduler.budgets.models import Budget, Level, LimitRequest
from scheduler.budgets.queries import decidable_requests, may_decide, visible_requests
from scheduler.control.budgets import set_budget
from scheduler.jobs.models import Job
from scheduler.sharing.models import Quota
from tests.server.conftest import clock  # noqa: F401
from tests.support.readings import readings
from tests.web.reading import Page, text_of


def test_a_new_pool_tells_its_operator_how_to_begin(web, add_host):
    assert "Set up the pool Add a host with GPUs One command" in text_of(web.operator.get("/"))
    assert "Set up the pool" not in text_of(web.manager.get("/"))
    add_host("gpu-1", gpus=1)
    assert "Set up the pool" not in text_of(web.operator.get("/"))
    Membership.objects.all().delete()
    assert "Add a host with GPUs Done" in text_of(web.operator.get("/"))


def test_each_reader_sees_the_spend_and_waste_that_is_theirs_to_see(web, api, cast, host, clock):  # noqa: F811
    for project, team in ((cast.vision, "seeing"), (cast.speech, "hearing")):
        change_project(actor=SYSTEM, project=project, team=Team.objects.create(slug=team))
    api.manager.change("/projects/vision/budget", "PUT", amount=5, hard=False)
    host.start(ours := api.owner.submit(gpus=4, time_limit="9h", name="our-run"))
    clock.advance(4 * 3600)
    host.sync(telemetry=readings(host, 0, gpu_busy_s=3600, gpu_idle_s=3 * 3600))
    host.finish(ours, exit_code=1)
    host.start(theirs := api.outsider.submit(gpus=2))
    clock.advance(3600)
    host.finish(theirs)

    seen = {who: text_of(getattr(web, who).get("/")) for who in ("owner", "manager", "finance", "outsider")}

    def readers_of(words):
        return [who for who, text in seen.items() if words in text]

    assert readers_of("16 75% 30.00 USD") == ["owner", "manager", "finance"]
    assert readers_of("2 Unknown Unknown") == ["finance", "outsider"]
    assert readers_of("hearing team") == ["finance"]
    assert readers_of("Your job our-run failed") == ["owner"]
    assert readers_of("our-run") == ["owner", "manager"]
    assert readers_of("left 75% of its GPU time idle") == ["manager", "finance"]
    assert readers_of("The budget of project vision is used up") == ["owner", "manager", "finance"]


def test_alerts_and_requests_reach_those_who_can_act_on_them(web, api, cast):
    now = timezone.now()
    alert = Alert.objects.create(
        kind="node_lost", severity="critical", title="gpu-9 is lost", began_at=now, fired_at=now
    )
    api.manager.change("/projects/vision/budget", "PUT", amount=100)
    api.teammate.create("/requests", more=1, reason="A deadline")
    seen = {who: text_of(getattr(web, who).get("/")) for who in ("operator", "manager", "owner", "teammate")}
    assert [who for who, text in seen.items() if f"Urgent gpu-9 is lost {alert.advice}" in text] == ["operator"]
    assert [who for who, text in seen.items() if "A request waits for your answer" in text] == ["operator", "manager"]
    for hours, is_shown in ((1, False), (-1, True)):
        Alert.objects.update(silenced_until=now + timedelta(hours=hours))
        assert ("gpu-9" in text_of(web.operator.get("/"))) == is_shown
    Alert.objects.update(acknowledged_at=now)
    assert "gpu-9" not in text_of(web.operator.get("/"))


def test_the_menu_leads_each_role_to_the_pages_that_govern(web):
    def links(who):
        return {link.get("href") for link in Page(getattr(web, who).get("/")).find("a")} & {"/isolation/", "/admin/"}

    assert links("operator") == links("auditor") == {"/isolation/", "/admin/"}
    assert (links("finance"), links("manager")) == ({"/admin/"}, set())


def test_a_long_list_is_counted_only_so_far_and_can_be_read_to_its_end(web, api, host, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 2)
    monkeypatch.setattr(pages, "COUNTED_AHEAD", 4)
    jobs = [api.owner.submit() for _ in range(7)]
    query, listed, counts = "", [], []
    while query is not None:
        page = Page(web.owner.get(f"/jobs/{query}"))
        listed += [int(row["id"].removeprefix("job-")) for row in page.find("tr") if "id" in row]
        counts.append("of 7" if " of 7" in page.text else "of over" if "of over" in page.text else None)
        query = next((link["href"] for link in page.find("a", rel="next")), None)
    assert listed == jobs[::-1]
    assert counts == ["of over", "of over", "of 7", "of 7"]
    assert "7 to 7 of 7" in text_of(web.owner.get("/jobs/?page=999"))
    assert "1 to 2 of" in text_of(web.owner.get("/jobs/?page=-x"))


def test_the_requests_offered_to_a_reader_are_those_that_they_may_answer(api, cast, host):
    team = Team.objects.create(slug="research")
    change_project(actor=SYSTEM, project=cast.vision, team=team)
    set_role(actor=SYSTEM, user=cast.viewer, scope=team, role="manager")
    for owner in (team, cast.vision, Job.objects.get(pk=api.owner.submit())):
        budget = set_budget(actor=SYSTEM, owner=owner, amount=10**6, period="month", hard=False)
        LimitRequest.objects.create(project=cast.vision, asked_by=cast.teammate, budget=budget, more=1)
    quota = Quota.objects.create(project=cast.vision, ceiling=1)
    LimitRequest.objects.create(project=cast.vision, asked_by=cast.teammate, quota=quota, more=1)
    counts = set()
    for level in Level:
        Budget.objects.update(level=level)
        for name in ("operator", "finance", "viewer", "manager", "owner", "teammate", "outsider"):
            actor = Actor.of(getattr(cast, name))
            expected = [it for it in visible_requests(actor) if may_decide(actor, it)]
            assert list(decidable_requests(actor)) == expected, (level, name)
            counts.add(len(expected))
    assert counts == {0, 1, 2, 3, 4}
