import re

from agents.protocol import RELEASE
from scheduler.control.tick import tick


def operate(api, action, node="gpu-1", **body):
    return api.operator.change(f"/nodes/{node}/{action}", "POST", **body)


def test_a_cordoned_node_keeps_its_jobs_and_takes_no_more(api, host):
    running = api.owner.submit(gpus=1)
    host.start(running)
    node = operate(api, "cordon", reason="A fan rattles.")
    assert (node["state"], node["reason"], node["idle"]) == ("cordoned", "A fan rattles.", False)
    waiting = api.owner.submit(gpus=1)
    tick()
    assert (host.action_for(running), api.owner.job(waiting)["state"]) == ("run", "queued")
    node = operate(api, "return")
    tick()
    assert (node["state"], node["reason"], api.owner.job(waiting)["state"]) == ("ready", "", "starting")


def test_at_a_drain_s_deadline_the_whole_gang_moves_and_spends_no_retry(api, clock, host, add_host):
    other = add_host("gpu-2", gpus=8)
    job_id = api.owner.submit(gpus=8, nodes=2)
    for each in (host, other):
        each.start(job_id)
    spare = add_host("gpu-3", gpus=8)
    assert operate(api, "drain", within_s="1m")["drain_by"] == "2030-01-01T00:01:00Z"
    clock.run_for(50, host, other, spare)
    assert host.action_for(job_id) == "run"
    clock.run_for(10, host, other, spare)
    for each in (host, other):
        assert each.action_for(job_id) == "stop"
        each.finish(job_id, 143, "stopped")
    tick()
    first, second = api.owner.job(job_id)["attempts"]
    assert (first["reason"], {member["node"] for member in second["members"]}) == ("drained", {"gpu-2", "gpu-3"})
    assert api.owner.read("/nodes/gpu-1")["idle"]


def test_a_drain_without_a_deadline_stops_nothing(api, clock, host):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    operate(api, "drain", within_s=20)
    assert operate(api, "drain")["state"] == "draining"
    clock.run_for(30, host)
    assert host.action_for(job_id) == "run"


def test_a_cordoned_gpu_is_passed_over(api, host):
    operate(api, "gpus/GPU-gpu-1-0/cordon")
    job_id = api.owner.submit(gpus=7)
    host.start(job_id)
    assert "GPU-gpu-1-0" not in host.launch_of(job_id)["gpus"]
    assert "Name it by its UUID" in api.operator.post("/nodes/gpu-1/gpus/0/cordon").json()["detail"]
    for body in ({"within_s": "soon"}, {"within_s": -1}, {"reason": "x" * 201}, {"reason": "\0"}):
        assert api.operator.post("/nodes/gpu-1/drain", body).status_code == 400


def test_a_job_that_dies_of_its_gpu_is_not_blamed(api, host):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    fault = {"code": "xid", "detail": "XID 79.", "gpus": host.launch_of(job_id)["gpus"], "lasting": True, "fatal": True}
    death = {"id": host.member_of(job_id), "phase": "exited", "ending": "exit", "exit_code": 1}
    host.sync(members=[death], faults=[fault])
    assert [api.owner.job(job_id)[key] for key in ("state", "reason")] == ["queued", "gpu_failed"]


def test_a_host_cannot_fault_another_s_gpu(api, host, add_host):
    job_id = api.owner.submit(gpus=8)
    host.start(job_id)
    add_host("other").sync(
        faults=[{"code": "xid", "detail": "", "gpus": ["GPU-gpu-1-0"], "lasting": True, "fatal": True}]
    )
    assert (host.action_for(job_id), api.owner.read("/nodes/gpu-1")["gpus"][0]["out_of_service"]) == ("run", "")


def test_a_silent_node_s_readings_become_unknown(api, clock, host):
    host.sync(telemetry={"cpu_load": 0, "gpus": [{"uuid": "GPU-gpu-1-0", "utilisation": 0}]})
    for expected in (0, None):
        node = api.owner.read("/nodes/gpu-1")
        assert (node["telemetry"]["cpu_load"], node["gpus"][0]["telemetry"]["utilisation"]) == (expected, expected)
        clock.advance(31)


def test_versions_that_differ_from_most_of_the_cluster_are_flagged(api, add_host):
    for name, driver, toolkit in [("a", "550.9", "1.9.0"), ("b", "550.9", "1.17.8"), ("c", "570.1", "")]:
        add_host(name, gpus=1, driver_version=driver, toolkit_version=toolkit)
    add_host("cpu")
    add_host("pretend", gpus=1, runtime="simulated", driver_version="1")
    found = api.operator.read("/versions")["results"]
    assert [(each["component"], each["version"], each["nodes"], each["skewed"]) for each in found] == [
        ("driver", "550.9", ["a", "b"], False),
        ("driver", "570.1", ["c"], True),
        ("cuda", "12.4", ["a", "b", "c"], False),
        ("toolkit", "1.17.8", ["b"], False),
        ("toolkit", "1.9.0", ["a"], True),
    ]


def test_operators_see_which_agents_are_behind_the_server(api, cast, add_host, client):
    for name, version in [("old", "0.1.0"), ("same", RELEASE), ("later", "99.0"), ("odd", "unknown")]:
        add_host(name, agent_version=version)
    found = api.operator.read("/versions")
    assert (found["server"], [each["nodes"] for each in found["results"] if each["behind"]]) == (RELEASE, [["old"]])
    client.force_login(cast.operator)
    assert re.findall("Older agent: ([^<]*)", client.get("/nodes/").text) == ["0.1.0"]


def test_a_rolling_drain_goes_on_only_as_nodes_come_back_well(api, clock, add_host):
    hosts = {name: add_host(name, gpus=1) for name in "abcd"}
    roll = api.operator.create("/rolling-drains", nodes=list("dcba"), at_once=2, reason="Driver 570.")
    assert api.operator.post("/rolling-drains", {"nodes": ["d"]}).json()["code"] == "in_use"

    def draining():
        tick()
        return "".join(node["name"] for node in api.owner.read("/nodes")["results"] if node["draining"])

    assert draining() == "ab"
    hosts["b"].sync(inventory=hosts["b"].inventory | {"gpus": []})  # Its new driver does not load.
    operate(api, "return", "b")
    assert draining() == "a"
    hosts["b"].sync(inventory=hosts["b"].inventory)
    assert draining() == "ac"
    clock.advance(40)
    for name, expected in [("a", "cd"), ("c", "d"), ("d", "")]:
        operate(api, "return", name)
        tick()
        assert name in api.operator.read(f"/rolling-drains/{roll['id']}")["out"], "It is still restarting."
        hosts[name].sync()
        assert draining() == expected
    roll = api.operator.read(f"/rolling-drains/{roll['id']}")
    assert (roll["done"], bool(roll["ended_at"])) == (list("bacd"), True)

    again = api.operator.create("/rolling-drains", nodes=list("ab"))
    assert api.operator.request("DELETE", f"/rolling-drains/{again['id']}").status_code == 204
    operate(api, "return", "a")
    assert draining() == ""
