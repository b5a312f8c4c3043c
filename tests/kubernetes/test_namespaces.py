"""What surrounds a project's pods: its namespace, quota, network policies and Secrets."""

import base64

import pytest

from tests.kubernetes.test_rights import LEVEL, NAMESPACES, pod
from tests.support.stack import wait_until

PLACE = f"{NAMESPACES}/gpuyard-walled"
QUOTA = f"{PLACE}/resourcequotas/gpuyard"
POLICIES = "/apis/networking.k8s.io/v1/namespaces/gpuyard-walled/networkpolicies"
BINDING = "/apis/rbac.authorization.k8s.io/v1/namespaces/gpuyard-walled/rolebindings/gpuyard-agent"
GPU = "nvidia.com/gpu"


def submit(stack, command="true", project="walled", secrets=(), **resources):
    job = {"project": project, "image": pod()["spec"]["containers"][0]["image"], "command": command}
    resources = {"cpus": 0.5, "memory": "128MB"} | resources
    return stack.api("POST", "jobs", job | {"resources": resources, "secrets": list(secrets)})["id"]


def asking(gpus, **rights):
    asked = pod()
    [container] = asked["spec"]["containers"]
    container["resources"] = {"limits": {GPU: str(gpus), "cpu": "100m"}}
    container["securityContext"] |= rights
    return asked


def refusal(kubernetes, asked):
    """Even an administrator gets it."""
    reply = kubernetes.request("POST", f"{PLACE}/pods", asked, params={"dryRun": "All"})
    assert reply.status_code in (201, 403), reply.text
    return "" if reply.ok else reply.json()["message"]


def policies(kubernetes):
    return {policy["metadata"]["name"]: policy["spec"] for policy in kubernetes.api("GET", POLICIES)["items"]}


@pytest.fixture(scope="module")
def gpu_quota(shared_pod_stack):
    """The project `walled` may hold two GPUs and one CPU, and has run a job that took all of that."""
    pod_stack = shared_pod_stack
    pod_stack.drain_all_but(*pod_stack.pod_nodes)
    pod_stack.api("POST", "projects", {"slug": "walled"})
    pod_stack.api("POST", "quotas", {"project": "walled", "resource": "cpus", "ceiling": 1})
    quota = pod_stack.api("POST", "quotas", {"project": "walled", "ceiling": 2})
    job = pod_stack.wait_for_job(submit(pod_stack, gpus=2, cpus=1))
    assert (job["state"], len(job["attempts"])) == ("succeeded", 1), job["message"]
    return f"quotas/{quota['id']}"


def test_the_api_server_refuses_a_privileged_pod_and_an_over_quota_pod(kubernetes, gpu_quota):
    wait_until(lambda: not refusal(kubernetes, asking(2)), "room for a proper pod")
    privileged = asking(2, privileged=True, allowPrivilegeEscalation=True)
    assert 'violates PodSecurity "restricted:latest": privileged' in refusal(kubernetes, privileged)
    assert f"exceeded quota: gpuyard, requested: requests.{GPU}=3" in refusal(kubernetes, asking(3))


def test_the_quota_and_the_egress_policy_follow_changes_while_no_job_runs(kubernetes, pod_stack, gpu_quota):
    def destinations():
        rules = policies(kubernetes)["gpuyard-egress"]["egress"]
        return {it["ipBlock"]["cidr"]: it["ipBlock"] for rule in rules for it in rule["to"] if "ipBlock" in it}

    closed = destinations()["0.0.0.0/0"]["except"]
    assert "169.254.0.0/16" in closed
    try:
        pod_stack.api("PATCH", gpu_quota, {"ceiling": 3})
        pod_stack.api("PUT", "projects/walled/egress", {"mode": "allow-list", "allow": ["192.0.2.0/24:443"]})
        wait_until(lambda: not refusal(kubernetes, asking(3)), "the higher ceiling")
        wait_until(lambda: "192.0.2.0/24" in destinations(), "the allow-list")
        assert "0.0.0.0/0" not in destinations()
    finally:
        pod_stack.api("PATCH", gpu_quota, {"ceiling": 2})
        pod_stack.api("PUT", "projects/walled/egress", {"mode": "open", "allow": []})
    wait_until(lambda: "exceeded quota" in refusal(kubernetes, asking(3)), "the lower ceiling")
    wait_until(lambda: "0.0.0.0/0" in destinations(), "the open policy")


def test_what_somebody_edits_or_deletes_is_repaired_and_what_they_add_stays(kubernetes, gpu_quota):
    def fences():
        found = policies(kubernetes)
        return {
            "level": kubernetes.api("GET", PLACE)["metadata"]["labels"][LEVEL],
            "quota": kubernetes.request("GET", QUOTA).json().get("spec"),
            "denial": found.get("gpuyard-deny"),
            "others": {"gpuyard-egress", "theirs"} <= found.keys() and kubernetes.request("GET", BINDING).ok,
        }

    whole = {
        "level": "restricted",
        "quota": {"hard": {f"requests.{GPU}": "2", "requests.cpu": "1"}},
        "denial": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
        "others": True,
    }
    kubernetes.api("POST", POLICIES, {"metadata": {"name": "theirs"}, "spec": {"podSelector": {}}})
    kubernetes.api("PATCH", PLACE, {"metadata": {"labels": {LEVEL: "privileged"}}})
    kubernetes.api("PATCH", QUOTA, {"spec": {"hard": {f"requests.{GPU}": "99", "pods": "0"}}})
    kubernetes.api("PATCH", f"{POLICIES}/gpuyard-deny", {"spec": {"ingress": [{}]}})
    for path in (f"{POLICIES}/gpuyard-egress", BINDING):
        kubernetes.api("DELETE", path)
    wait_until(lambda: fences() == whole, fences)
    kubernetes.api("DELETE", QUOTA)
    wait_until(lambda: fences() == whole, fences)


def test_a_gang_has_a_policy_and_secrets_of_its_own_that_go_with_it(kubernetes, pod_stack, gpu_quota):
    def gang_policies():
        return [spec for name, spec in policies(kubernetes).items() if name.startswith("gpuyard-gang-")]

    def holding_the_secret():
        secrets = kubernetes.api("GET", f"{PLACE}/secrets")["items"]
        return [it for it in secrets if b"open-sesame" in base64.b64decode(it["data"]["variables"])]

    pod_stack.api("PUT", "projects/walled/secrets/WORD", {"value": "open-sesame"})
    command = 'echo "NCCL $NCCL_SOCKET_IFNAME $NCCL_CUMEM_HOST_ENABLE"; '
    command += 'echo "I am $(hostname) at $GPUYARD_ADDRESS, and know" $(grep "rank-.$" /etc/hosts); sleep 1000'
    job_id = submit(pod_stack, command, secrets=["WORD"], nodes=2, gpus=1)
    pod_stack.wait_for_line(job_id, "I am rank-0")
    pod_stack.wait_for_line(job_id, "I am rank-1")
    pods = sorted(pod_stack.pods_of(job_id), key=lambda it: it["spec"]["hostname"])
    first, second = (it["status"]["podIP"] for it in pods)
    assert f"I am rank-1 at {second}, and know {first} rank-0 {second} rank-1" in pod_stack.job_log(job_id)
    assert "NCCL =eth0 0" in pod_stack.job_log(job_id)
    [policy] = gang_policies()
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    assert all(policy["podSelector"]["matchLabels"].items() <= it["metadata"]["labels"].items() for it in pods)
    assert len(holding_the_secret()) == 2
    assert "open-sesame" not in str(pods)

    pod_stack.cancel(job_id)
    wait_until(lambda: not gang_policies() and not holding_the_secret(), "the policy and the Secrets to go")


def test_a_namespace_of_somebody_else_s_is_left_alone_until_they_hand_it_over(kubernetes, pod_stack):
    def problems():
        return [it for it in pod_stack.api("GET", "clusters/kube")["problems"] if it["code"] == "namespace"]

    theirs = kubernetes.api("POST", NAMESPACES, {"metadata": {"name": "gpuyard-taken"}})
    pod_stack.api("POST", "projects", {"slug": "taken"})
    job = pod_stack.wait_for_job(submit(pod_stack, project="taken"))
    assert (job["reason"], "gpuyard-taken is not GPUyard's" in job["message"]) == ("start_failed", True)
    assert kubernetes.api("GET", f"{NAMESPACES}/gpuyard-taken") == theirs

    [problem] = wait_until(problems, "the problem")
    kubernetes.kubectl(*problem["fix"].partition("kubectl ")[2].split())
    assert pod_stack.wait_for_job(submit(pod_stack, project="taken"))["state"] == "succeeded"
    wait_until(lambda: not problems(), "the problem to go")
