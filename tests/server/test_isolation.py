"""Egress policies and registries, from the API to what a host is sent."""

import json

import pytest
import redis

from agents.protocol import NO_FIREWALL, repository_of
from projects.models import AuditRecord
from scheduler.control.tick import tick
from scheduler.inventory import broker
from scheduler.isolation.rules import hosts_of_the_pool

EGRESS = "/projects/vision/egress"


def uplink(number):
    return {"address": f"10.0.0.{number}", "interface": "eth0", "mtu": 1500}


@pytest.fixture
def host(add_host):
    hosts_of_the_pool.cache_clear()
    return add_host("new", gpus=1, filters_traffic=True, uplink=uplink(2))


def rules_for(host, **request):
    host.sequence += 1
    request |= {"node": host.name, "sequence": host.sequence, "members": list(host.members.values())}
    return host.http.post("/sync", request).json()["network"]


def outcome(api, job_id):
    job = api.owner.job(job_id)
    return job["state"], job["message"]


def test_destinations_are_stored_in_one_spelling_and_audited(api):
    assert api.viewer.read(EGRESS) == {"mode": "open", "allow": [], "floor_mode": "open", "floor_allow": []}
    given = [" PyPI.org.:443", "https://pypi.org/", "", "10.2.0.7/32", "10.2.0.0/255.255.0.0:80-80", "git_1:22-23"]
    stored = ["pypi.org:443", "10.2.0.7", "10.2.0.0/16:80", "git_1:22-23"]
    assert api.manager.change(EGRESS, "PUT", mode="allow-list", allow=given)["allow"] == stored
    assert AuditRecord.objects.get(action="egress.set").details == {"mode": "allow-list", "allow": stored}


@pytest.mark.parametrize(
    ("allow", "words"),
    [
        (["*.example.com"], "wildcard"),
        (["2001:db8::1"], "IPv6"),
        (["https://pypi.org/simple"], "more than a host and a port"),
        (["10.2.0.7/16"], "Did you mean 10.2.0.0/16"),
        (["pypi.org:0"], "from 1 to 65535"),
        (["pypi.org:"], "from 1 to 65535"),
        (["0x7f000001"], "not a name"),
        (["10.2.0"], "not a name"),
        (["10.0.0.1 -j ACCEPT\nCOMMIT"], "not a name"),
        (["a" * 300], "longer than"),
        ([f"10.0.0.{n}" for n in range(201)], "200"),
        ([], "at least one"),
    ],
)
def test_a_bad_list_is_refused_and_changes_nothing(api, allow, words):
    reply = api.manager.put(EGRESS, {"mode": "allow-list", "allow": allow})
    assert (reply.status_code, api.viewer.read(EGRESS)["mode"]) == (400, "open")
    assert words in reply.json()["detail"]


def test_a_host_gets_the_rules_of_its_own_projects_and_again_only_when_they_change(api, host, add_host, settings):
    add_host("other", uplink=uplink(3))
    broker.connection(), broker._producer()  # Both last for the process, and must not be made with this address.
    settings.REDIS_URL, settings.GPUYARD_GATEWAY_URL = "redis://:password@broker.test:6380/0", "https://gateway.test"
    api.operator.change("/projects/speech/egress", "PUT", mode="none")
    assert rules_for(host) is None
    host.start(api.owner.submit(gpus=1))
    rules = rules_for(host)
    database = int(settings.DATABASES["default"]["PORT"])
    assert rules["sealed"] == [
        {"host": "testserver", "ports": [database, database]},
        {"host": "broker.test", "ports": [6380, 6380]},
    ]
    assert (rules["api"], rules["opened"]) == (
        [{"host": "testserver", "ports": [80, 80]}],
        [{"host": "gateway.test", "ports": [443, 443]}],
    )
    assert (rules["closed"], rules["floor"]) == ([{"host": "10.0.0.2/31", "ports": None}], None)
    assert (rules["policies"], rules_for(host, network_id=rules["id"])) == ({"vision": None}, None)

    api.manager.change(EGRESS, "PUT", mode="allow-list", allow=["10.2.0.7"])
    api.operator.change("/isolation", floor_mode="none")
    rules = rules_for(host, network_id=rules["id"])
    assert (rules["policies"], rules["floor"]) == ({"vision": [{"host": "10.2.0.7", "ports": None}]}, [])


def test_a_public_address_on_the_server_s_loopback_opens_no_port_of_a_job_s_own_host(api, host, settings):
    settings.GPUYARD_PUBLIC_URL = "http://localhost:8000"
    host.start(api.owner.submit(gpus=1))
    assert {"host": "testserver", "ports": [8000, 8000]} in rules_for(host)["api"]
    assert {it["host"] for it in rules_for(host)["api"]} == {"testserver"}


@pytest.mark.parametrize("limit", [(EGRESS, "PUT", "mode"), ("/isolation", "PATCH", "floor_mode")])
def test_an_older_agent_gets_no_job_with_a_policy_and_gives_up_those_that_it_has(api, add_host, limit):
    old = add_host("old", gpus=3)
    running = api.owner.submit(gpus=1)
    old.start(running)
    placed = api.owner.submit(gpus=1)
    tick()
    path, method, key = limit
    api.operator.change(path, method, **{key: "none"})
    refusal = api.owner.post("/jobs", {"command": "true"}).json()
    assert (refusal["code"], "no node can enforce one" in refusal["detail"]) == ("never_fits", True)

    old.sync()
    assert [launch["job_id"] for launch in old.launches.values()] == [running]
    tick()
    assert old.action_for(running) == "stop"
    assert "the node old cannot enforce" in outcome(api, running)[1]
    old.finish(running, 143, ending="stopped")
    tick()
    assert [outcome(api, job_id)[0] for job_id in (running, placed)] == ["queued", "queued"]
    assert "egress policy" in outcome(api, running)[1]

    old.sync(inventory=old.inventory | {"filters_traffic": True})
    old.start(running)
    assert [outcome(api, job_id)[0] for job_id in (running, placed)] == ["running", "starting"]


def test_a_failed_firewall_stops_only_the_jobs_that_have_a_policy(api, host):
    api.manager.change(EGRESS, "PUT", mode="none")
    limited, free = api.owner.submit(), api.outsider.submit()
    host.start(limited)
    host.report(free, "running")
    tick()
    assert host.action_for(limited) == "run"
    host.sync(faults=[{"code": NO_FIREWALL, "detail": "It needs iptables."}])
    tick()
    assert [host.action_for(job_id) for job_id in (limited, free)] == ["stop", "run"]


def test_a_job_on_the_hosts_own_network_cannot_have_a_policy(api, host, add_host):
    add_host("second", gpus=1, filters_traffic=True, uplink=uplink(3))
    api.operator.change("/projects/vision", host_network=True)
    waiting = api.owner.submit(gpus=1, nodes=2)
    api.manager.change(EGRESS, "PUT", mode="none")
    assert (
        "hosts' own network" in api.owner.post("/jobs", {"command": "true", "resources": {"nodes": 2}}).json()["detail"]
    )
    tick()
    host.sync()
    tick()
    assert (host.launches, "hosts' own network" in outcome(api, waiting)[1]) == ({}, True)
    assert api.owner.submit()


@pytest.mark.parametrize(
    ("spellings", "repository"),
    [
        (
            ["python", "python:3.12", "library/python", "docker.io/python", "Index.Docker.IO:443/library/python:3"],
            "docker.io/library/python",
        ),
        (["NVCR.io./nvidia/cuda", f"nvcr.io:0443/nvidia/cuda:12@sha256:{'0' * 64}"], "nvcr.io/nvidia/cuda"),
        (["localhost:5000/a:1"], "localhost:5000/a"),
        (["Registry/a"], "registry/a"),
        (["registry/a", "registry-1.docker.io/registry/a"], "docker.io/registry/a"),
        (["nvcr.io:5000"], "docker.io/library/nvcr.io"),
    ],
)
def test_every_spelling_of_an_image_leads_to_one_repository(spellings, repository):
    assert set(map(repository_of, spellings)) == {repository}


def test_only_images_from_the_listed_registries_are_taken(api, host):
    given = ["https://NVCR.io/nvidia/", "index.docker.io/library/python", "registry.test:5000/*"]
    listed = ["nvcr.io/nvidia", "docker.io/library/python", "registry.test:5000"]
    earlier = api.owner.submit(image="ubuntu")
    assert api.operator.change("/isolation", registries=given)["registries"] == listed
    assert "not a registry" in api.operator.request("PATCH", "/isolation", {"registries": ["nvidia"]}).json()["detail"]
    allowed = [api.owner.submit(image=it) for it in ("nvcr.io/nvidia/cuda:12", "python:3", "registry.test:5000/a")]
    others = ["nvcr.io/nvidia-x/a", "nvcr.io.evil.test/nvidia/a", "evil.test/nvcr.io/nvidia/a", "registry.test/a"]
    for image in [*others, "python3", "nvidia/cuda", "sha256:" + "a" * 64, None]:
        for route in ("/jobs", "/quotes"):
            assert api.owner.post(route, {"command": "true", "image": image}).json()["code"] == "registry_refused"

    host.start(allowed[0])
    assert host.launch_of(allowed[0])["registries"] == listed
    state, message = outcome(api, earlier)
    assert (state, "ubuntu is from docker.io/library/ubuntu" in message) == ("failed", True)


@pytest.mark.parametrize(
    "wish",
    [
        {"privileged": True},
        {"cap_add": ["SYS_ADMIN"]},
        {"network": "host"},
        {"host_network": True},
        {"user": "root"},
        {"resources": {"devices": ["/dev/sda"]}},
        {"mounts": [{"root": "/", "path": "", "target": "/host"}]},
        {"volumes": {"/var/run/docker.sock": "/docker.sock"}},
        {"volumes": {"../speech/data": "/data"}},
        {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}},
        {"env": {"NVIDIA_MIG_CONFIG_DEVICES": "all"}},
        {"env": {"A=1\nNVIDIA_VISIBLE_DEVICES": "all"}},
        {"image": "--privileged"},
        {"image": "a/../../containers"},
    ],
    ids=json.dumps,
)
def test_a_job_file_cannot_ask_for_more_rights(api, host, wish):
    assert api.owner.post("/jobs", {"command": "true"} | wish).status_code == 400


def test_a_host_learns_nothing_of_another_s_jobs(api, host, add_host):
    api.manager.put("/projects/vision/secrets/KEY", {"value": "marked"})
    job_id = api.owner.submit(gpus=1, secrets=["KEY"])
    other = add_host("other", filters_traffic=True)
    host.start(job_id)
    member = f"/members/{host.member_of(job_id)}"
    assert host.http.post(f"{member}/key").json() == {"key": host.launch_of(job_id)["sealing_key"]}
    for method, route in [("POST", "key"), ("GET", "upload"), ("PUT", "outputs?path=a"), ("POST", "logs")]:
        reply = other.http.request(method, f"{member}/{route}", {"offset": 0})
        assert "has no live member" in reply.json()["detail"]
    assert (other.sync(members=list(host.members.values())), rules_for(other)) == ([], None)
    host.finish(job_id)
    assert host.http.post(f"{member}/key").status_code == 404


def test_a_host_s_redis_user_cannot_watch_others_even_if_it_was_made_with_more_rights(host, settings):
    broker.restore_users()
    address = settings.REDIS_URL.split("@")[1]
    as_host = redis.Redis.from_url(f"{host.credentials.broker_url.split('@')[0]}@{address}")
    user = as_host.connection_pool.connection_kwargs["username"]
    commands = [("DBSIZE",), ("PUBSUB", "CHANNELS"), ("MEMORY", "STATS"), ("CLIENT", "TRACKING", "ON", "BCAST")]
    broker.connection().execute_command("ACL SETUSER", user, "+dbsize", "+pubsub", "+memory", "+client")
    for command in commands:
        as_host.execute_command(*command)
    broker.restore_users()
    for command in [*commands, ("MONITOR",), ("KEYS", "*"), ("EVAL", "return redis.call('llen', 'scheduler')", 0)]:
        with pytest.raises(redis.ResponseError, match=r"permission|can't access"):
            as_host.execute_command(*command)
