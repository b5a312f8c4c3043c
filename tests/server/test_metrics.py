import pytest
from prometheus_client.parser import text_string_to_metric_families

from portal.metrics import families
from projects.actor import SYSTEM
from projects.models import Team
from projects.services.accounts import create_token
from projects.services.projects import change_project
from scheduler.control.metering import meter_running_jobs
from scheduler.control.tick import tick
from scheduler.inventory.models import Node
from scheduler.inventory.upkeep import drain_node
from tests.support.callers import Caller
from tests.support.readings import readings


@pytest.fixture
def scraper(cast):
    return Caller(create_token(actor=SYSTEM, user=cast.operator, name="prometheus", scopes=["metrics"])[1], prefix="")


def scrape(scraper):
    """Gives `find(name, **labels)`, the values of the matching series."""
    reply = scraper.get("/metrics")
    assert reply.status_code == 200, reply.content
    samples = [it for family in text_string_to_metric_families(reply.content.decode()) for it in family.samples]

    def find(name, /, **labels):
        return [it.value for it in samples if it.name == f"gpuyard_{name}" and labels.items() <= it.labels.items()]

    find.samples = samples
    return find


def test_a_metrics_token_reads_nothing_else_and_only_an_operator_has_one(cast, scraper):
    assert scraper.get("/metrics").status_code == 200
    assert scraper.get("/api/v1/jobs").status_code == 403
    of_manager = Caller(create_token(actor=SYSTEM, user=cast.manager, name="p", scopes=["metrics"])[1], prefix="")
    assert of_manager.get("/metrics").status_code == 403
    assert Caller(prefix="").get("/metrics").status_code == 401


def test_gpus_are_counted_once_and_unknown_readings_are_not_zero(clock, api, host, add_host, scraper):
    add_host("small", gpus=2)
    drain_node(actor=SYSTEM, node=Node.objects.get(name="small"))
    host.start(api.owner.submit(gpus=4))
    held = host.launches.popitem()[1]["gpus"]
    loads = dict(zip(held, (1, 0.5, 0, None), strict=True))
    host.sync(telemetry=readings(host, [loads.get(gpu["uuid"]) for gpu in host.inventory["gpus"]]))

    find = scrape(scraper)
    assert [find("gpus", state=state) for state in ("allocated", "free", "unavailable")] == [[4], [4], [2]]
    assert (find("gpus_measured"), find("gpus_used"), find("gpu_power_watts")) == ([3], [1.5], [900])
    assert (find("nodes", state="ready"), find("nodes", state="draining")) == ([1], [1])

    clock.advance(60)
    find = scrape(scraper)
    assert find("gpus_used") == find("gpus_measured") == find("gpu_hottest_celsius") == []


def test_a_gpu_with_a_lasting_fault_is_unhealthy_until_an_operator_takes_it_out(api, host, scraper):
    host.sync(faults=[{"code": "xid", "detail": "XID 79.", "gpus": ["GPU-gpu-1-3"], "lasting": True}])
    assert scrape(scraper)("gpus_unhealthy") == [1]
    api.operator.change("/nodes/gpu-1/gpus/GPU-gpu-1-3/cordon", "POST")
    assert scrape(scraper)("gpus_unhealthy") == [0]


def test_no_more_of_a_gpu_is_used_than_is_held_and_only_its_own_host_is_believed(api, add_host, scraper):
    api.operator.change("/policy", share_gpus=True)
    host = add_host("one", gpus=1)
    host.start(api.owner.submit(gpus=0.25))
    host.sync(telemetry=readings(host, 0.9))
    add_host("other", gpus=1).sync(telemetry=readings(host, 0))
    find = scrape(scraper)
    assert find("gpus_used") == find("gpus_measured") == [0.25]


def test_waits_leave_out_jobs_that_come_after_others(clock, api, host, scraper):
    first = api.owner.submit(gpus=8)
    api.owner.submit(gpus=8, after=[first])
    clock.advance(10)
    api.owner.submit(gpus=8)
    host.start(first)
    clock.advance(30)

    find = scrape(scraper)
    assert (find("jobs", state="running"), find("jobs", state="queued"), find("jobs", state="starting")) == (
        [1],
        [2],
        [0],
    )
    assert find("jobs_waiting", reason="dependency") == [1]
    assert find("longest_wait_seconds") == [30]
    assert find("recent_wait_seconds", percentile="50") == [10]
    assert find("heartbeat_age_seconds", part="scheduler") == [30]


def test_money_agrees_with_the_usage_report(clock, cast, api, host, scraper):
    change_project(actor=SYSTEM, project=cast.vision, team=Team.objects.create(slug="research"))
    api.operator.change("/projects/vision/budget", "PUT", amount="500", hard=True)
    host.start(api.owner.submit(gpus=2, time_limit="1h"))
    clock.run_for(60, host)
    meter_running_jobs(at_once=True)

    find, cost = scrape(scraper), float(api.operator.read("/usage")["cost"])
    assert cost > 0
    assert sum(find("month_cost", team="research")) == pytest.approx(cost)
    assert find("budget_spent", name="vision", hard="true") == [pytest.approx(cost)]
    assert (find("month_gpu_seconds", use="held"), find("team_gpus", team="research")) == ([120], [2])
    assert find("month_idle_cost") == []


def test_labels_stay_bounded_and_lose_nothing(cast, api, host, scraper, monkeypatch):
    monkeypatch.setattr(families, "MAX_NAMES", 2)
    for slug in "abc":
        Team.objects.create(slug=slug)
        api.operator.create("/queues", name=slug)
    change_project(actor=SYSTEM, project=cast.vision, team=Team.objects.get(slug="c"))
    api.owner.submit(gpus=1, queue="b", name="secret-plan")
    api.owner.submit(gpus=2, queue="c")
    api.outsider.submit(gpus=4)
    tick()

    find = scrape(scraper)
    assert {it.labels["queue"] for it in find.samples if "queue" in it.labels} == {"normal", "a", "(other)"}
    assert find("jobs", queue="(other)", state="starting") == [2]
    assert (find("team_gpus", team="(other)"), find("team_gpus", team="(none)")) == ([3], [4])
    values = {value for it in find.samples for value in it.labels.values()}
    assert not values & {"secret-plan", "owner", "gpu-1", "GPU-gpu-1-0"}
