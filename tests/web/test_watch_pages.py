"""The pages of alerts and of idle jobs."""

import pytest
from django.utils import timezone

from portal.workers.tasks import check_alerts, watch_idle
from scheduler.models import Alert, AlertRule, IdlePolicy, IdleWatch, Job, Node
from tests.support.browser import follow, serious_findings, visiting
from tests.support.readings import readings
from tests.web.reading import Page, text_of
from tests.web.test_query_counts import queries_for

TERMS = {"action": "stop", "flag_after_s": "5m", "warn_after_s": "10m", "stop_after_s": "1h", "startup_s": "0"}
TERMS |= {"extension_s": "2h", "max_extensions": 2}


def idle_for(host, *spells_s):
    for idle_s in (0, *spells_s):
        IdleWatch.objects.filter(stopped_at=None, attempt__members__node__name=host.name).update(idle_s=idle_s)
        host.sync(telemetry=readings(host, 0))
        watch_idle()


def test_a_policy_that_is_changed_in_the_admin_warns_anew(web, api, host):
    terms = {"action": "stop", "flag_after_s": 300, "warn_after_s": 600, "stop_after_s": 7200, "startup_s": 0}
    terms |= {"extension_s": 60, "max_extensions": 0, "queue": Job.objects.get(pk=api.owner.submit(gpus=1)).queue_id}
    assert web.operator.post("/admin/scheduler/idlepolicy/add/", terms).status_code == 302
    host.start(job := Job.objects.get().pk)
    idle_for(host, 600, 4000)
    change = f"/admin/scheduler/idlepolicy/{IdlePolicy.objects.get().pk}/change/"
    assert web.operator.post(change, terms | {"stop_after_s": 1200}).status_code == 302
    watch_idle()
    assert (IdleWatch.objects.get().warned_idle_s >= 4000, host.action_for(job)) == (True, "run")


def test_an_owner_gets_more_time_and_resumes_from_the_job_s_page(web, api, host):
    refused = web.operator.post("/idle/policies/normal/", TERMS | {"stop_after_s": "10m"})
    assert Page(refused).faulty_fields == {"stop_after_s"}
    assert web.operator.post("/idle/policies/normal/", TERMS).status_code == 302
    host.start(job := api.owner.submit(gpus=2, name="<b>train"))
    idle_for(host, 600)

    page = web.owner.get(f"/jobs/{job}/")
    assert "Its GPUs have been idle for 10m" in text_of(page)
    assert "Give it 2h more" not in text_of(web.teammate.get(f"/jobs/{job}/"))
    assert "<b>train" in text_of(web.viewer.get("/idle/"))
    assert "train" not in text_of(web.outsider.get("/idle/"))
    (button,) = Page(page).find("button", name="seen")
    for _ in range(2):
        web.owner.post(f"/jobs/{job}/keep-idle/", {"seen": button["value"]})
    assert "It was given more time. 1 extension is left." in text_of(web.owner.get(f"/jobs/{job}/"))

    IdleWatch.objects.update(kept_until=timezone.now())
    idle_for(host, 600, 4000)
    host.finish(job, ending="stopped")
    assert Page(web.owner.get(f"/jobs/{job}/")).find("form", action=f"/jobs/{job}/resume/")
    assert web.owner.post(f"/jobs/{job}/resume/").url == f"/jobs/{(new := Job.objects.latest('id').pk)}/"
    assert f"goes on as job {new}" in text_of(web.owner.get(f"/jobs/{job}/"))
    web.operator.post("/idle/policies/normal/", TERMS | {"action": "off"})
    assert not IdlePolicy.objects.exists()


def test_an_operator_answers_a_whole_kind_and_changes_a_rule(web, add_host):
    for name in "ab":
        add_host(name)
    Node.objects.update(lost=True)
    check_alerts()
    assert "Node lost × 2" in text_of(web.operator.get("/alerts/"))
    assert "Nothing is firing" in text_of(web.manager.get("/alerts/"))
    answer = f"/alerts/{Alert.objects.earliest('id').pk}/answer/"
    web.operator.post(answer, {"all": ""})
    web.operator.post(answer, {"for_s": 3600})
    assert [(it.acknowledged_by, it.is_silenced) for it in Alert.objects.order_by("id")] == [
        ("operator", True),
        ("operator", False),
    ]

    rule = {"kind": "gpu_hot", "gpu_hot-for_s": "1m", "gpu_hot-clear_s": "0", "gpu_hot-enabled": "on"}
    assert "from 30 to 150" in text_of(web.operator.post("/alerts/rules/", rule | {"gpu_hot-threshold": "5"}), 400)
    web.operator.post("/alerts/rules/", rule | {"gpu_hot-threshold": "80"})
    assert list(AlertRule.objects.values_list("kind", "threshold", "for_s")) == [("gpu_hot", 80, 60)]


def test_more_rows_take_no_more_queries(web, api, add_host):
    api.operator.change("/queues/normal/idle-policy", "PUT", startup_s=0)

    def add(n):
        host = add_host(f"n{n}", gpus=2, model=f"Model{n}")
        host.start(stopped := api.owner.submit(gpus=1, resources={"gpu_models": f"Model{n}"}))
        idle_for(host, 1800, 4000)
        host.finish(stopped, ending="stopped")
        host.start(api.owner.submit(gpus=1, resources={"gpu_models": f"Model{n}"}))
        idle_for(host, 900)
        api.operator.create("/queues", name=f"queue-{n}")
        Node.objects.filter(name=host.name).update(fault="Its disk is full.")
        check_alerts()

    def counts():
        urls = ["/idle/", "/alerts/", "/alerts/history/", "/api/v1/idle", "/api/v1/idle?stopped=1", "/api/v1/alerts"]
        return [queries_for(client.get, url) for client in (web.operator, web.owner) for url in urls]

    add(0)
    few = counts()
    add(1)
    add(2)
    assert counts() == few
    assert None not in few
    assert (Alert.objects.count(), len(api.owner.read("/idle")["results"])) == (3, 3)


@pytest.mark.browser
def test_an_alert_arrives_live_and_is_answered_in_a_browser(browser, stack):
    from playwright.sync_api import expect

    stack.api("POST", "queues", {"name": "crowded"})
    with visiting(browser, stack) as page:
        page.goto("/alerts/")
        stack.api("PATCH", "alert-rules/queue_overflow", {"threshold": 1, "for_s": 0, "clear_s": 0})
        jobs = [stack.submit(simulate="1h", queue="crowded", resources={"nodes": 2, "gpus": 8}) for _ in range(4)]
        try:
            row = page.locator(".alert-row", has_text="The queue crowded is overflowing")
            follow(row.get_by_role("button", name="Acknowledge"))
            row.get_by_text("Silence", exact=False).click()
            row.get_by_role("button", name="For 8 hours").click()
            expect(row).to_contain_text("Silenced")
            alert = row.locator(".alert-name").get_attribute("href")
            for path in ("/alerts/", alert, "/alerts/history/", "/alerts/rules/", "/idle/", "/idle/policies/crowded/"):
                page.goto(path)
                assert serious_findings(page) == [], path
        finally:
            stack.api("PATCH", "alert-rules/queue_overflow", {"threshold": 500})
            for job in reversed(jobs):
                stack.api("POST", f"jobs/{job}/cancel")
