import html
import json
import re
import threading
from decimal import Decimal

import pytest
from django.db import IntegrityError, connection, transaction

from billing.models import Charge, ClosedMonth, Statement
from billing.statements import closing
from projects.actor import SYSTEM
from projects.models import Team
from projects.services.roles import set_role
from projects.webhooks.models import Delivery
from tests.agents.rig import until
from tests.ledger.playing import chores, refusal, total
from tests.support.lines import hold
from tests.support.receivers import a_webhook

pytestmark = pytest.mark.usefixtures("clock")


def gpu_hours(statement):
    return [(line["section"], Decimal(line["quantity"])) for line in statement["lines"] if line["meter"] == "gpu"]


@pytest.mark.parametrize(
    ("last_heard", "january", "february"),
    [
        ("2030-02-01T00:00:01", [("usage", 2)], [("usage", 4)]),
        ("2030-01-31T23:30", [("usage", 1)], [("usage", 4), ("corrections", 1)]),
    ],
    ids=["in time", "late"],
)
def test_january_closes_while_a_job_runs(api, host, clock, last_heard, january, february):
    clock.set("2030-01-31T23:00")
    job_id = api.owner.submit(gpus=2)
    host.start(job_id)
    clock.set(last_heard)
    host.sync()
    clock.set("2030-02-01T00:59:59")
    chores()
    assert api.owner.read("/statements")["results"] == []
    clock.set("2030-02-01T01:00")
    chores()
    first = api.owner.read("/statements/1")
    clock.set("2030-02-01T02:00")
    host.finish(job_id)
    clock.set("2030-03-01T01:00")
    chores()
    second, again = api.owner.read("/statements")["results"]
    assert (gpu_hours(first), gpu_hours(second), again) == (january, february, first)
    assert Decimal(first["total"]) + Decimal(second["total"]) == pytest.approx(total(), abs=Decimal("0.01"))


def test_numbers_have_no_gaps_after_a_crash_or_an_empty_month(api, cast, clock, monkeypatch):
    for project, day in [(cast.vision, "01-05"), (cast.speech, "01-06"), (cast.vision, "03-05")]:
        hold(project, f"2030-{day}", 1)
    clock.set("2030-04-02")
    with monkeypatch.context() as patch:
        patch.setattr(closing, "_announce", lambda statement: 1 / (2 - statement.number))
        with pytest.raises(ZeroDivisionError):
            chores()
    assert not ClosedMonth.objects.exists()
    chores()
    chores()
    issued = [(it["number"], it["month"], it["project"]) for it in api.operator.read("/statements")["results"]]
    assert issued == [(3, "2030-03", "vision"), (2, "2030-01", "vision"), (1, "2030-01", "speech")]
    assert [it["number"] for it in api.viewer.read("/statements?month=2030-01")["results"]] == [2]
    for tamper in (lambda: Statement.objects.update(total=0), Statement.objects.all().delete):
        with pytest.raises(IntegrityError), transaction.atomic():
            tamper()


def test_a_statement_is_announced_and_outlasts_new_names_and_zones(api, web, cast, clock, settings):
    a_webhook(api)
    hold(cast.vision, "2030-01-05", 500)
    clock.set("2030-02-02")
    chores()
    (notice,) = api.manager.read("/notices")["results"]
    assert notice["title"] == "vision's statement for January 2030 comes to 1,250.00 USD"
    event = json.loads(Delivery.objects.get(type="statement.closed").body)["data"]
    assert (event["number"], event["month"], event["total"]) == (1, "2030-01", "1250.00")

    def printed():
        return web.viewer.get("/costs/statements/1/").text.partition("<article")[2].partition("</article>")[0]

    before = printed()
    api.manager.change("/projects/vision", name="Sight")
    settings.TIME_ZONE = "Asia/Tokyo"
    assert printed() == before
    assert "2030-01-01 00:00 to 2030-02-01 00:00, UTC" in before


def test_a_project_that_changes_team_is_billed_to_each_for_its_time(api, web, cast, clock):
    for day, slug in enumerate(["old", "new"], 1):
        cast.vision.team = Team.objects.create(slug=slug)
        cast.vision.save()
        hold(cast.vision, f"2030-01-0{day}", day)
    set_role(actor=SYSTEM, user=cast.outsider, scope=Team.objects.get(slug="old"), role="manager")
    clock.set("2030-02-02")
    chores()
    assert [(it["team"], it["total"]) for it in api.outsider.read("/statements")["results"]] == [("old", "2.50")]
    assert [it["total"] for it in api.owner.read("/statements")["results"]] == ["5.00", "2.50"]
    link = html.unescape(
        re.search(r'href="/api/v1(/usage/download[^"]+)', web.owner.get("/costs/statements/1/").text)[1]
    )
    assert b"".join(api.owner.get(link).streaming_content).count(b"\n") == 2  # the heading, and its one line


def test_a_correction_is_a_new_line_and_leaves_a_job_s_cost_and_a_closed_month_alone(api, web, host, clock):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    given = {"project": "vision", "amount": "-1.25", "reason": "<b>Slow</b> storage", "job": job_id, "month": "2030-01"}
    assert "has not ended" in refusal(api.operator.post("/corrections", given))
    clock.advance(3600)
    host.finish(job_id)
    clock.set("2030-02-02")
    chores()
    cost, january = api.owner.job(job_id)["cost"], api.owner.read("/statements/1")
    for wrong in [
        {"amount": 0},
        {"amount": "1e12"},
        {"reason": " "},
        {"job": 10**30},
        {"month": "2030-03"},
        {"month": "0001-01"},
    ]:
        assert refusal(api.operator.post("/corrections", given | wrong)).startswith(*wrong)
    for _ in range(2):
        assert web.operator.post("/costs/corrections/", given | {"key": "one click"}).status_code == 302
    assert [line["billed_in"] for line in api.viewer.read("/corrections")["results"]] == ["2030-02"]
    assert (api.owner.job(job_id)["cost"], api.owner.read("/statements/1")) == (cost, january)
    assert api.owner.read("/usage?from=2030-01-01&to=2030-02-01")["corrections"] == "-1.2500000000"
    clock.set("2030-03-02")
    chores()
    (line,) = api.owner.read("/statements/2")["lines"]
    assert (line["section"], line["detail"], line["amount"]) == (
        "corrections",
        f"for January 2030, job {job_id}",
        "-1.25",
    )
    assert "&lt;b&gt;Slow" in web.viewer.get("/costs/statements/2/").text


def test_a_month_waits_for_a_line_that_is_being_posted(transactional_db, cast, clock):
    hold(cast.vision, "2030-01-05", 1)
    clock.set("2030-02-02")

    def close():
        closing.close_months()
        connection.close()

    def waiting():
        with connection.cursor() as cursor:
            return cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]

    closers = [threading.Thread(target=close) for _ in range(2)]
    with transaction.atomic():
        hold(cast.vision, "2030-01-06", 1)
        for closer in closers:
            closer.start()
        until(lambda: waiting() == 2 or not any(closer.is_alive() for closer in closers))
    for closer in closers:
        closer.join()
    assert [(it.number, it.total) for it in Statement.objects.all()] == [(1, 5)]
    assert not Charge.objects.filter(late=True)
