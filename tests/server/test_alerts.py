"""Alerts fire once, resolve, and reach only their own audience."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.core import mail
from django.db import connection
from django.utils import timezone

from portal.workers import outbox, tasks, watchdog
from projects.models import Team
from projects.notices.mail import send_mail_that_is_due
from scheduler.alerts import conditions
from scheduler.control import health
from scheduler.control.tick import tick
from scheduler.models import Alert, Device, Node
from tests.server.test_budget_notices import events, titles
from tests.server.test_budgets import set_budget
from tests.support.lines import hold
from tests.support.readings import readings
from tests.support.receivers import HOOK_URL, a_webhook

PARTS = (health.WEB, health.SCHEDULER, health.METERING, health.ACCOUNTING)
pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def after(clock):
    def check(*pauses_s, doing=lambda: None):
        """After each pause, a check with all parts of the control plane at work."""
        for pause_s in pauses_s:
            clock.advance(pause_s)
            doing()
            for part in PARTS:
                health.note_working(part)
            tasks.check_alerts()

    return check


@pytest.fixture
def pool_hook(api):
    a_webhook(api)
    api.operator.create("/webhooks", url=HOOK_URL, events=["alert.*"])


def firing(caller):
    return [alert["title"] for alert in caller.read("/alerts?state=firing")["results"]]


def lose(*names, lost=True):
    Node.objects.filter(name__in=names).update(lost=lost)


def test_a_node_that_comes_and_goes_fires_once_and_resolves_once(api, cast, clock, host, after, pool_hook):
    clock.run_for(200)
    after(0, 20, 20)
    assert firing(api.operator) == titles(cast.operator) == ["The node gpu-1 is lost"]
    assert firing(api.manager) == titles(cast.manager) == []
    for _ in range(2):
        host.sync()
        after(60, 60)
        lose("gpu-1")
        after(60)
    assert Alert.objects.count() == len(titles(cast.operator)) == 1

    host.sync()
    after(0, 120, 20, 20)
    assert (firing(api.operator), titles(cast.operator)[1:]) == ([], ["Resolved: The node gpu-1 is lost"])
    assert [it["state"] for it in events("alert.fired", "alert.resolved")] == ["firing", "resolved"]


def test_the_silence_of_all_hosts_fires_before_any_is_declared_lost(api, clock, host, add_host, after):
    add_host("gpu-2")
    after(600)  # We were away ourselves.
    assert firing(api.operator) == []
    clock.run_for(200)
    after(0)
    assert firing(api.operator) == ["No node is reporting"]
    lose("gpu-1", "gpu-2")
    after(0, 120)
    assert "No node is reporting" in firing(api.operator)
    after(0, 120, doing=host.sync)
    assert firing(api.operator) == ["The node gpu-2 is lost"]


def test_a_rack_s_loss_is_one_mail(api, cast, add_host, after, pool_hook, settings):
    settings.GPUYARD_SENDS_EMAIL = True
    cast.operator.email = "operator@example.com"
    cast.operator.save()
    agent = Node.objects.get(name=add_host("first").name).agent
    names = [f"rack-{n:03}" for n in range(100)]
    Node.objects.bulk_create(Node(name=name, agent=agent, cpu_milli=1, memory_mib=1) for name in names)
    for first in (0, 30, 60):
        lose(*names[first : first + 30])
        after(5, doing=send_mail_that_is_due)
    after(5)
    lose(*names[90:])
    after(20, 60, 60, doing=send_mail_that_is_due)
    assert [message.subject for message in mail.outbox] == ["[GPUyard] Node lost: rack-000 and 89 more"]
    assert "And 80 more.\nCheck its power" in mail.outbox[0].body
    after(180)
    assert titles(cast.operator)[1:] == ["Node lost: rack-090 and 9 more"]
    assert len(events("alert.fired")) == 100


def test_a_gpu_must_stay_hot_to_fire_and_cool_well_to_resolve(api, host, after):
    def at(degrees, load=1):
        return lambda: host.sync(telemetry=readings(host, [load] + [None] * 7, temperature_c=degrees))

    after(0, 100, doing=at(90))
    after(10, doing=at(84))
    after(10, 100, doing=at(90))
    assert firing(api.operator) == []
    after(20, doing=at(90))
    after(10, 400, doing=at(83))
    after(10, 400, doing=at(0, load=None))
    assert firing(api.operator) == ["GPU 0 of gpu-1 is hot"]
    after(10, 300, doing=at(79))
    assert (firing(api.operator), Alert.objects.count()) == ([], 1)


def test_a_failed_gpu_fires_and_one_that_an_operator_took_out_does_not(api, host, after):
    api.operator.change("/nodes/gpu-1/gpus/GPU-gpu-1-0/cordon", "POST")
    passing = {"code": "ecc", "detail": "Memory errors.", "gpus": ["GPU-gpu-1-0"]}
    host.sync(faults=[passing, {"code": "xid", "detail": "XID 79.", "gpus": ["GPU-gpu-1-3"], "lasting": True}])
    after(0)
    assert firing(api.operator) == ["GPU 3 of gpu-1 is out of service"]
    api.operator.change("/nodes/gpu-1/gpus/GPU-gpu-1-3/return", "POST")
    host.sync(faults=[{"code": "disk", "detail": "Its disk is full."}])
    after(0, 120)
    assert firing(api.operator) == ["The node gpu-1 is unhealthy"]


def test_a_gpu_that_was_taken_out_before_the_upgrade_does_not_fire(api, host, after):
    for gpu in ("GPU-gpu-1-0", "GPU-gpu-1-3"):
        api.operator.change(f"/nodes/gpu-1/gpus/{gpu}/cordon", "POST")
    api.operator.change("/nodes/gpu-1/gpus/GPU-gpu-1-3/return", "POST")
    host.sync(faults=[{"code": "xid", "detail": "XID 79.", "gpus": ["GPU-gpu-1-3"], "lasting": True}])
    Device.objects.update(cordoned=False)
    with connection.cursor() as cursor:
        cursor.execute(import_module("scheduler.migrations.0019_gpus_cordoned_by_hand").Migration.operations[-1].sql)
    after(0)
    assert firing(api.operator) == ["GPU 3 of gpu-1 is out of service"]


def test_a_queue_overflows_and_its_waits_grow(api, host, after):
    api.operator.change("/alert-rules/queue_overflow", threshold=4, for_s="1m")
    api.operator.change("/alert-rules/waits_growing", threshold=10, for_s=0)
    jobs = [api.owner.submit(gpus=8) for _ in range(6)]
    api.owner.submit(after=[jobs[0]])
    tick()
    after(0, 60)
    assert firing(api.operator) == ["The queue normal is overflowing"]
    api.owner.post(f"/jobs/{jobs.pop()}/cancel")
    after(0, 600)
    assert firing(api.operator) == ["Waits are growing in the queue normal", "The queue normal is overflowing"]
    for job in jobs[2:]:
        api.owner.post(f"/jobs/{job}/cancel")
    after(0, 600)
    assert firing(api.operator) == []


def test_idle_time_must_be_high_and_rising(api, cast, clock):
    clock.set("2030-01-10T12:00")
    for project, before, lately in [(cast.vision, 0.1, 0.5), (cast.speech, 0.6, 0.5)]:
        hold(project, "2030-01-08", 24, idle=before, busy=1 - before)
        hold(project, "2030-01-10T10:30", 2, units=2, idle=lately, busy=1 - lately)
    for _ in range(2):
        tasks.check_slow_alerts()
        clock.advance(900)
    tasks.check_slow_alerts()
    own = "Idle GPU time is rising in the project vision"
    assert set(firing(api.operator)) == {own, "Idle GPU time is rising in the pool"}
    assert (firing(api.viewer), firing(api.outsider), firing(api.finance)) == ([own], [], [])
    assert (titles(cast.manager), titles(cast.owner)) == ([own], [])


def test_a_burning_budget_shows_as_an_alert_and_nobody_is_told_twice(api, cast, clock):
    a_webhook(api)
    cast.speech.team = Team.objects.create(slug="language")
    cast.speech.save()
    set_budget(api.manager, 1800, hard=False)
    api.operator.change("/teams/language/budget", "PUT", amount=1800)
    clock.set("2030-01-03")
    for project in (cast.vision, cast.speech):
        hold(project, "2030-01-01", 48)  # 1,860 in January
    for _ in range(2):
        tasks.check_slow_alerts()
        tasks.forecast_budgets()
        clock.advance(60)
    assert firing(api.viewer) == ["The budget of project vision is burning too fast"]
    assert firing(api.outsider) == ["The budget of team language is burning too fast"]
    assert len(firing(api.finance)) == 2
    assert titles(cast.manager) == ["The budget of project vision will not last the month"]
    assert [it["project"] for it in events("alert.fired")] == ["vision"]

    set_budget(api.manager, 5000, hard=False)
    for _ in range(2):
        tasks.check_slow_alerts()
        clock.advance(3600)
    assert (firing(api.viewer), len(events("alert.resolved"))) == ([], 1)


def test_the_web_process_tells_of_a_stall_when_no_worker_can(api, cast, clock, after, monkeypatch):
    sent = []
    monkeypatch.setattr(outbox, "start_once", lambda name, work: sent.append(name))

    def only_the_web_for(seconds):
        for _ in range(seconds // 10):
            clock.advance(10)
            health.note_working(health.WEB)
            watchdog.guard()

    api.operator.change("/alert-rules/accounting_stalled", threshold=90)
    after(0)
    clock.advance(3600)  # Everything was down, which is nobody's stall.
    only_the_web_for(60)
    assert firing(api.operator) == []
    only_the_web_for(50)
    assert titles(cast.operator) == ["The scheduler has stalled", "Accounting has stalled"]
    assert "mail" in sent
    clock.advance(3600)  # A restart of the web process cures nothing.
    only_the_web_for(90)
    assert len(firing(api.operator)) == len(titles(cast.operator)) == 2
    after(5, 15, 15, 15, 15)
    assert (firing(api.operator), len(titles(cast.operator))) == ([], 4)


def test_a_check_that_fails_hides_no_other_alert(api, host, after, monkeypatch):
    monkeypatch.setitem(conditions.CONDITIONS, "scheduler_stalled", lambda asked: 1 / 0)
    lose("gpu-1")
    after(0)
    assert (firing(api.operator), health.is_working(health.ALERTS)) == (["The node gpu-1 is lost"], False)


def test_a_silence_covers_the_subject_s_next_alerts_until_it_ends(api, cast, host, after, pool_hook):
    lose("gpu-1")
    after(0, 20)
    first = Alert.objects.get().pk
    assert api.operator.change(f"/alerts/{first}/acknowledge", "POST")["acknowledged_by"] == "operator"
    assert "at most 30 days" in api.operator.post(f"/alerts/{first}/silence", {"for_s": "31d"}).json()["detail"]
    silenced = api.operator.change(f"/alerts/{first}/silence", "POST", for_s="1h")
    assert silenced["silenced_until"] == f"{timezone.now() + timedelta(hours=1):%FT%TZ}"
    lose("gpu-1", lost=False)
    after(0, 120)
    assert api.operator.post(f"/alerts/{first}/acknowledge").json()["code"] == "already_resolved"
    lose("gpu-1")
    after(0, 600)
    assert (len(firing(api.operator)), len(titles(cast.operator))) == (1, 1)
    assert [it["state"] for it in events("alert.fired", "alert.resolved")] == ["firing", "resolved"]
    after(3000)
    assert (titles(cast.operator), len(events("alert.fired"))) == (["The node gpu-1 is lost"] * 2, 2)


def test_a_rule_that_is_turned_off_resolves_its_alerts(api, host, after):
    lose("gpu-1")
    after(0)
    assert api.operator.change("/alert-rules/node_lost", enabled=False)["clear_s"] == 120
    after(0)
    assert [it["state"] for it in api.operator.read("/alerts")["results"]] == ["resolved"]


@pytest.mark.parametrize(
    ("kind", "terms", "status", "words"),
    [
        ("gpu_hot", {"threshold": 500}, 400, "from 30 to 150"),
        ("gpu_hot", {"threshold": "nan"}, 400, "threshold"),
        ("gpu_hot", {"threshold": None}, 400, "from 30 to 150"),
        ("gpu_hot", {"for_s": "2d"}, 400, "86400"),
        ("node_lost", {"threshold": 5}, 400, "has none"),
        ("gpu_hat", {"enabled": False}, 404, "gpu_hot"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(api, kind, terms, status, words):
    refusal = api.operator.request("PATCH", f"/alert-rules/{kind}", terms)
    assert (refusal.status_code, words in refusal.json()["detail"]) == (status, True)
