from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.demo.conftest import DEMO
from tests.support.stack import wait_until

pytestmark = pytest.mark.demo


def test_it_has_a_month_of_history_and_all_of_it_is_marked_simulated(demo_stack):
    jobs = demo_stack.all("jobs?limit=500")
    first = min(datetime.fromisoformat(job["submitted_at"]) for job in jobs)
    assert datetime.now(UTC) - first > timedelta(days=30)
    assert {job["simulated"] for job in jobs} == {True}
    assert {job["state"] for job in jobs} >= {"succeeded", "failed", "running"}
    assert len(demo_stack.all("teams")) == 4
    assert len({gpu["model"] for node in demo_stack.all("nodes") if node["simulated"] for gpu in node["gpus"]}) == 5
    assert Decimal(demo_stack.api("GET", f"usage?from={first.date()}&to=2100-01-01")["cost"]) > 0


def test_the_jobs_that_ran_at_its_start_go_on_with_readings_and_a_log(demo_stack):
    wait_until(lambda: not demo_stack.all("jobs?state=starting"), "the nodes to take their jobs")
    oldest = min(demo_stack.all("jobs?state=running"), key=lambda job: job["submitted_at"])
    assert datetime.now(UTC) - datetime.fromisoformat(oldest["submitted_at"]) > timedelta(hours=1)
    assert "simulated" in wait_until(lambda: demo_stack.job_log(oldest["id"]), "its log")[0]


def test_work_keeps_arriving(demo_stack):
    newest = demo_stack.api("GET", "jobs")["results"][0]["id"]
    wait_until(lambda: demo_stack.api("GET", "jobs")["results"][0]["id"] > newest, "another job")


def test_a_visitor_s_jobs_run_beside_the_demo_s(demo_stack):
    real = demo_stack.submit(command="echo real")
    failing = demo_stack.submit(command="x", simulate="1s", env={"DEMO_PART": '{"fault": "gpu_memory"}'})
    assert demo_stack.wait_for_job(real)["simulated"] is False
    assert demo_stack.wait_for_job(failing)["exit_code"] == 1
    assert "CUDA out of memory" in demo_stack.job_log(failing)[-1]


def test_a_second_start_keeps_the_history_and_adds_none(demo_stack):
    failed = {job["id"] for job in demo_stack.all("jobs?state=failed&limit=500")}
    demo_stack.restart()
    again = {job["id"] for job in demo_stack.all("jobs?state=failed&limit=500")}
    assert failed <= again
    assert len(again) < 1.5 * len(failed)


def test_it_refuses_a_pool_that_is_in_use(new_stack):
    stack = new_stack().start()
    stack.stop()
    stack.command = DEMO
    assert stack.launch().process.wait(240) == 1
    assert "a demo cannot be undone" in stack.output
