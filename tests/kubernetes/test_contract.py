"""The tests that every runtime must pass, on pods."""

from contextlib import closing

import pytest

from tests.agents.rig import SmallServer, until
from tests.agents.test_contract import *  # noqa: F403
from tests.agents.test_restarts import *  # noqa: F403
from tests.kubernetes.pod_agent import PodAgent, make_home
from tests.support.kubernetes.images import BUSYBOX

NAMESPACE = "gpuyard-contract"


@pytest.fixture(scope="module")
def yard(kubernetes, agents_kubeconfig, tmp_path_factory):
    make_home(kubernetes, NAMESPACE)
    with closing(SmallServer()) as server:
        # A kubelet turns away what does not fit, and a test has up to four jobs on what may be two cores.
        server.image, server.node, server.cpu_milli = BUSYBOX, "contract.node-1", 500
        options = {"credentials": server.credentials("contract"), "environment": {"AGENTS_OWN_SECRET": "not for jobs"}}
        state = tmp_path_factory.mktemp("agent")
        with PodAgent(kubernetes, state, agents_kubeconfig, namespace=NAMESPACE, **options) as server.agent:
            until(lambda: server.node in server.inventories)
            yield server
        kubernetes.api("DELETE", f"/api/v1/namespaces/{NAMESPACE}-vision/pods?gracePeriodSeconds=0")
        assert "Exception in thread" not in server.agent.output()


@pytest.fixture
def storage(kubernetes):
    return kubernetes.shared
