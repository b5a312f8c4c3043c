"""What the agent of a Kubernetes cluster is told: projects' ceilings and network rules, and its gangs."""

import json

import pytest

from agents.protocol import URL_PREFIX
from projects.actor import SYSTEM
from projects.models import Project, Team
from projects.services.projects import change_project
from scheduler.control.tick import tick
from scheduler.isolation.fences import has_hosted
from tests.support.callers import Caller

pytestmark = pytest.mark.usefixtures("clock")

H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"


class Agent:
    def __init__(self, api):
        has_hosted.cache_clear()
        self._api, self._sequence, self._members = api, 0, {}
        asked = {"token": api.operator.create("/enrolment-tokens")["token"], "name": "east", "kubernetes": True}
        self._http = Caller(Caller("", URL_PREFIX).post("/enrol", asked).json()["token"], URL_PREFIX)
        self._post("/cluster", holder="one", leads=True, nodes=["east.a", "east.b"])

    def offer(self, node, *slots):
        """Each is a kind, a model, a MIG profile and a count."""
        gpus = [
            {"uuid": f"east.{node}:{kind}:{number}", "index": number, "model": model, "mig_profile": profile}
            for kind, model, profile, count in slots
            for number in range(count)
        ]
        inventory = {"runtime": "kubernetes", "cpu_milli": 64_000, "memory_mib": 2**19, "gpus": gpus}
        self.sync(node, inventory=inventory)

    def sync(self, node, **more):
        self._sequence += 1
        return self._post("/sync", node=f"east.{node}", sequence=self._sequence, status={"holder": "one"}, **more)

    def fences(self, *projects):
        return self._post("/fences", projects=list(projects))

    def ceiling(self):
        return self.fences("vision")["ceilings"]["vision"]

    def _post(self, route, **message):
        reply = self._http.post(route, message)
        assert reply.status_code == 200, reply.content
        return reply.json()


@pytest.fixture
def east(api):
    agent = Agent(api)
    agent.offer("a", ("gpu", H100, "", 8))
    agent.offer("b", ("gpu", A100, "", 4), ("mig-1g.10gb", A100, "1g.10gb", 7))
    return agent


@pytest.fixture
def hosting(api, east):
    api.owner.submit()
    tick()
    return east


@pytest.mark.parametrize(
    ("quotas", "devices"),
    [
        ([], {}),
        ([{"guarantee": 2}], {}),
        ([{"ceiling": 2}, {"ceiling": "0.5"}], {"gpu": 3}),
        ([{"ceiling": 3, "mig_profile": "1g.10gb"}], {"mig-1g.10gb": 3}),
        ([{"ceiling": 2, "gpu_model": "H100"}], {}),
        ([{"ceiling": 2, "gpu_model": "H100"}, {"ceiling": 1, "gpu_model": "A100"}], {"gpu": 3}),
        ([{"ceiling": 2, "gpu_model": "H100"}, {"ceiling": 6}], {"gpu": 6}),
        ([{"ceiling": 2, "starts_at": "2030-02-01"}], {"gpu": 0}),
    ],
)
def test_each_kind_of_device_is_capped_at_the_most_that_the_scheduler_could_give(api, hosting, quotas, devices):
    for quota in quotas:
        api.operator.create("/quotas", project="vision", **quota)
    assert hosting.ceiling() == {"devices": devices, "cpu_milli": None, "memory_mib": None}


def test_the_lower_of_a_project_s_ceiling_and_its_team_s_counts(api, cast, hosting):
    change_project(actor=SYSTEM, project=cast.vision, team=Team.objects.create(slug="research"))
    for resource, of_project, of_team in (("gpus", 6, 4), ("cpus", 10, 20), ("memory", 64, 32)):
        api.operator.create("/quotas", project="vision", resource=resource, ceiling=of_project)
        api.operator.create("/quotas", team="research", resource=resource, ceiling=of_team)
    assert hosting.ceiling() == {"devices": {"gpu": 4}, "cpu_milli": 10_000, "memory_mib": 32_768}


def test_where_slices_are_offered_as_gpus_their_ceiling_adds_to_that_of_whole_ones(api, hosting):
    hosting.offer("b", ("gpu", A100, "1g.10gb", 7))
    api.operator.create("/quotas", project="vision", ceiling=2)
    assert hosting.ceiling()["devices"] == {}
    api.operator.create("/quotas", project="vision", mig_profile="1g.10gb", ceiling=3)
    assert hosting.ceiling()["devices"] == {"gpu": 5}


def test_an_agent_learns_only_of_projects_that_it_has_hosted_and_still_does_after_their_jobs(api, east):
    assert east.fences("vision", "speech", "unknown")["ceilings"] == {}
    job_id = api.owner.submit()
    tick()
    assert list(east.fences("vision", "speech")["ceilings"]) == ["vision"]
    api.owner.post(f"/jobs/{job_id}/cancel")
    east.sync("a"), east.sync("b")
    assert api.owner.job(job_id)["state"] == "cancelled"
    has_hosted.cache_clear()
    api.operator.change("/projects/vision/egress", "PUT", mode="allow-list", allow=["mirror.test:443"])
    rules = east.fences("vision", "speech")["network"]
    assert rules["policies"] == {"vision": [{"host": "mirror.test", "ports": [443, 443]}]}


def gang(api, east, **job):
    api.owner.submit(nodes=2, **job)
    tick()
    launches = [east.sync(node)["orders"][-1]["launch"] for node in "ab"]
    return sorted(launches, key=lambda launch: launch["rank"])


def test_pods_find_each_other_by_name_as_their_addresses_come_late(api, east):
    first, second = gang(api, east, framework="pytorch")
    assert first["gang"] == second["gang"]
    assert second["env"].items() >= {"MASTER_ADDR": "rank-0", "GLOO_SOCKET_IFNAME": "eth0"}.items()
    assert "GPUYARD_ADDRESS" not in second["env"]
    other = gang(api, east, framework="tensorflow")[0]
    assert json.loads(other["env"]["TF_CONFIG"])["cluster"]["worker"] == ["rank-0:29500", "rank-1:29500"]
    assert other["gang"]["id"] != first["gang"]["id"]


def test_a_project_with_host_networking_runs_its_pods_on_the_pod_network(api, east):
    Project.objects.filter(slug="vision").update(host_network=True)
    told = gang(api, east)[0]["gang"]
    assert (told["interface"], told["port"], told["wants_rdma"]) == ("eth0", 29_500, True)
