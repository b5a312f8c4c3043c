"""What a user gets of every runtime, from the same job. tests/agents/test_contract.py has the agent's side of it."""

from datetime import datetime

import pytest
import requests

import gpuyard
from tests.agents.end_to_end.pool import gate
from tests.agents.test_contract import SAVER
from tests.client.terminal import Terminal
from tests.support.gateway import wait_for_service

STEPS = "$GPUYARD_CHECKPOINT_DIR/steps"


@pytest.fixture(params=["process", "docker", "kubernetes"])
def pool(request, pod_stack, docker_host):
    """One node takes jobs, and it has this runtime."""
    known = {"docker": docker_host.name, "kubernetes": pod_stack.pod_nodes[0]}
    own = next(node["name"] for node in pod_stack.all("nodes") if node["runtime"] == "process")
    pod_stack.node = pod_stack.api("GET", f"nodes/{known.get(request.param, own)}")
    assert pod_stack.node["runtime"] == request.param
    pod_stack.drain_all_but(pod_stack.node["name"])
    return pod_stack


def test_a_job_file_gives_its_log_its_outputs_and_one_charge_for_what_it_held(pool, tmp_path):
    pool.api("PUT", "projects/default/secrets/KEY", {"value": "it's secret"})
    (tmp_path / "words").write_text("one two three\n")
    (tmp_path / "job.yaml").write_text(
        "project: default\n"
        'command: echo "$GREETING $KEY"; echo warning >&2; wc -w <words >$GPUYARD_OUTPUT_DIR/count\n'
        "env: {GREETING: hello}\n"
        "secrets: [KEY]\n"
        "resources: {gpus: 1, gpu_models: [H100], gpu_memory: 80GB, cpus: 0.5, memory: 128MB}\n"
    )
    done = pool.client("submit", "job.yaml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    job = pool.wait_for_job(int(done.stdout), "succeeded")
    lines = {
        (line["stream"], line["text"]) for line in pool.all(f"jobs/{job['id']}/logs") if line["stream"] != "system"
    }
    assert lines == {("stdout", "hello ***"), ("stderr", "warning")}
    assert pool.request("GET", f"jobs/{job['id']}/outputs/count").text == "3\n"
    assert pool.nodes_of(job["id"]) == [[pool.node["name"]]]
    pool.assert_settled_once(job)


def test_a_job_is_reached_by_the_gateway_a_forwarded_port_and_a_shell(pool, tmp_path):
    serve = "echo served >index.html; busybox httpd -f -p 127.0.0.1:$GPUYARD_SERVICE_PORT"
    job_id = pool.run(serve, port=8080, env={"WORD": "mine"})
    assert pool.request("GET", wait_for_service(pool, job_id)).text == "served\n"
    with gpuyard.Client(pool.url, pool.token) as sdk:
        with sdk.port_forward(job_id, 8080) as forward:
            assert requests.get(f"http://127.0.0.1:{forward.port}/").text == "served\n"
        data = bytes(range(256)) * 1_000
        done = sdk.exec(job_id, 'cat; echo "$WORD $(cat index.html)" >&2; exit 9', input=data)
    assert (done.exit_code, done.stderr, done.stdout == data) == (9, b"mine served\n", True)
    with Terminal(
        "exec", job_id, "--", "sh", env=pool.client_env | {"LINES": "31", "COLUMNS": "97"}, cwd=tmp_path
    ) as shell:
        shell.type("echo $((6 * 7)) in $(stty size)\n")
        shell.expect("42 in 31 97")


def test_a_cancelled_job_may_save_and_pays_until_it_has(pool):
    job_id = pool.run("./save; echo next", setup='echo "$SAVER" >save; chmod +x save', env={"SAVER": SAVER})
    pool.wait_for_line(job_id, "ready")
    job = pool.cancel(job_id)
    assert pool.job_log(job_id) == ["ready", "term", "saved"]
    pool.assert_settled_once(job)


@pytest.fixture
def urgent_queue(pool):
    before = pool.api("GET", "policy")["min_run_s"]
    pool.api("PATCH", "policy", {"min_run_s": 0})
    if "urgent" not in [queue["name"] for queue in pool.all("queues")]:
        pool.api("POST", "queues", {"name": "urgent", "priority": 10})
    yield "urgent"
    pool.api("PATCH", "policy", {"min_run_s": before})


def test_a_preempted_job_saves_gives_way_and_resumes_from_its_checkpoint(pool, urgent_queue):
    command = f"""
        if [ -e {STEPS} ]; then echo "found $(cat {STEPS}) as $GPUYARD_RESTART_REASON"; exit; fi
        trap 'echo 7 >{STEPS}; exit' TERM
        echo ready
        {gate("never")} 2>/dev/null
    """
    every_gpu = {"gpus": len(pool.node["gpus"])}
    job_id = pool.run(command, every_gpu, preemptible=True)
    pool.wait_for_line(job_id, "ready")
    urgent = pool.wait_for_job(pool.run("true", every_gpu, queue=urgent_queue), "succeeded")
    job = pool.wait_for_job(job_id, "succeeded")
    assert pool.job_log(job_id) == ["ready", "found 7 as preempted"]
    assert [attempt["reason"] for attempt in job["attempts"] + urgent["attempts"]] == ["preempted", *["completed"] * 2]
    assert datetime.fromisoformat(job["attempts"][0]["ended_at"]) <= datetime.fromisoformat(urgent["started_at"])
    pool.assert_settled_once(job)
