"""Work on a cluster from its submission to its bill, through the real stack."""

import pytest
import yaml

from tests.agents.end_to_end.pool import gate
from tests.support.stack import ROOT, wait_until
from tests.training.examples import results, submit_example

# It counts until a file appears, so that a lost or repeated line shows, and so would a second run.
COUNTER = "n=0; until [ -e enough ]; do echo $((n += 1)); sleep 0.1; done; echo $n lines"
# It sums the steps' numbers until it is stopped, and a second attempt adds five more.
SUMMER = """
report_checkpoint() {
    wget -qO /dev/null --header "Authorization: Bearer $GPUYARD_TOKEN" --header 'Content-Type: application/json' \\
        --post-data '{}' $GPUYARD_URL/api/v1/jobs/$GPUYARD_JOB_ID/checkpoint
}
trap stopping=1 TERM
state=$GPUYARD_CHECKPOINT_DIR/state step=0 sum=0 last=never
[ "$GPUYARD_ATTEMPT" = 1 ] || { read step sum <$state; last=$((step + 5)); }
until [ "$stopping" ] || [ $step = $last ]; do
    echo step $((step += 1))
    sum=$((sum + step))
    [ $step != 2 ] || { echo $step $sum >$state; report_checkpoint; }
    sleep 0.2
done
echo $step $sum >$state
[ -z "$stopping" ] || exit 143
echo sum $sum after it was $GPUYARD_RESTART_REASON
"""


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


@pytest.fixture
def busy_hosts_give_way(pod_stack):
    pod_stack.api("PATCH", "clusters/default", {"migrate_at": 50, "min_run_s": 0})
    yield
    pod_stack.api("PATCH", "clusters/default", {"migrate_at": None})


def test_a_checkpointed_job_moves_from_a_busy_docker_host_and_finishes_as_a_pod(
    pod_stack, docker_host, busy_hosts_give_way
):
    pod_stack.drain_all_but(docker_host.name)
    job_id = pod_stack.run(SUMMER, {"gpus": 2})
    pod_stack.wait_for_line(job_id, "step 3")
    assert docker_host.containers(job_id)
    pod_stack.drain_all_but(docker_host.name, *pod_stack.pod_nodes)

    job = pod_stack.wait_for_job(job_id, "succeeded")
    (first,), (second,) = pod_stack.nodes_of(job_id)
    assert (first, second in pod_stack.pod_nodes) == (docker_host.name, True)
    assert [attempt["reason"] for attempt in job["attempts"]] == ["moved", "completed"]
    steps = [int(line.split()[1]) for line in pod_stack.job_log(job_id) if line.startswith("step ")]
    assert steps == list(range(1, len(steps) + 1))
    assert pod_stack.job_log(job_id)[-1] == f"sum {sum(steps)} after it was moved"
    (move,) = pod_stack.all("moves?cluster=default")
    assert move["state"] == "arrived"
    pod_stack.assert_settled_once(job, docker_host.engine)
