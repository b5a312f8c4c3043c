"""A pool's nodes from the request to their release, through the API, the tick and a real program."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from agents.protocol import URL_PREFIX
from portal.workers.scaling import likely_starts
from projects.models import AuditRecord, Storage
from scheduler.alerts import watching
from scheduler.control import snapshot
from scheduler.control.tick import tick
from scheduler.inventory.models import Agent, EnrolmentToken
from scheduler.scaling import asking, decisions
from scheduler.scaling.controller import scale
from scheduler.scaling.models import Machine
from tests.scaling.cloud import H100
from tests.support.callers import Caller


def firing(api):
    watching.watch(watching.QUICK)
    return [alert["kind"] for alert in api.operator.read("/alerts?state=firing")["results"]]


def node_states(api):
    return {node["name"]: node["state"] for node in api.operator.read("/nodes")["results"]}


@pytest.fixture
def idle_host(api, cloud):
    """The pool's one node, just after its job."""
    cloud.pool()
    job = api.owner.submit(gpus=8)
    cloud.round()
    host = cloud.boot()
    cloud.round(60, host)
    host.start(job)
    host.finish(job)
    cloud.round(1, host)
    return host


def test_a_backlog_brings_nodes_that_run_it_and_are_released(api, cloud):
    cloud.pool()
    jobs = [api.owner.submit(gpus=4, resources={"gpu_models": ["h100"]}) for _ in range(3)]
    cloud.round()
    cloud.round()
    assert [(ask.pool, ask.size) for ask in cloud.asked("add")] == [("burst", "1"), ("burst", "2")]
    assert {api.owner.job(job)["reason"] for job in jobs} == {"node_coming"}
    assert cloud.state()["nodes_coming"] == 2

    hosts = cloud.boot(0), cloud.boot(1)
    cloud.round(60, *hosts)
    for job in jobs:
        (host,) = (it for it in hosts if it.name == api.owner.job(job)["attempts"][0]["members"][0]["node"])
        host.start(job)
    assert not Machine.objects.exclude(ciphertext="").exists()
    cloud.round(3000, *hosts)
    assert set(node_states(api).values()) == {"ready"}

    for host in hosts:
        for member in list(host.members):
            host.finish(host.launches[member]["job_id"])
    cloud.round(1, *hosts)
    cloud.round(599, *hosts)
    assert set(node_states(api).values()) == {"ready"}
    cloud.round(1, *hosts)
    assert set(node_states(api).values()) == {"draining"}
    cloud.round(61, *hosts)
    assert [(ask.node, ask.size) for ask in cloud.asked("remove")] == [(hosts[0].name, "1"), (hosts[1].name, "0")]
    assert node_states(api) == {}
    assert hosts[0].http.post("/sync", {"node": hosts[0].name, "sequence": 99}).status_code == 401
    assert not EnrolmentToken.objects.exists()

    for _ in range(12):
        cloud.round(10)
    assert firing(api) == []
    assert not AuditRecord.objects.filter(action="node.lost").exists()
    assert cloud.steps() == ["add", "arrive", "arrive", "drain", "release"]
    assert cloud.decisions()[0]["reason"] == "3 jobs wait for room, and the threshold is 1. This starts 3 waiting jobs."
    assert AuditRecord.objects.filter(action__in=["node_pool.nodes_asked", "node_pool.node_released"]).count() == 2
    assert Decimal(cloud.state()["spent"]) == pytest.approx(Decimal(2 * 30 * 3723) / 3600)


def test_a_pool_at_zero_takes_the_jobs_that_it_could_run(api, cloud):
    job = {"command": "true", "resources": {"gpus": 8, "nodes": 2, "gpu_models": ["H100"]}}
    cloud.pool(mode="recommend")
    assert api.owner.post("/jobs", job).json()["code"] == "never_fits"
    api.operator.change("/node-pools/burst", mode="automatic")
    for beyond in ({"nodes": 5}, {"gpus": 16}, {"gpu_models": ["A100"]}):
        assert api.owner.post("/jobs", job | {"resources": job["resources"] | beyond}).json()["code"] == "never_fits"

    option = api.owner.post("/quotes", job).json()["options"][0]
    assert option["obstacle"] == "It waits for the node pool burst to add a node."
    assert (option["start"]["likely"], option["start"]["late"]) == ("2030-01-01T00:07:30Z", "2030-01-01T00:15:00Z")
    assert Decimal(option["cost"]["ceiling"]) > 100

    api.operator.change("/node-pools/burst", monthly_cap="59")
    waiting = api.owner.post("/jobs", job).json()["id"]
    cloud.round()
    cloud.round()
    assert api.owner.job(waiting)["message"].endswith("node pool burst, which has reached its spending cap.")
    assert api.owner.post("/quotes", job).json()["options"][0]["start"] is None
    assert (cloud.steps(), cloud.asked("add")) == (["hold"], [])
    api.operator.change("/node-pools/burst", monthly_cap="60")
    cloud.round()
    assert len(cloud.asked("add")) == 2


def test_jobs_held_by_something_else_ask_for_no_node(api, cloud, add_host):
    small = add_host("small", gpus=1, model="Tesla T4")
    cloud.pool()
    first = api.owner.submit(gpus=1)
    small.start(first)
    api.owner.submit(gpus=8, after=[first])
    quota = api.operator.create("/quotas", project="speech", resource="gpus", gpu_model="H100", ceiling=8)
    for _ in range(3):
        api.outsider.submit(gpus=8)
    cloud.round(1, small)
    assert len(cloud.asked("add")) == 1
    api.operator.change(f"/quotas/{quota['id']}", ceiling=16)
    cloud.round(1, small)
    assert len(cloud.asked("add")) == 2


def test_a_job_that_starts_while_the_pool_is_read_asks_for_no_node(api, cloud, host, monkeypatch):
    cloud.pool()
    job, load_waiting = api.owner.submit(gpus=8), snapshot.load_waiting

    def with_a_tick_after(models):
        waiting = load_waiting(models)
        monkeypatch.setattr(snapshot, "load_waiting", load_waiting)
        tick()
        return waiting

    monkeypatch.setattr(snapshot, "load_waiting", with_a_tick_after)
    scale()
    assert (api.owner.job(job)["state"], cloud.steps()) == ("starting", [])


def test_a_service_that_its_budget_could_not_start_asks_for_no_node(api, cloud):
    cloud.pool(gpu_model=H100)
    api.owner.submit(gpus=8, scenario="inference")
    api.operator.change("/projects/vision/budget", "PUT", amount="1", hard=True)
    cloud.round()
    assert cloud.asked("add") == []
    api.operator.change("/projects/vision/budget", "PUT", amount="10000", hard=True)
    cloud.round()
    assert len(cloud.asked("add")) == 1


def test_requests_that_wait_for_a_slow_provider_follow_a_lowered_maximum(api, cloud):
    cloud.pool()
    for _ in range(4):
        api.owner.submit(gpus=8)
    scale()
    api.operator.change("/node-pools/burst", max_nodes=1)
    cloud.round()
    assert [(it["step"], it["count"]) for it in cloud.decisions()[:2]] == [("add", 4), ("give_up", 3)]
    assert ([ask.node for ask in cloud.asked("add")], cloud.asked("remove")) == (cloud.decisions()[0]["nodes"][:1], [])


def test_a_pool_that_is_turned_off_repeats_no_failed_request(api, cloud, clock):
    cloud.pool()
    cloud.fail("add", "No capacity")
    api.owner.submit(gpus=8)
    cloud.round()
    api.operator.change("/node-pools/burst", mode="off")
    clock.advance(60)
    assert asking.pools_with_requests() == []
    cloud.round()
    assert (len(cloud.asked("add")), len(cloud.asked("remove")), cloud.state()["nodes_coming"]) == (1, 1, 0)


def test_a_pool_s_nodes_reach_its_storages(api, cloud, add_host):
    add_host("other", gpus=8)
    for name in ("near", "far"):
        Storage.objects.create(name=name, path=f"/mnt/{name}", everywhere=False)
        api.manager.create("/projects/vision/volumes", name=name, storage=name)
    cloud.pool(storages=["near"])
    assert api.owner.post("/jobs", {"command": "true", "volumes": {"far": "/data"}}).json()["code"] == "never_fits"
    job = api.owner.submit(volumes={"near": "/data"})
    cloud.round()
    host = cloud.boot()
    cloud.round(1, host)
    assert api.owner.job(job)["attempts"][0]["members"][0]["node"] == host.name


def test_a_node_that_is_smaller_than_described_is_asked_for_once(api, cloud):
    cloud.pool()
    job = api.owner.submit(gpus=8, resources={"memory": "512GB"})
    cloud.round()
    host = cloud.boot(memory_gib=503)
    for _ in range(3):
        cloud.round(1, host)
    assert (len(cloud.asked("add")), api.owner.job(job)["reason"]) == (1, "never")


def test_a_draining_node_is_taken_back(api, cloud, idle_host):
    cloud.round(600, idle_host)
    assert node_states(api) == {idle_host.name: "draining"}
    job = api.owner.submit(gpus=8)
    cloud.round(100, idle_host)
    assert api.owner.job(job)["state"] == "starting"
    assert (cloud.steps()[-1], len(cloud.asked("add")), cloud.asked("remove")) == ("take_back", 1, [])


def test_a_job_between_two_rounds_is_not_idleness(api, cloud, clock, idle_host):
    clock.advance(590)
    idle_host.start(job := api.owner.submit(gpus=8))
    clock.advance(2)
    idle_host.finish(job)
    cloud.round(20, idle_host)
    assert node_states(api) == {idle_host.name: "ready"}


@pytest.mark.parametrize("act", ["cordon", "drain"])
@pytest.mark.parametrize("idle_s", [1, 600])
def test_a_node_that_an_operator_took_in_hand_is_left_alone(api, cloud, idle_host, act, idle_s):
    cloud.round(idle_s, idle_host)
    assert api.operator.post(f"/nodes/{idle_host.name}/{act}", {}).status_code == 200
    cloud.round(700, idle_host)
    cloud.round(700, idle_host)
    job = api.owner.submit(gpus=8)
    cloud.round(1, idle_host)
    assert (cloud.asked("remove"), api.owner.job(job)["state"], len(cloud.asked("add"))) == ([], "queued", 2)


def test_a_booking_keeps_its_node(api, cloud, idle_host):
    start = timezone.now() + timedelta(hours=5)
    times = {"starts_at": start.isoformat(), "ends_at": (start + timedelta(hours=1)).isoformat()}
    booking = api.operator.create("/reservations", project="vision", resources={"gpus": 8}, **times)
    cloud.round(700, idle_host)
    assert node_states(api) == {idle_host.name: "ready"}
    assert api.operator.request("DELETE", f"/reservations/{booking['id']}").status_code == 204
    cloud.round(1, idle_host)
    assert node_states(api) == {idle_host.name: "draining"}


def test_at_the_cap_a_node_finishes_its_job_and_then_goes(api, cloud, idle_host):
    idle_host.start(job := api.owner.submit(gpus=4))
    api.operator.change("/node-pools/burst", monthly_cap="40")
    cloud.round(1, idle_host)
    second = api.owner.submit(gpus=4)
    cloud.round(5000, idle_host)
    assert [api.owner.job(it)["state"] for it in (job, second)] == ["running", "queued"]
    assert cloud.asked("remove") == []
    idle_host.finish(job)
    cloud.round(1, idle_host)
    assert (len(cloud.asked("remove")), len(cloud.asked("add"))) == (1, 1)
    cloud.round(31 * 86_400)
    assert len(cloud.asked("add")) == 2


def test_a_lost_node_is_released_and_the_minimum_is_restored(api, cloud):
    cloud.pool(min_nodes=1, idle_s=60)
    cloud.round()
    cloud.round(1, cloud.boot())
    for _ in range(20):
        cloud.round(10)
    assert (len(cloud.asked("add")), len(cloud.asked("remove"))) == (2, 1)


def test_recommending_records_advice_once_and_does_nothing(api, cloud, host):
    cloud.pool(mode="recommend")
    for _ in range(3):
        api.owner.submit(gpus=8)
    for _ in range(3):
        cloud.round(1, host)
    assert [(it["step"], it["count"], it["recommended"]) for it in cloud.decisions()] == [("add", 2, True)]
    assert (cloud.state()["status"], cloud.asked("add")) == ("It would add 2 nodes.", [])
    api.operator.change("/node-pools/burst", mode="off")
    cloud.round(1, host)
    assert (len(cloud.decisions()), cloud.asked("add")) == (1, [])


def test_the_thresholds_on_cost_and_on_the_forecast_wait(api, cloud, host):
    host.start(api.owner.submit(gpus=8, time_limit="2h"))
    job = {"command": "true", "resources": {"gpus": 8}}
    price = Decimal(api.owner.post("/quotes", job).json()["options"][0]["cost"]["per_hour"])
    cloud.pool(gpu_model=H100, waiting_jobs=None, waiting_cost=f"{price * Decimal('1.5'):.2f}", forecast_wait_s="3h")
    api.owner.submit(gpus=8)
    cloud.round(1, host)
    assert (cloud.steps(), cloud.asked("add")) == (["hold"], [])
    api.owner.submit(gpus=8)
    cloud.round(1, host)
    assert len(cloud.asked("add")) == 2

    last = api.owner.submit(gpus=8)
    scale(likely_starts)
    assert cloud.state()["nodes_coming"] == 2
    scale(lambda: {last: timezone.now() + timedelta(hours=4)})
    assert cloud.decisions()[-1]["reason"].startswith("A job would wait 240 min, and the threshold is 180 min.")


def test_the_cool_down_parts_two_changes(api, cloud):
    cloud.pool(cooldown_s="2m")
    for wait_s, asked in [(1, 1), (119, 1), (1, 3)]:
        api.owner.submit(gpus=8)
        cloud.round(wait_s)
        assert len(cloud.asked("add")) == asked


def test_a_crash_after_asking_repeats_the_same_request(api, cloud, monkeypatch):
    cloud.pool()
    api.owner.submit(gpus=8)
    with monkeypatch.context() as patched:
        patched.setattr(asking, "_finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cloud.round()
    cloud.round()
    cloud.round()
    first, second = cloud.asked("add")
    assert first == second
    cloud.round(1, cloud.boot(0))
    assert cloud.state()["nodes_up"] == 1


def test_a_node_that_never_arrives_is_given_up_with_its_token(api, cloud):
    cloud.pool()
    api.owner.submit(gpus=8)
    cloud.round()
    cloud.round(900)
    assert cloud.asked("remove") == []
    cloud.round(1)
    (added,), (removed,) = cloud.asked("add"), cloud.asked("remove")
    assert (removed.node, removed.token, removed.id != added.id) == (added.node, "", True)
    assert Caller(prefix=URL_PREFIX).post("/enrol", {"token": added.token, "name": "late"}).status_code == 401
    (problem,) = cloud.state()["problems"]
    assert problem["cause"] == f"The node {added.node} has not arrived within 15m: it has not joined."
    assert firing(api) == ["provider_failing"]
    cloud.round(15)
    cloud.round(1, cloud.boot())
    assert cloud.state()["problems"] == []


def test_a_node_without_its_gpus_has_not_arrived_and_keeps_the_job_that_it_took(api, cloud):
    cloud.pool()
    api.owner.submit(gpus=8)
    cloud.round()
    host = cloud.boot(gpus=0)
    host.start(small := api.owner.submit())
    cloud.round(901, host)
    assert cloud.state()["problems"][0]["cause"].endswith("it has no GPU, and the pool describes 8 × H100.")
    cloud.round(100, host)
    assert (cloud.asked("remove"), api.owner.job(small)["state"]) == ([], "running")
    host.finish(small)
    cloud.round(1, host)
    assert [ask.node for ask in cloud.asked("remove")] == [host.name]


def test_a_failing_provider_backs_off_and_the_next_pool_takes_over(api, cloud):
    cloud.program("good", "#!/bin/sh\n")
    cloud.pool()
    cloud.pool("dearer", hourly_cost="40", program="good")
    cloud.fail("add", "InsufficientCapacity\n")
    api.owner.submit(gpus=8, nodes=2)
    for wait_s, tries in [(1, 1), (14, 1), (1, 2), (29, 2), (1, 3)]:
        cloud.round(wait_s)
        assert len(cloud.asked("add")) == tries
    assert cloud.state()["problems"][0]["cause"].endswith("exited with 3. It said: InsufficientCapacity")
    assert firing(api) == ["provider_failing"]
    cloud.round()
    assert [cloud.state(name)["nodes_coming"] for name in ("burst", "dearer")] == [0, 2]
    assert {ask.node for ask in cloud.asked("remove")} == {ask.node for ask in cloud.asked("add")}
    assert Decimal(cloud.state()["spent"]) == 0
    assert 'gpuyard_node_pool_provider_failing{pool="burst"} 1.0' in api.operator.get("http://testserver/metrics").text


def test_a_release_is_tried_until_it_works_or_an_operator_says_that_the_node_has_gone(api, cloud, idle_host):
    cloud.fail("remove", "denied")
    cloud.round(600, idle_host)
    (node,) = api.operator.read("/node-pools/burst/nodes")["results"]
    assert api.operator.post(f"/node-pools/burst/nodes/{node['id']}/gone").status_code == 409
    cloud.round(61, idle_host)
    assert Agent.objects.get().revoked_at
    for wait_s in (1, 14, 3600):
        cloud.round(wait_s)
    assert (len(cloud.asked("remove")), len({ask.id for ask in cloud.asked("remove")})) == (3, 1)
    assert (cloud.steps().count("fail"), firing(api)) == (1, ["provider_failing"])
    assert api.operator.request("DELETE", "/node-pools/burst").status_code == 409
    assert api.operator.post("/node-pools/burst/retry").status_code == 200
    cloud.round()
    assert len(cloud.asked("remove")) == 4
    assert api.operator.post(f"/node-pools/burst/nodes/{node['id']}/gone").status_code == 204
    assert cloud.state()["problems"] == []
    assert api.operator.request("DELETE", "/node-pools/burst").status_code == 204


def test_known_hosts_are_powered_off_and_on(api, cloud, add_host):
    hosts = add_host("a", gpus=8), add_host("b", gpus=8)
    cloud.pool(joining="power", hosts=["a", "b"], min_nodes=1)
    for wait_s in (1, 600, 61):
        cloud.round(wait_s, *hosts)
    assert [(ask.node, ask.token) for ask in cloud.asked("remove")] == [("a", "")]
    cloud.round(10, *hosts)
    assert node_states(api) == {"a": "draining", "b": "ready"}
    for _ in range(12):
        cloud.round(10, hosts[1])
    assert (node_states(api), firing(api)) == ({"b": "ready"}, [])

    jobs = [api.owner.submit(gpus=8) for _ in range(3)]
    cloud.round(1, hosts[1])
    assert [(ask.node, ask.token) for ask in cloud.asked("add")] == [("a", "")]
    hosts[0].sync(inventory=hosts[0].inventory)
    cloud.round(1, *hosts)
    assert [api.owner.job(job)["state"] for job in jobs] == ["starting", "starting", "queued"]
    assert cloud.state()["status"].endswith("but the pool has no host left to power on.")


def test_a_host_that_is_being_released_cannot_be_put_back_to_work(api, cloud, host):
    cloud.pool(joining="power", hosts=[host.name])
    cloud.fail("remove", "The BMC does not answer")
    for wait_s in (1, 600, 61):
        cloud.round(wait_s, host)
    refused = api.operator.post(f"/nodes/{host.name}/return", {})
    assert (refused.status_code, "has told its provider to remove" in refused.json()["detail"]) == (409, True)
    api.operator.create("/rolling-drains", nodes=[host.name])
    job = api.owner.submit(gpus=8)
    cloud.round(1, host)
    assert api.owner.job(job)["state"] == "queued"

    (node,) = api.operator.read("/node-pools/burst/nodes")["results"]
    api.operator.post(f"/node-pools/burst/nodes/{node['id']}/gone")
    host.sync(inventory=host.inventory)
    cloud.round(1, host)
    assert api.owner.job(job)["state"] == "starting"


def test_a_host_that_comes_up_after_it_was_given_up_takes_no_job(api, cloud, host):
    cloud.pool(joining="power", hosts=[host.name])
    for wait_s in (1, 600, 61):
        cloud.round(wait_s, host)
    cloud.round(30)
    job = api.owner.submit(gpus=8)
    cloud.round()
    cloud.fail("remove", "The BMC does not answer")
    cloud.round(901)
    assert ("give_up" in cloud.steps(), cloud.state()["nodes_going"]) == (True, 1)
    host.sync(inventory=host.inventory)
    cloud.round(1, host)
    assert (node_states(api), api.owner.job(job)["state"]) == ({host.name: "draining"}, "queued")


def test_a_host_that_stays_on_is_a_failure(api, cloud, host):
    cloud.pool(joining="power", hosts=[host.name])
    for wait_s in (1, 600, 61, 901):
        cloud.round(wait_s, host)
    assert len(cloud.asked("remove")) == 2
    assert "still reports" in cloud.state()["problems"][0]["cause"]


def test_only_the_latest_decisions_are_kept(api, cloud, monkeypatch):
    cloud.pool()
    for _ in range(4):
        api.owner.submit(gpus=8)
        cloud.round()
    latest = cloud.decisions()[-2:]
    monkeypatch.setattr(decisions, "KEPT_PER_POOL", 2)
    decisions.forget_old_decisions()
    assert cloud.decisions() == latest
