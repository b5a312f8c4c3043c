# ruff: noqa: F811 - `clock` is a fixture.
import importlib

from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduler.control.tick import tick
from scheduler.models import Attempt
from scheduler.telemetry.sampling import keep_history
from tests.server.conftest import clock  # noqa: F401
from tests.support.callers import Caller
from tests.support.finished import finished_job
from tests.support.readings import readings
from tests.web.reading import Page, text_of


def lanes(response):
    return [svg["aria-label"] for svg in Page(response).find("svg", role="img")]


def link_to(response, ending):
    return next((link["href"] for link in Page(response).find("a") if link.get("href", "").endswith(ending)), None)


def run_and_lose(api, host, clock, **keys):
    job = api.owner.submit(**keys)
    clock.advance(30)
    host.sync()
    tick()
    host.sync()
    clock.advance(10)
    host.report(job, "running")
    for _ in range(3):
        clock.advance(20)
        host.sync()
        assert Caller(host.launch_of(job)["secrets"]["GPUYARD_TOKEN"]).post(f"/jobs/{job}/checkpoint").status_code < 300
    host.finish(job, exit_code=None, ending="vanished")
    clock.advance(5)
    host.sync()
    return job


def test_the_timeline_shows_each_attempt_s_phases_its_checkpoints_and_its_end(web, api, host, clock):
    job = run_and_lose(api, host, clock)
    page = web.viewer.get(f"/jobs/{job}/")
    assert lanes(page) == [
        "Attempt 1: waiting 30s, starting 10s, running 1m, 3 checkpoints",
        "Next attempt: waiting 5s",
    ]
    assert "Node lost" in text_of(page)
    tick()
    clock.advance(7)
    assert lanes(web.viewer.get(f"/jobs/{job}/"))[1:] == ["Attempt 2: waiting 5s, starting 7s"]


def test_the_upgrade_finds_when_earlier_attempts_ran(api, host, clock):
    job = api.owner.submit(retries=1)
    tick()
    host.sync()
    clock.advance(5)
    host.finish(job, exit_code=None, ending="vanished")
    clock.advance(5)
    host.start(job)
    run_and_lose(api, host, clock)
    known = list(Attempt.objects.values_list("running_at", flat=True))
    assert [moment is None for moment in known] == [True, False, False]
    Attempt.objects.update(running_at=None)
    with connection.cursor() as cursor:
        cursor.execute(importlib.import_module("scheduler.migrations.0015_timelines_and_log_errors").WHEN_ATTEMPTS_RAN)
    assert list(Attempt.objects.values_list("running_at", flat=True)) == known


def test_the_charts_have_a_line_for_each_gpu_and_gaps_for_what_is_unknown(web, api, host, clock):
    job = api.owner.submit(gpus=8)
    assert web.viewer.get(f"/jobs/{job}/readings/").json()["charts"] == {}
    host.start(job)
    for load in (0.5, None, 0):
        host.sync(telemetry=readings(host, [load] + [1] * 7))
        keep_history()
        clock.advance(15)
    charts = web.viewer.get(f"/jobs/{job}/readings/?period=odd&part=odd").json()["charts"]
    assert [line["name"] for line in charts["power"]["lines"]] == [f"GPU {number}" for number in range(8)]
    assert charts["utilisation"]["lines"][0]["values"][:3] == [0.5, None, 0]
    assert (charts["vram"]["limit"], charts["cpu"]["lines"][0]["values"][0]) == (81_559, 2)
    assert "88% busy now" in text_of(web.viewer.get(f"/jobs/{job}/"))


def test_a_failure_s_button_opens_the_order_form_with_the_fix(web, api, host):
    job = api.owner.submit(resources={"memory": "8GB"})
    host.start(job)
    host.print(job, "MemoryError: <b>no room</b>")
    host.finish(job, exit_code=1)
    page = web.owner.get(f"/jobs/{job}/")
    assert "It ran out of RAM" in text_of(page)
    assert "MemoryError: <b>no room</b> Show line 1 in the log" in text_of(page)
    form = web.owner.get(link_to(page, "advice=fix"))
    assert Page(form).find("input", name="memory")[0]["value"] == "16GiB"
    assert link_to(web.viewer.get(f"/jobs/{job}/"), "advice=fix") is None


def test_the_efficiency_report_s_button_opens_the_smaller_request(web, api, host, clock):
    job = finished_job(api, host, clock, [0.9, 0], resources={"gpus": 2})
    page = web.owner.get(f"/jobs/{job}/")
    assert "Ask for 1 GPU, not 2." in text_of(page)
    form = Page(web.owner.get(link_to(page, "advice=smaller")))
    assert [form.find("input", name=name)[0]["value"] for name in ("gpus", "cpus", "memory")] == ["1", "3", "5GiB"]


def test_an_ended_array_s_page_and_charts_take_as_many_queries_however_many_tasks(web, api, host):
    counts = []
    for tasks in (2, 2, 12):  # The first also signs in.
        job = api.owner.submit(array=f"1-{tasks}%1", gpus=1)
        for _ in range(tasks):
            host.start(job)
            host.finish(job, exit_code=1)
        with CaptureQueriesContext(connection) as queries:
            assert [web.owner.get(f"/jobs/{job}/{part}").status_code for part in ("", "readings/")] == [200, 200]
        counts.append(len(queries))
    assert counts[1] == counts[2]
