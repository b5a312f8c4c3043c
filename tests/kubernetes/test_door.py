"""Shells, ports and every scenario of the catalogue, as pods behind the real gateway."""

import json
import os
import subprocess
from contextlib import closing

import pytest
import requests
import websocket
import yaml

import gpuyard
from tests.client.terminal import Terminal
from tests.support.gateway import jupyter_folder, wait_for_service
from tests.support.stack import BIN, PATIENCE_S, ROOT, wait_until

SMALL = {"cpus": 0.2, "memory": "256MB"}
STOCK = yaml.safe_load((ROOT / "marketplace/catalogue/stock.yaml").read_text())


@pytest.fixture
def sdk(pod_stack):
    with gpuyard.Client(pod_stack.url, pod_stack.token) as client:
        yield client


def submit_preset(stack, folder, scenario, **changes):
    """The first of the scenario, with its starter file."""
    preset = STOCK[scenario]["presets"][0]
    job = yaml.safe_load(preset["job_file"]) | {"scenario": scenario} | changes
    job["resources"] = SMALL | job.get("resources", {})
    (folder / "job.yaml").write_text(json.dumps(job))
    if "starter_name" in preset:
        (folder / preset["starter_name"]).write_text(preset["starter_text"])
    done = stack.client("submit", folder / "job.yaml", cwd=folder)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


def outputs_of(stack, job):
    return {output["path"] for output in stack.all(f"jobs/{job}/outputs")}


def test_commands_shells_and_ports_reach_a_pod_and_its_next_agent(pod_stack, sdk):
    stack, data = pod_stack, os.urandom(5_000_000)
    job = stack.submit(command="httpd -f -p 127.0.0.1:$GPUYARD_PORT", port=8_000, resources=SMALL)
    url = wait_for_service(stack, job)

    script = "cat; echo $GPUYARD_JOB_ID $USER $PWD >&2; exit 7"
    done = stack.client("exec", job, "--", "sh", "-c", script, input=data, text=False)
    assert (done.returncode, done.stderr, done.stdout == data) == (7, b"%d gpuyard /gpuyard/work\n" % job, True)
    assert sdk.exec(job, "exec cat >data", input=data).exit_code == 0
    assert stack.request("GET", f"{url}data").content == data
    assert sdk.exec(job, "sleep 600 & echo done", input=data) == gpuyard.CommandResult(0, b"done\n", b"")
    assert sdk.exec(job, ["no-such-program"]).exit_code == 127
    assert sdk.exec(job, "kill -9 $$") == gpuyard.CommandResult(137, b"", b"")

    with Terminal("exec", job, env=stack.client_env | {"LINES": "31", "COLUMNS": "97"}, cwd=stack.folder) as shell:
        shell.type("stty size; sh -c 'echo asleep-$((1+1)); exec sleep 600'\n")
        shell.expect("31 97")
        shell.expect("asleep-2")
        shell.type("\x03")
        shell.expect("^C")
        shell.type("sleep 600 & exit 5\n")
        assert shell.exit_code() == 5

    command = [BIN / "gpuyard", "exec", str(job), "--", "sh", "-c", "echo $$; exec sleep 600"]
    with subprocess.Popen(command, env=stack.client_env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        is_there = f"grep -q sleep /proc/{int(client.stdout.readline())}/cmdline"
        assert sdk.exec(job, is_there).exit_code == 0
        client.kill()
    wait_until(lambda: sdk.exec(job, is_there).exit_code, "the command to be hung up")

    with sdk.port_forward(job, 8_000) as forward, requests.Session() as http:
        http.trust_env = False
        assert http.get(f"http://127.0.0.1:{forward.port}/data", timeout=PATIENCE_S).content == data
    assert "Nothing in the job listens on port 81" in stack.client("port-forward", "--stdio", job, 81).stderr

    stack.agent.kill()
    stack.agent.start()
    wait_until(lambda: stack.request("GET", f"{url}data").content == data, "the next agent to serve the port")
    sdk.exec(job, "rm data; echo saved >$GPUYARD_OUTPUT_DIR/late.txt")
    stack.api("POST", f"jobs/{job}/cancel")
    stack.wait_for_job(job, "cancelled")
    assert outputs_of(stack, job) == {"late.txt"}


def test_the_catalogues_first_job_render_and_service_run_unchanged(pod_stack, pytorch_image, tmp_path_factory):
    def submit(scenario, **changes):
        return submit_preset(pod_stack, tmp_path_factory.mktemp(scenario), scenario, image=pytorch_image, **changes)

    batch, render, service = submit("batch"), submit("render", frames="1-2"), submit("inference")
    pod_stack.wait_for_line(service, "Serving.")
    url = wait_for_service(pod_stack, service)
    assert pod_stack.request("POST", url, json={"text": "a b a"}).json() == {"words": 3, "commonest": ["a", "b"]}

    def replica():
        (endpoint,) = pod_stack.all(f"jobs/{service}/endpoints")
        return endpoint

    assert replica()["ready"]
    wait_until(lambda: replica()["last_request_at"], "the request to be counted")
    for job in (batch, render):
        pod_stack.wait_for_job(job, "succeeded")
    assert outputs_of(pod_stack, batch) == {"result.txt"}
    assert outputs_of(pod_stack, render) == {"task-1/frame-0001.png", "task-2/frame-0002.png"}


@pytest.fixture
def jupyter(pod_stack):
    """A real JupyterLab, as a data set. Gives the part of a job file that uses it."""
    (folder := pod_stack.kubernetes.shared / "public").mkdir(exist_ok=True)
    source = jupyter_folder().parent
    linking = "-al" if source.stat().st_dev == folder.stat().st_dev else "-a"
    subprocess.run(["cp", linking, source, folder / "jupyter"], check=True)
    pod_stack.api(
        "POST", "datasets", {"name": "jupyter", "storage": "shared", "path": "public/jupyter", "everyone": True}
    )
    (packages,) = source.glob("lib/*/site-packages")
    env = {"PYTHONPATH": f"/jupyter/{packages.relative_to(source)}", "JUPYTERLAB_DIR": "/jupyter/share/jupyter/lab"}
    return {"volumes": {"jupyter": "/jupyter"}, "env": env}


def test_a_notebook_computes_and_is_reopened_with_its_files(pod_stack, pytorch_image, jupyter, sdk, tmp_path):
    stack, resources = pod_stack, {"gpus": 1, "cpus": 1.5, "memory": "1GB"}
    job = submit_preset(stack, tmp_path, "notebook", image=pytorch_image, resources=resources, **jupyter)
    url = wait_for_service(stack, job, "api/status")
    assert "JupyterLab" in stack.request("GET", f"{url}lab").text
    channels = f"{url}api/kernels/{stack.api('POST', f'{url}api/kernels')['id']}/channels".replace("http", "ws", 1)
    options = {"header": {"Authorization": f"Bearer {stack.token}"}, "suppress_origin": True, "http_no_proxy": ["*"]}
    with closing(websocket.create_connection(channels, PATIENCE_S, **options)) as kernel:
        header = {"msg_id": "1", "msg_type": "execute_request", "version": "5.3"}
        content = {"code": "print(6 * 7, file=open('answer', 'w'), flush=True); 6 * 7", "silent": False}
        request = {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
        kernel.send(json.dumps(request))
        while (reply := json.loads(kernel.recv()))["msg_type"] not in ("execute_result", "error"):
            pass
    assert reply["content"]["data"] == {"text/plain": "42"}
    stack.cancel(job)

    again = stack.api("POST", f"jobs/{job}/reopen")["id"]
    stack.wait_for_job(again, "running")
    assert sdk.exec(again, "cat answer").stdout == b"42\n"
