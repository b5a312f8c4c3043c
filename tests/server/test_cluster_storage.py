"""Which storages a Kubernetes cluster reaches, and what follows for placement."""

import pytest

from projects.models import Storage, Volume
from scheduler.control.tick import tick
from scheduler.inventory.models import Cluster
from scheduler.volumes.errors import StorageUnreachable
from scheduler.volumes.hosts import _hosts_for
from tests.server.test_fences import Agent

pytestmark = pytest.mark.usefixtures("clock")

DOOR = {"address": "127.0.0.1", "port": 1}
JOB = {"command": "true", "volumes": {"results": "/results"}}


@pytest.fixture
def east(api):
    agent = Agent(api)

    def mount(*paths):
        inventory = {"runtime": "kubernetes", "cpu_milli": 8_000, "memory_mib": 2**15, "storage_paths": paths}
        for node in "ab":
            agent.sync(node, inventory=inventory | {"volume_features": ["files", "read_only"]}, door=DOOR)

    def launches():
        tick()
        return [order["launch"] for node in "ab" for order in agent.sync(node, door=DOOR)["orders"]]

    agent.mount, agent.launches = mount, launches
    return agent


def volume_on(api, everywhere=True, **options):
    storage = Storage.objects.create(name="nfs", path="/mnt/nfs/", everywhere=everywhere)
    api.owner.create("/projects/vision/volumes", name="results", storage="nfs", **options)
    return storage


def refusal(api):
    reply = api.owner.post("/jobs", JOB)
    assert reply.status_code >= 400, reply.content
    return reply.json()["detail"]


def test_a_storage_of_every_host_is_a_clusters_only_once_its_agent_has_it(api, east):
    volume_on(api)
    east.mount("/mnt/other")
    assert "no node reaches all of its volumes" in refusal(api)
    east.mount("/mnt/nfs")
    api.owner.create("/jobs", **JOB)
    (launch,) = east.launches()
    assert launch["checkpoint"]["root"] == launch["mounts"][0]["root"] == "/mnt/nfs/"


def test_an_agent_cannot_give_itself_a_storage(api, east):
    storage = volume_on(api, everywhere=False)
    east.mount("/mnt/nfs")
    assert "no node reaches all of its volumes" in refusal(api)
    Cluster.objects.get(name="east").storages.add(storage)
    api.owner.create("/jobs", **JOB)
    assert len(east.launches()) == 1


def test_a_pod_is_given_no_checkpoint_folder_that_its_cluster_lacks(api, east):
    volume_on(api)
    east.mount()
    api.owner.submit()
    assert [launch["checkpoint"]["root"] for launch in east.launches()] == [None]


def test_a_host_saves_where_a_cluster_can_go_on_too(api, host, east):
    Storage.objects.create(name="old", path="/mnt/old")
    volume_on(api)
    east.mount("/mnt/nfs")
    for node in "ab":
        api.operator.change(f"/nodes/east.{node}", draining=True)
    host.start(job := api.owner.submit(retries=1))
    assert host.launch_of(job)["checkpoint"]["root"] == "/mnt/nfs/"


def test_the_hosts_of_a_cluster_reach_its_storages(api, host):
    storage = volume_on(api, everywhere=False)
    assert "no node reaches all of its volumes" in refusal(api)
    Cluster.objects.get(agents__name=host.name).storages.add(storage)
    host.start(job := api.owner.create("/jobs", **JOB)["id"])
    assert host.launch_of(job)["mounts"][0]["path"] == "volumes/vision/results"


def test_an_encrypted_volume_keeps_away_from_pods_and_says_why(api, east):
    volume_on(api, encrypted=True)
    east.mount("/mnt/nfs")
    assert "a Kubernetes pod cannot" in refusal(api)
    with pytest.raises(StorageUnreachable, match="A Kubernetes cluster cannot"):
        _hosts_for(Volume.objects.get(), unlocks=True)
    assert len(_hosts_for(Volume.objects.get(), unlocks=False)) == 1  # Its nodes share one door.
