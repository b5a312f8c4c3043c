"""A quota makes room for what the scheduler has placed, and for nothing else. Only the server is a stand-in."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from agents.protocol import Ceiling, FencesReply, Launch, NetworkRules
from agents.runtimes.kubernetes.api import Api, ApiError
from agents.runtimes.kubernetes.cache import Cache
from agents.runtimes.kubernetes.cluster import Cluster
from agents.runtimes.kubernetes.fences import Fences
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.problems import Problems
from tests.kubernetes.test_rights import NAMESPACES, pod
from tests.support.stack import wait_until

GPU = "nvidia.com/gpu"


class Project:
    """Its pods are bound to no node, so they only count."""

    def __init__(self, slug, kubeconfig, state):
        self.ceiling, self.path = 2, f"{NAMESPACES}/gpuyard-room-{slug}"
        self._launch, self._api = Launch.model_construct(project=slug), Api(str(kubeconfig))
        caches = Cache(self._api, "/api/v1/pods"), Cache(self._api, "/api/v1/nodes")
        server, options = SimpleNamespace(fences=self._terms), ClusterOptions(namespace="gpuyard-room")
        self._fences = Fences(Cluster(self._api, *caches, Problems(), options, server, state, "room"))

    def _terms(self, request):
        rules = NetworkRules(policies=dict.fromkeys(request.projects))
        return FencesReply(
            ceilings=dict.fromkeys(request.projects, Ceiling(devices={"gpu": self.ceiling})), network=rules
        )

    def takes(self, name, gpus):
        """Whether the agent's pod gets past the quota."""
        try:
            with self._fences.room_for(self._launch, manifest := asking(name, gpus)):
                return bool(self._api.create(f"{self.path}/pods", manifest))
        except ApiError as error:
            if not (error.passing or error.status == 403):
                raise
            return False

    def hard(self):
        self._fences.ensure(self._launch)
        return self._api.get(f"{self.path}/resourcequotas/gpuyard")["spec"]["hard"][f"requests.{GPU}"]


def asking(name, gpus):
    manifest = pod() | {"metadata": {"name": name}}
    manifest["spec"]["containers"][0]["resources"] = {kind: {GPU: str(gpus)} for kind in ("requests", "limits")}
    return manifest


@pytest.fixture
def project(request, kubernetes, agents_kubeconfig, tmp_path):
    project = Project(request.param, agents_kubeconfig, tmp_path)

    def is_capped():
        with suppress(ApiError):
            project.hard()
        return "exceeded" in kubernetes.request("POST", f"{project.path}/pods?dryRun=All", asking("large", 3)).text

    wait_until(is_capped, "the API server to know the quota")
    wait_until(lambda: project.takes("first", 1), "the first pod")
    yield project
    kubernetes.api("DELETE", project.path)


@pytest.mark.parametrize("project", ["lowered"], indirect=True)
def test_a_job_that_was_placed_before_its_ceiling_fell_still_gets_its_pod(kubernetes, project):
    project.ceiling = 1
    wait_until(lambda: project.takes("second", 1), "the second pod")
    assert project.hard() == "2"
    assert "exceeded quota" in kubernetes.request("POST", f"{project.path}/pods", asking("theirs", 1)).text


@pytest.mark.parametrize("project", ["shared"], indirect=True)
def test_a_stranger_s_pod_counts_however_often_the_agent_tries(kubernetes, project):
    kubernetes.api("POST", f"{project.path}/pods", asking("theirs", 1))
    assert [project.takes(f"attempt-{number}", 1) for number in range(3)] == [False] * 3
    assert project.hard() == "2"
    kubernetes.api("DELETE", f"{project.path}/pods/theirs")
    wait_until(lambda: project.takes("last", 1), "the room that it left")
