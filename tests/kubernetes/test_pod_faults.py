import shutil
from contextlib import closing
from decimal import Decimal

import pytest

from agents.runtimes.kubernetes.output import GAP
from tests.kubernetes.api_proxy import POD_CREATION, POD_WATCH, ApiProxy
from tests.kubernetes.pod_jobs import (
    AWAIT,
    SAVES,
    lines,
    reasons,
    route_of,
    submit,
    tell,
    wait_for_end_of_command,
)
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import wait_until

NAMESPACE = "/api/v1/namespaces/gpuyard-default"
ALWAYS = 10**6


def restart_agent(stack, *, meanwhile=lambda: None):
    """With nothing left in its state folder but its credentials."""
    stack.agent.kill()
    shutil.rmtree(stack.agent.state / "logs", ignore_errors=True)
    meanwhile()
    stack.agent.start()


@pytest.fixture(scope="module")
def proxied_agent(shared_pod_stack, agents_kubeconfig):
    agent, command = shared_pod_stack.agent, shared_pod_stack.agent.command
    with closing(ApiProxy(agents_kubeconfig, shared_pod_stack.folder)) as proxy:
        agent.command = [*command, "--kubeconfig", proxy.kubeconfig]
        restart_agent(shared_pod_stack)
        yield proxy
        agent.command = command
        restart_agent(shared_pod_stack)


@pytest.fixture
def proxy(pod_stack, proxied_agent):
    proxied_agent.happened.clear()
    proxied_agent.go_on.clear()
    yield proxied_agent
    proxied_agent.mend()
    assert "Traceback" not in pod_stack.agent.output()


def bare_pod(name, node, labels=(), gpus=0):
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", "trap exit TERM; sleep 600 & wait"],
        "resources": {"limits": {"nvidia.com/gpu": gpus, "cpu": "50m", "memory": "16Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    user = {"runAsNonRoot": True, "runAsUser": 1_000, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"nodeName": node, "containers": [container], "securityContext": user, "terminationGracePeriodSeconds": 1}
    return {"metadata": {"name": name, "labels": dict(labels)}, "spec": spec}


def test_a_job_runs_once_with_a_whole_log_whatever_befalls_the_connection_and_the_agent(pod_stack, proxy):
    pod_stack.api("PUT", "projects/default/secrets/KEY", {"value": "first-half\nsecond-half"})
    for pattern in (POD_CREATION, r"POST \S+/secrets ", r"PATCH \S+/pods/", r"GET \S+/exec"):
        proxy.fail(pattern, "lose_answer")
    talk = "talk() { seq $1 $2; seq $1 $2 >&2; }; "
    steps = "talk 1 200; await a; talk 201 400; await b; talk 401 600; await c; talk 601 800"
    job_id = submit(pod_stack, f"{AWAIT}{talk}{steps}; echo first-half; await d; echo second-half", secrets=["KEY"])
    pod_stack.wait_for_line(job_id, "200")
    assert proxy.happened["lose_answer"] == 4

    proxy.fail(POD_WATCH, "expire", times=2)
    proxy.fail("", "throttle", times=6)
    proxy.cut()
    tell(pod_stack, job_id, "a")
    pod_stack.wait_for_line(job_id, "400")
    wait_until(lambda: proxy.happened["expire"] == 2 and proxy.happened["throttle"] == 6, "each fault to be met")

    proxy.fail("", "refuse", times=ALWAYS)
    proxy.cut()
    tell(pod_stack, job_id, "b")
    wait_until(lambda: proxy.happened["refuse"] > 10, "the agent to try in vain")
    proxy.mend()
    pod_stack.wait_for_line(job_id, "600")

    tell(pod_stack, job_id, "c")
    pod_stack.wait_for_line(job_id, "800")
    restart_agent(pod_stack, meanwhile=lambda: tell(pod_stack, job_id, "d"))
    pod_stack.wait_for_job(job_id, "succeeded")

    numbers = [str(number) for number in range(1, 801)]
    assert lines(pod_stack, job_id, "stdout") == [*numbers, "***"]
    assert lines(pod_stack, job_id, "stderr") == numbers
    assert (lines(pod_stack, job_id, "system"), reasons(pod_stack, job_id)) == ([], ["completed"])


def test_a_replica_stays_healthy_while_the_api_server_is_away(pod_stack, proxy):
    job_id = submit(pod_stack, "httpd -f -p 127.0.0.1:$GPUYARD_PORT", scenario="inference", max_cost=5)

    def readiness():
        return [endpoint["ready"] for endpoint in pod_stack.all(f"jobs/{job_id}/endpoints")]

    wait_until(lambda: readiness() == [True], "the replica")
    proxy.fail(r"GET \S+/portforward", "refuse", times=ALWAYS)
    wait_until(lambda: proxy.happened["refuse"] > 4, "more checks to fail than it takes to be unhealthy")
    assert readiness() == [True]


def test_a_pod_that_is_evicted_or_deleted_runs_again_once_even_if_no_watch_saw_it(pod_stack, kubernetes, proxy):
    evicted, deleted, unseen = jobs = [submit(pod_stack, f'[ "$GPUYARD_ATTEMPT" = 2 ] && exit; {SAVES}') for _ in "abc"]
    for job_id in jobs:
        pod_stack.wait_for_line(job_id, "ready")
    (victim,) = pod_stack.pods_of(evicted)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim["metadata"]["name"]}}
    kubernetes.api("POST", f"{route_of(victim)}/eviction", eviction)
    kubernetes.api("DELETE", route_of(pod_stack.pods_of(deleted)[0]))
    for job_id, words in ((evicted, "was evicted"), (deleted, "was deleted")):
        first = pod_stack.wait_for_job(job_id, "succeeded")["attempts"][0]
        assert words in first["message"]
        assert "saved" in pod_stack.job_log(job_id)  # It exited with 0, and had still not finished.

    proxy.fail(r"GET /api/v1/pods", "refuse", times=ALWAYS)
    proxy.cut()
    kubernetes.api("DELETE", route_of(pod_stack.pods_of(unseen)[0]))
    wait_until(lambda: not pod_stack.pods_of(unseen), "the pod to go")
    proxy.fail(POD_WATCH, "expire")
    proxy.mend("expire")
    pod_stack.wait_for_job(unseen, "succeeded")
    assert proxy.happened["expire"] == 1
    assert [reasons(pod_stack, job_id) for job_id in jobs] == [["node_lost", "completed"]] * 3


def test_a_gang_that_a_kubelet_turns_away_is_undone_and_runs_later_at_no_charge(pod_stack, kubernetes, proxy):
    proxy.fail(POD_CREATION, "hold", times=2)
    job_id = submit(pod_stack, "echo began", nodes=2, gpus=1)
    wait_until(lambda: proxy.happened["hold"] == 2, "the agent to ask for its pods")
    rival = kubernetes.api("POST", "/api/v1/namespaces/default/pods", bare_pod("rival", "node-2", gpus=4))
    try:
        wait_until(lambda: kubernetes.api("GET", route_of(rival))["status"].get("startTime"), "the rival's admission")
        proxy.mend()
        wait_until(lambda: pod_stack.api("GET", f"jobs/{job_id}")["state"] == "queued", "the gang to be undone")
        job = pod_stack.api("GET", f"jobs/{job_id}")
        assert (reasons(pod_stack, job_id), Decimal(job["cost"]), pod_stack.job_log(job_id)) == (["turned_away"], 0, [])
        assert "OutOfnvidia.com/gpu" in job["attempts"][0]["message"]
        wait_until(lambda: not pod_stack.pods_of(job_id), "both pods to go")
    finally:
        kubernetes.api("DELETE", route_of(rival))
    pod_stack.wait_for_job(job_id, "succeeded")
    assert (reasons(pod_stack, job_id), pod_stack.job_log(job_id)) == (["turned_away", "completed"], ["began"] * 2)


def test_a_quota_s_refusal_costs_nothing_and_only_the_agent_s_own_strays_are_removed(pod_stack, kubernetes, proxy):
    pod_stack.wait_for_job(submit(pod_stack, "true"), "succeeded")  # Its namespace exists.
    labels = {"gpuyard.io/owner": "gpuyard", "gpuyard.io/member": "999999"}
    stray, anothers, copied = (
        kubernetes.api("POST", f"{namespace}/pods", bare_pod(name, "node-1", labels | change))
        for namespace, name, change in (
            (NAMESPACE, "stray", {}),
            (NAMESPACE, "anothers", {"gpuyard.io/owner": "gpuyard-other"}),
            ("/api/v1/namespaces/default", "copied", {}),
        )
    )
    quota = {"metadata": {"name": "operators"}, "spec": {"hard": {"requests.nvidia.com/gpu": "0"}}}
    kubernetes.api("POST", f"{NAMESPACE}/resourcequotas", quota)
    try:
        wait_until(lambda: kubernetes.api("GET", f"{NAMESPACE}/resourcequotas/operators")["status"], "the quota")
        job_id = submit(pod_stack, "true", gpus=1)
        wait_until(lambda: "turned_away" in reasons(pod_stack, job_id), "the refusal")
        assert "exceeded quota: operators" in pod_stack.api("GET", f"jobs/{job_id}")["attempts"][0]["message"]
        wait_until(lambda: kubernetes.request("GET", route_of(stray)).status_code == 404, "the stray to go")
        for spared in (anothers, copied):
            assert "deletionTimestamp" not in kubernetes.api("GET", route_of(spared))["metadata"]
    finally:
        for route in (f"{NAMESPACE}/resourcequotas/operators", *map(route_of, (stray, anothers, copied))):
            kubernetes.request("DELETE", route)
    pod_stack.wait_for_job(job_id, "succeeded")


def test_a_log_is_followed_through_its_rotation_and_a_gap_is_never_silent(pod_stack, kubernetes, proxy):
    # It passes 10 MiB only with its last lines, as a kubelet's reader can miss what is written during a rotation.
    flood = "flood() { for n in $(seq 1307); do printf '%s %08000d\\n' $1 $n; done; }; "
    steps = "flood a; await b; echo between; await c; flood c; await d; echo last"
    job_id = submit(pod_stack, f"{AWAIT}{flood}{steps}")
    pod_stack.wait_for_job(job_id, "running")
    (pod,) = pod_stack.pods_of(job_id)
    logs = kubernetes.nodes[pod["spec"]["nodeName"]].folder / "pod-logs"

    def await_rotation(count):
        def is_done():
            files = list(logs.glob(f"*_{pod['metadata']['uid']}/job/*"))
            return len({file.name.removesuffix(".gz").removesuffix(".tmp") for file in files}) > count

        wait_until(is_done, "the kubelet to rotate the log")

    def unseen():
        tell(pod_stack, job_id, "c")
        await_rotation(2)
        tell(pod_stack, job_id, "d")
        wait_for_end_of_command(pod_stack, job_id)

    await_rotation(1)
    tell(pod_stack, job_id, "b")
    wait_until(lambda: pod_stack.api("GET", f"jobs/{job_id}/logs?after=1307")["results"], "the line after it")
    restart_agent(pod_stack, meanwhile=unseen)
    pod_stack.wait_for_job(job_id, "succeeded")

    log = [line["text"] for line in pod_stack.all(f"jobs/{job_id}/logs")]
    assert log[:1_309] == [*(f"a {number:08000}" for number in range(1, 1_308)), "between", GAP]
    assert log[-1] == "last"
