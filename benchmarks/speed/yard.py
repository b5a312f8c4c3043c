"""GPUyard as the benchmark sees it: an ordinary stack with real agents, and a researcher's connection to it."""

import http.client
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import psutil

from tests.support.stack import ROOT, Stack, clean_environment, wait_until
from tests.support.stand_in_gpus import Machine

GPUS_A_NODE = 8


class Yard:
    name = "GPUyard"

    def __init__(self, stack: Stack, agents: list[psutil.Process]) -> None:
        self.stack, self._agents = stack, agents
        self._connection = http.client.HTTPConnection("127.0.0.1", stack.port)
        self._headers = {"Authorization": f"Bearer {stack.token}", "Content-Type": "application/json"}

    def submit(self, command: str, gpus: int) -> int:
        job = {"project": "default", "command": command, "resources": {"gpus": gpus}}
        return int(self._call("POST", "jobs", job)["id"])

    def cancel(self, job: int) -> None:
        self._call("POST", f"jobs/{job}/cancel")

    def is_empty(self) -> bool:
        return not self._call("GET", "jobs?state=queued,starting,running,stopping&limit=1")["results"]

    def succeeded(self) -> set[int]:
        return {job["id"] for job in self.stack.all("jobs?state=succeeded")}

    def reconnect(self) -> None:
        """Before a measure, as the server closes a connection that has been idle for long."""
        self._connection.close()
        self.is_empty()

    def close(self) -> None:
        self._connection.close()

    def cpu_s(self) -> dict[str, float]:
        """By part of the stack, with what it has started."""
        children = self.stack.children()
        parts = {name: [child] for name, child in children.items() if name != "agent"}
        parts["agents and jobs"] = [children["agent"], *self._agents]
        return {name: sum(map(_cpu_s, processes)) for name, processes in parts.items()}

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        self._connection.request(method, f"/api/v1/{path}", body and json.dumps(body).encode(), self._headers)
        reply = self._connection.getresponse()
        text = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path} answered {reply.status}: {text[:500]!r}")
        return json.loads(text)


@contextmanager
def running_yard(nodes: int, runtime: str = "process", settings: dict[str, str] | None = None) -> Iterator[Yard]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folders = [Path(name) / f"node-{number + 1}" for number in range(nodes)]
        own, *others = (Machine(folder).as_h100_with_nvswitch().environment() for folder in folders)
        stack = cleanup.enter_context(Stack(runtime=runtime, env=own | (settings or {})))
        agents = [cleanup.enter_context(_agent(stack, *each)) for each in zip(folders[1:], others, strict=True)]
        wait_until(lambda: [node["state"] for node in stack.all("nodes")] == ["ready"] * nodes, "the nodes")
        yield cleanup.enter_context(closing(Yard(stack, agents)))


@contextmanager
def _agent(stack: Stack, folder: Path, gpus: dict[str, str]) -> Iterator[psutil.Process]:
    token = {"GPUYARD_ENROLMENT_TOKEN": stack.api("POST", "enrolment-tokens", {})["token"]}
    command = [sys.executable, "-m", "agents", "join", "--server", stack.url, "--name", folder.name]
    command += ["--state", str(folder / "state"), "--runtime", stack.runtime]
    with (
        (stack.data / "logs" / f"{folder.name}.log").open("w") as log,
        subprocess.Popen(command, cwd=ROOT, env=clean_environment() | gpus | token, stdout=log, stderr=log) as agent,
    ):
        try:
            yield psutil.Process(agent.pid)
        finally:
            agent.terminate()


def _cpu_s(process: psutil.Process) -> float:
    try:
        return float(sum(process.cpu_times()[:4]) + sum(map(_cpu_s, process.children())))
    except psutil.NoSuchProcess:
        return 0
