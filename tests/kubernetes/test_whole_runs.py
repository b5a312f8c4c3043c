"""Work on a cluster from its submission to its bill, through the real stack."""

import yaml

from tests.agents.end_to_end.pool import gate
from tests.support.stack import ROOT, wait_until
from tests.training.examples import results, submit_example

# It counts until a file appears, so that a lost or repeated line shows, and so would a second run.
COUNTER = "n=0; until [ -e enough ]; do echo $((n += 1)); sleep 0.1; done; echo $n lines"


def exec_in(stack, job_id, *command):
    wait_until(lambda: stack.client("exec", job_id, "--", *command).returncode == 0, "the agent to carry a command")


def test_a_job_is_a_pod_on_the_chosen_node_which_goes_when_the_job_ends(pod_stack):
    job_id = pod_stack.run(f"echo on $(hostname); {gate('enough')}", {"gpus": 3})
    pod_stack.wait_for_line(job_id, "on ")
    (pod,) = pod_stack.pods_of(job_id)
    assert pod["metadata"]["namespace"] == "gpuyard-default"
    assert pod_stack.nodes_of(job_id) == [[f"kube.{pod['spec']['nodeName']}"]]
    limits = [container["resources"]["limits"] for container in pod["spec"]["containers"]]
    assert sum(int(each.get("nvidia.com/gpu", 0)) for each in limits) == 3
    exec_in(pod_stack, job_id, "touch", "enough")
    pod_stack.assert_settled_once(pod_stack.wait_for_job(job_id, "succeeded"))
    wait_until(lambda: not pod_stack.pods_of(job_id), "the pod to go")


def test_a_pytorch_gang_of_two_pods_learns_what_neither_sees_alone(pod_stack, frameworks_image, tmp_path):
    resources = yaml.safe_load((ROOT / "examples/pytorch-distributed/job.yaml").read_text())["resources"]
    changes = {"image": frameworks_image, "resources": resources | {"gpus": 1}}
    job_id = submit_example(pod_stack, "pytorch-distributed", tmp_path, **changes)
    ranks = results(pod_stack, job_id)
    assert (ranks[0]["saw_arms"], ranks[1]["saw_arms"]) == ([0, 2], [1, 3])
    assert ranks[0]["weights"] == ranks[1]["weights"]
    assert ranks[0]["accuracy"] > 0.95
    job = pod_stack.api("GET", f"jobs/{job_id}")
    assert [sorted(nodes) for nodes in pod_stack.nodes_of(job_id)] == [pod_stack.pod_nodes]
    assert job["attempts"][0]["progress"]["done"] == 60  # The pod has reached the portal.
    pod_stack.assert_settled_once(job)


def test_a_job_outlives_a_restart_of_the_agent_and_one_of_the_api_server(pod_stack):
    def wait_for_more_lines():
        seen = len(pod_stack.job_log(job_id))
        wait_until(lambda: len(pod_stack.job_log(job_id)) > seen + 20, "the log to go on")

    job_id = pod_stack.run(COUNTER)
    pod_stack.wait_for_line(job_id, "5")
    (before,) = pod_stack.pods_of(job_id)
    pod_stack.agent.kill()
    pod_stack.agent.start()
    wait_for_more_lines()
    pod_stack.kubernetes.restart_api_server()
    wait_for_more_lines()

    assert [pod["metadata"]["uid"] for pod in pod_stack.pods_of(job_id)] == [before["metadata"]["uid"]]
    exec_in(pod_stack, job_id, "touch", "enough")
    job = pod_stack.wait_for_job(job_id, "succeeded")
    *counted, total = pod_stack.job_log(job_id)
    assert (counted, total) == ([str(number + 1) for number in range(len(counted))], f"{len(counted)} lines")
    assert len(job["attempts"]) == 1
    pod_stack.assert_settled_once(job)
    pod_stack.wait_for_job(pod_stack.run("true"), "succeeded")
