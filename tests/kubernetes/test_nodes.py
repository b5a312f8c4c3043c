"""A cluster's nodes, other people's pods and the agent's own troubles, as the portal shows them."""

import shlex
from contextlib import contextmanager

import yaml

from tests.kubernetes.pod_agent import PodAgent, make_home
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import wait_until

NODE = "kube.node-1"


@contextmanager
def made(kubernetes, collection, body):
    path = f"{collection}/{kubernetes.api('POST', collection, body)['metadata']['name']}"
    try:
        yield path
    finally:
        kubernetes.request("DELETE", path)
        wait_until(lambda: kubernetes.request("GET", path).status_code == 404, f"{path} to go")


def a_pod(kubernetes, namespace, name, script, labels=None, **container):
    container |= {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]}
    spec = {"nodeName": "node-1", "terminationGracePeriodSeconds": 1, "containers": [container]}
    body = {"metadata": {"name": name, "labels": labels}, "spec": spec}
    return made(kubernetes, f"/api/v1/namespaces/{namespace}/pods", body)


def a_node(kubernetes, name, labels=None, **capacity):
    """It has no kubelet, and no GPU that a job could ask for."""
    capacity = {"cpu": "100m", "memory": "1Gi", "pods": "10"} | capacity
    status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    return made(kubernetes, "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})


def nodes(stack):
    return {node["name"]: node for node in stack.all("nodes")}


def problems(stack, cluster="kube"):
    return {it["code"]: it for it in stack.api("GET", f"clusters/{cluster}")["problems"]}


def test_nodes_come_and_go_and_an_odd_one_affects_only_itself(pod_stack, kubernetes):
    def reason(name):
        return nodes(pod_stack).get(f"kube.{name}", {}).get("reason")

    labels = {"topology.kubernetes.io/zone": "b", "nvidia.com/cuda.runtime-version.full": "new"}
    with a_node(kubernetes, "huge", memory="7Ei"), a_node(kubernetes, "plain", labels) as plain:
        wait_until(lambda: "memory" in (reason("huge") or "") and reason("plain") == "", "both nodes")
        shown = nodes(pod_stack)
        assert [shown[name]["state"] for name in ("kube.huge", "kube.plain", NODE)] == ["unhealthy", "ready", "ready"]
        assert (shown["kube.plain"]["fabric"], shown["kube.plain"]["cpus"]) == ("b", 0.1)
        assert [gpu["model"] for gpu in shown[NODE]["gpus"]] == ["NVIDIA H100 80GB HBM3"] * 4
        wait_until(lambda: problems(pod_stack).get("odd_node", {}).get("node") == "kube.plain", "the warning")
        kubernetes.api("PATCH", plain, {"spec": {"unschedulable": True}})
        wait_until(lambda: "cordoned in Kubernetes" in reason("plain"), "the cordon")
    wait_until(lambda: (reason("huge"), reason("plain")) == (None, None), "both to leave")
    wait_until(lambda: "odd_node" not in problems(pod_stack), "the warning to clear")


def test_a_job_waits_for_the_gpus_of_anothers_pod(pod_stack, kubernetes):
    pod_stack.drain_all_but(NODE)
    with a_pod(kubernetes, "default", "theirs", "sleep 1d", resources={"limits": {"nvidia.com/gpu": "3"}}):
        wait_until(lambda: sum(gpu["taken"] for gpu in nodes(pod_stack)[NODE]["gpus"]) == 3, "their GPUs to count")
        job = pod_stack.run("echo room", {"gpus": 2})
        wait_until(lambda: "other pods" in pod_stack.api("GET", f"jobs/{job}")["message"], "its reason")
    assert len(pod_stack.wait_for_job(job, "succeeded")["attempts"]) == 1


def test_an_exporters_readings_reach_the_job_whose_pod_they_name_and_an_xid_moves_it(pod_stack, kubernetes):
    def exporter(name, xid):
        text = ""
        for card in range(4):
            labels = f'gpu="{card}",UUID="GPU-{card}"'
            labels += f',namespace="{pod["namespace"]}",pod="{pod["name"]}"' * (card == 2)
            text += f"DCGM_FI_DEV_GPU_UTIL{{{labels}}} {card * 30}\n"
            text += f"DCGM_FI_DEV_XID_ERRORS{{{labels}}} {xid * (card == 2)}\n"
        script = f"cd /tmp; echo {shlex.quote(text)} >metrics; exec httpd -f -p 9400"
        return a_pod(kubernetes, "kube-system", name, script, {"app": "nvidia-dcgm-exporter"})

    def load():
        return [gpu["telemetry"]["utilisation"] for gpu in nodes(pod_stack)[NODE]["gpus"] if gpu["claimed"]]

    pod_stack.drain_all_but(NODE)
    pod_stack.wait_for_line(job := pod_stack.run("echo begun; sleep 1d"), "begun")
    pod = pod_stack.pods_of(job)[0]["metadata"]
    wait_until(lambda: "node-1" in problems(pod_stack).get("no_exporter", {}).get("cause", ""), "the warning")
    assert load() == [None]
    with exporter("well", xid=0):
        wait_until(lambda: load() == [0.6], "the reading of its card")
    with exporter("failing", xid=79):
        wait_until(lambda: pod_stack.api("GET", f"jobs/{job}")["state"] == "queued", "the job to leave the card")
        assert "XID 79" in nodes(pod_stack)[NODE]["reason"]
    pod_stack.cancel(job)
    with exporter("restarted", xid=0):
        wait_until(lambda: nodes(pod_stack)[NODE]["state"] == "ready", "the node to return")


def test_a_second_process_waits_and_takes_over_with_nothing_but_the_secret(
    pod_stack, kubernetes, agents_kubeconfig, tmp_path
):
    pod_stack.wait_for_line(job := pod_stack.run("echo begun; sleep 1d"), "begun")
    with PodAgent(kubernetes, tmp_path / "spare", agents_kubeconfig) as spare:
        wait_until(lambda: "waits to take over" in spare.output(), "the spare to wait")
        pod_stack.agent.process.terminate()
        assert pod_stack.agent.process.wait() == 0
        assert len(pod_stack.cancel(job)["attempts"]) == 1
        spare.process.terminate()
        spare.process.wait()


def test_a_copy_of_our_pod_in_a_strangers_namespace_does_not_hold_up_the_next_agent(pod_stack, kubernetes):
    labels = {"gpuyard.io/owner": "gpuyard", "gpuyard.io/member": "999999"}
    kubernetes.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "gpuyard-trials"}})
    account = "/api/v1/namespaces/gpuyard-trials/serviceaccounts/default"
    wait_until(lambda: kubernetes.request("GET", account).status_code == 200, "the namespace to take pods")
    with a_pod(kubernetes, "gpuyard-trials", "copy", "sleep 1d", labels) as copy:
        pod_stack.agent.kill()
        pod_stack.agent.start()
        pod_stack.drain_all_but(NODE)
        pod_stack.wait_for_job(pod_stack.run("true"), "succeeded")
        assert "deletionTimestamp" not in kubernetes.api("GET", copy)["metadata"]


def test_each_problem_shows_with_no_node_and_clears_when_it_is_put_right(
    pod_stack, kubernetes, agents_kubeconfig, tmp_path
):
    def shows(code):
        wait_until(lambda: list(problems(pod_stack, "troubled")) == [code], code)
        return problems(pod_stack, "troubled")[code]

    make_home(kubernetes, "gpuyard-sick")
    pod_stack.api("POST", "clusters", {"name": "troubled"})
    joining = "--server", pod_stack.url, "--token", pod_stack.enrolment_token("troubled"), "--node-selector", "none"
    (kubeconfig := tmp_path / "kubeconfig").write_text("{")
    with PodAgent(kubernetes, tmp_path / "state", kubeconfig, *joining, namespace="gpuyard-sick") as agent:
        assert "not YAML" in shows("kubeconfig")["cause"]

        untrusting = yaml.safe_load(agents_kubeconfig.read_text())
        untrusting["clusters"][0]["cluster"] = {"server": untrusting["clusters"][0]["cluster"]["server"]}
        kubeconfig.write_text(yaml.safe_dump(untrusting))
        assert "certificate-authority" in shows("api_untrusted")["fix"]

        kubeconfig.write_text(kubernetes.kubeconfig_of("default", "default").read_text())
        assert "list or watch nodes" in shows("missing_rights")["cause"]

        kubeconfig.write_text(agents_kubeconfig.read_text())
        assert shows("no_nodes")["warning"]

        agent.kill()
        [home] = agent.state.glob("cluster-*")
        identity = home.read_text()
        home.write_text("that of another cluster")
        agent.start()
        assert "not the cluster that this agent has joined" in shows("kubeconfig")["cause"]
        agent.kill()
        home.write_text(identity)
        agent.start()
        shows("no_nodes")

        pod_stack.query("UPDATE scheduler_agent SET revoked_at = now() WHERE name = 'troubled' RETURNING id")
        wait_until(lambda: agent.process.poll() is not None, "the revoked agent to stop")
        assert (agent.process.returncode, "has revoked this agent" in agent.output()) == (1, True)
