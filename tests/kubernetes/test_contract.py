"""The tests that every runtime must pass, on pods."""

from contextlib import closing

import pytest

from tests.agents import test_contract as contract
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


# Pods meet these two in part, as docs/kubernetes.md says.


def test_a_progress_bar_is_one_line_that_shows_before_its_newline(yard):
    """Only on standard error."""
    contract.test_a_progress_bar_is_one_line_that_shows_before_its_newline(yard, stream=2)


def test_100000_lines_arrive_once_and_in_order_though_replies_are_lost(yard):
    """The job stays until they have, as a busy containerd drops what it has not read soon after a container's end."""
    yard.lose_log_replies = 3
    job = yard.submit("seq 100000; until [ -e go ]; do sleep 0.05; done")
    until(lambda: len(job.lines) >= 100_000)
    yard.agent.touch(job, "go")
    job.ended()
    assert job.texts() == [str(number) for number in range(1, 100_001)]
