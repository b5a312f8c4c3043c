"""The tests that every runtime must pass, on pods."""

from contextlib import closing

import pytest

from agents.protocol import Action, Ending, Gang, Peer, Phase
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


# These hold only for pods.


def test_no_command_begins_before_the_server_has_heard_that_it_is_ready(yard):
    job = yard.submit("true")
    job.ended()
    assert Phase.READY in [report.phase for report in job.reports if report]


def test_a_job_that_spoils_its_own_start_is_not_turned_away_at_no_charge(yard):
    job = yard.submit("echo ran", action=Action.PREPARE)
    until(lambda: job.phase is Phase.READY)
    (yard.agent.work_folder(job).parent / "control/deadline.new").mkdir()  # as its image's /bin/sh could
    job.action = Action.RUN
    assert (job.ended().ending, job.texts()) == (Ending.START_FAILED, [])
    assert "deadline.new" in job.report.detail


def test_a_rank_that_was_ready_runs_under_the_next_agent_though_its_peer_has_finished_and_gone(yard):
    gang = Gang(peers=[Peer(name="rank-0"), Peer(name="rank-1")], interface="eth0", port=29_500, id=1)
    first, second = (
        yard.submit("grep -c rank-.$ /etc/hosts", action=Action.PREPARE, gang=gang, rank=n) for n in (0, 1)
    )
    until(lambda: first.phase is second.phase is Phase.READY)
    second.action = Action.RUN
    second.ended()
    until(lambda: not yard.agent.leavings(second))
    yard.agent.kill()
    first.action = Action.RUN
    yard.agent.start()
    assert (first.ended().exit_code, first.texts()) == (0, ["2"])
