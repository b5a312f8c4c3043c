"""A service's whole life on a running stack, driven by the client, with requests through the real gateway."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from tests.support.inference import ANSWER, QUESTION, example_job
from tests.support.stack import PATIENCE_S, wait_until

pytestmark = pytest.mark.drill
ECHO = {
    "command": "python echo.py",
    "resources": {"cpus": 0.1, "memory": "256MB"},
    "service": {"replicas": 2, "health": "/health", "scale_up_after": "2s", "scale_down_after": "2s"},
}


@contextmanager
def traffic(stack, url, *paths):
    """A caller for each path, asking without a pause. Gives the list of their replies, and fails if any did."""
    replies, enough = [], threading.Event()

    def call(path):
        with requests.Session() as http:
            http.trust_env, http.headers["Authorization"] = False, f"Bearer {stack.token}"
            while not enough.is_set():
                reply = http.get(url + path, timeout=PATIENCE_S)
                assert reply.status_code == 200, reply.text
                replies.append(reply.json())

    with ThreadPoolExecutor(len(paths)) as callers:
        calls = [callers.submit(call, path) for path in paths]
        try:
            yield replies
        finally:
            enough.set()
    for each in calls:
        each.result()


def test_a_service_is_updated_restarted_and_scaled_and_a_real_model_answers(stack, tmp_path):
    model_job = example_job()
    shutil.copy(Path(__file__).with_name("echo.py"), tmp_path)

    def job_file(job):
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        return tmp_path / "job.yaml"

    def service(command, *arguments, exit_code=0):
        done = stack.client("service", command, job_id, *arguments, "--wait", "--json")
        assert done.returncode == exit_code, done.stderr
        return json.loads(done.stdout)

    def shown():
        return stack.api("GET", f"jobs/{job_id}/service")

    job_id = stack.client("submit", job_file(ECHO)).stdout.strip()
    url = service("show")["url"]
    assert url in stack.client("service", job_id).stdout

    with traffic(stack, url, "0.05", "0.05", "4") as replies:
        assert service("update", job_file(ECHO))["url"] == url
        halted = service("update", job_file(ECHO | {"command": "exit 3"}), exit_code=1)
        assert "The update to revision 3 was halted, and revision 2 goes on serving" in halted["message"]
        assert service("rollback")["revision"] == 2
    assert {reply["revision"] for reply in replies} == {1, 2}
    print(f"{len(replies)} requests, and none failed")

    before = {replica["number"] for replica in shown()["replicas"]}
    os.kill(stack.request("GET", url + "0").json()["pid"], signal.SIGKILL)
    wait_until(lambda: {it["number"] for it in shown()["replicas"] if it["state"] == "ready"} - before, "a restart")

    service("scale", "1-3", "--target-load", "2")
    with traffic(stack, url, "0.05"):
        with traffic(stack, url, *["1"] * 8):
            wait_until(lambda: shown()["ready"] == 3, lambda: f"three replicas: {shown()}")
        wait_until(lambda: len(shown()["replicas"]) == 1, lambda: f"one replica: {shown()}")

    service("update", job_file(model_job))
    pieces = list(stack.request("POST", url + "generate", json=QUESTION, stream=True).iter_content(None))
    assert ANSWER in b"".join(pieces).decode()
    assert len(pieces) > 1

    stack.client("cancel", "--wait", job_id)
    assert (shown()["state"], shown()["replicas"]) == ("cancelled", [])
