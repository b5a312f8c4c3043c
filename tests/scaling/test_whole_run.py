"""Through the real stack: a backlog makes a command provider start a host, which runs it and is released."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.scaling import host_provider
from tests.support.cluster import open_cluster
from tests.support.stack import ROOT, wait_until

pytestmark = pytest.mark.docker
POOL = "--cpus 2 --memory 2 --hourly-cost 1.5 --max 1 --cool-down 0 --idle 1h --program test-host --mode automatic"


@pytest.fixture
def pool_stack(tmp_path):
    env = {"GPUYARD_PROVIDER_DIR": str(tmp_path), "GPUYARD_PROVIDER_TIMEOUT_S": "300"}
    with open_cluster(0, env) as stack:
        path = ":".join(map(str, [ROOT, ROOT / "client"]))
        command = shlex.join(["env", f"PYTHONPATH={path}", sys.executable, "-m", host_provider.__name__, stack.switch])
        (tmp_path / "test-host").write_text(f'#!/bin/sh\nexec {command} "$1"\n')
        (tmp_path / "test-host").chmod(0o755)
        try:
            yield stack
        finally:
            (tmp_path / "test-host").unlink()
            for note in tmp_path.glob("*.pid"):
                host_provider.remove(note)
            print(*(log.read_text() for log in tmp_path.glob("*.log")))


def test_a_backlog_starts_a_host_which_enrols_runs_the_work_and_is_released(pool_stack, tmp_path):
    stack = pool_stack

    def pools(line):
        done = stack.client("pools", *line.split())
        assert done.returncode == 0, done.stderr
        return done.stdout

    job = {
        "image": host_provider.IMAGE,
        "command": "echo on a new host",
        "resources": {"cpus": 0.5, "memory": "128MiB"},
    }
    pools(f"create burst {POOL}")
    jobs = [stack.submit(**job) for _ in range(3)]
    for ended in [stack.wait_for_job(each, "succeeded") for each in jobs]:
        assert ended["attempts"][0]["members"][0]["node"] == "burst-1"
        assert stack.job_log(ended["id"]) == ["on a new host"]
        assert float(ended["cost"]) > 0
    engine_socket = Path((tmp_path / "burst-1.socket").read_text())
    token = json.loads((engine_socket.parent / "agent/credentials.json").read_text())["token"]
    assert stack.request("POST", "/agent/v1/surveys", token=token).status_code == 200

    pools("set burst --idle 0")
    wait_until(lambda: stack.all("node-pools/burst/nodes?released=true"), "the host's release")
    assert not engine_socket.exists()
    assert stack.request("POST", "/agent/v1/surveys", token=token).status_code == 401
    assert "burst-1" not in [node["name"] for node in stack.all("nodes")]
    steps = [it["step"] for it in reversed(json.loads(pools("decisions burst --json"))) if it["step"] != "hold"]
    assert steps == ["add", "arrive", "drain", "release"]
    assert "0/1" in pools("show burst")
    assert "released" in pools("nodes burst --released")
    pools("delete burst")
    assert json.loads(pools("list --json")) == []
    assert not [alert for alert in stack.all("alerts") if alert["kind"] in ("node_lost", "provider_failing")]
