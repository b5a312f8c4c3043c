"""An upgrade and a restore of a real stack, under jobs on another host."""

import shlex
import shutil
import subprocess
import sys
import warnings
from contextlib import contextmanager

import psutil
import pytest
from redis import Redis

from agents.protocol import RELEASE
from portal.local.supervisor import is_alive
from tests.agents.rig import Agent
from tests.releases.record import check_out
from tests.stack.test_recovery import assert_charged_once
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.install import PASSPHRASE
from tests.support.stack import ROOT, clean_environment, wait_until

pytestmark = pytest.mark.drill
RELEASED, ITS_NUMBER = "48235ac", "0.1.0"
ENV = {"GPUYARD_BACKUP_PASSPHRASE": PASSPHRASE, "GPUYARD_NODE_LOST_AFTER_S": "900"}


@contextmanager
def other_host(stack, code=ROOT, env=None, runtime="process"):
    """Gives the name of the stack's own node, which it cordons."""
    (own,) = (node["name"] for node in stack.all("nodes"))
    stack.api("POST", f"nodes/{own}/cordon", {})
    join = shlex.split(stack.api("POST", "enrolment-tokens")["command"])[1:]
    join += ["--name", "other", "--runtime", runtime, "--state", stack.folder / "other"]
    with (stack.folder / "other.log").open("w") as log:
        options = {"cwd": code, "env": clean_environment() | (env or {}), "stdout": log, "stderr": log}
        agent = subprocess.Popen([sys.executable, "-m", "agents", *join], **options)
    try:
        wait_until(lambda: len(stack.all("nodes")) == 2, lambda: (stack.folder / "other.log").read_text())
        yield own
        assert agent.poll() is None
    finally:
        agent.kill()
        agent.wait()


class Steps:
    """A job that prints ten numbers at each step. It ends by itself if the test's folder goes."""

    def __init__(self, stack, name, steps):
        self.stack, self.gate, self.done = stack, stack.folder / name, 1
        wait = f"until [ -e {self.gate}-$step ] || [ ! -e {stack.folder} ]; do sleep 0.1; done"
        command = f"echo $$ > {self.gate}.pid; seq 10; for step in $(seq 2 {steps}); do {wait}; "
        command += "seq $((step * 10 - 9)) $((step * 10)); done; echo weights > model.pt"
        self.id = stack.submit(command=command, time_limit="30m", resources={"cpus": 0.1, "memory": "100MiB"})
        self.wait_for_lines()
        stack.wait_for_job(self.id, "running")
        self.process = psutil.Process(int(self.gate.with_suffix(".pid").read_text()))

    def step(self):
        self.done += 1
        self.gate.with_name(f"{self.gate.name}-{self.done}").touch()

    def wait_for_lines(self):
        wait_until(lambda: len(self.stack.job_log(self.id)) >= self.done * 10, f"step {self.done} of {self.gate.name}")

    def assert_whole(self, *, attempts=1):
        job = self.stack.wait_for_job(self.id, "succeeded")
        assert self.stack.job_log(self.id)[-self.done * 10 :] == [str(it + 1) for it in range(self.done * 10)]
        assert self.stack.request("GET", f"jobs/{self.id}/outputs/model.pt").text == "weights\n"
        assert len(job["attempts"]) == attempts
        if attempts == 1:
            assert len(self.stack.job_log(self.id)) == self.done * 10
            assert_charged_once(self.stack, job)
        return job


def node_of(job):
    return job["attempts"][0]["members"][0]["node"]


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def agent_versions(stack):
    agents = [it for it in stack.api("GET", "versions")["results"] if it["component"] == "agent"]
    return {node: (it["version"], it["behind"]) for it in agents for node in it["nodes"]}


@pytest.fixture
def released(tmp_path):
    """The last release's code, the environment that runs it, and its number."""
    try:
        return tmp_path, check_out(RELEASED, tmp_path), ITS_NUMBER
    except (subprocess.CalledProcessError, FileNotFoundError):
        warnings.warn(f"This checkout's history lacks {RELEASED}, so this code is upgraded to itself.", stacklevel=1)
        return ROOT, {}, RELEASE


def test_jobs_run_through_an_upgrade_and_the_released_agent_goes_on_working(new_stack, released, tmp_path):
    code, its_env, number = released
    stack = new_stack(command=[sys.executable, code / "manage.py", "up"], env=ENV | its_env).start()
    local = Steps(stack, "local", 3)
    with other_host(stack, code, its_env) as own:
        remote = Steps(stack, "remote", 3)
        assert stack.stop() == 0
        for job in (local, remote):
            job.step()
        stack.command, stack.env = [sys.executable, ROOT / "manage.py", "up"], clean_environment() | ENV
        succeeded(stack.manage("backup", tmp_path / "before.backup"))
        stack.start()

        for job in (local, remote):
            job.step()
        assert [node_of(job.assert_whole()) for job in (local, remote)] == [own, "other"]
        stack.api("PUT", "projects/default/secrets/WORD", {"value": "swordfish"})
        later = stack.submit(command='test "$WORD" = swordfish && echo right', secrets=["WORD"])
        assert node_of(stack.wait_for_job(later, "succeeded")) == "other"
        assert stack.job_log(later) == ["right"]
        assert agent_versions(stack) == {own: (RELEASE, False), "other": (number, number != RELEASE)}
        succeeded(stack.manage("verify_pool"))
        assert "intact" in succeeded(stack.manage("verify_audit"))


@pytest.mark.docker
def test_containers_run_through_an_upgrade_of_the_server_and_then_of_their_agent(new_stack, released):
    code, its_env, number = released
    count = "n=0; until [ -e /tmp/enough ]; do n=$((n + 1)); echo $n; sleep 0.1; done; echo $n > count"

    def start_counting():
        job_id = stack.submit(image=image, command=count, time_limit="30m", resources={"cpus": 0.1, "memory": "100MiB"})
        wait_until(lambda: stack.job_log(job_id), f"a line of job {job_id}")
        return job_id

    with DockerHost() as engine:
        image, on_engine = busybox_image(engine), {"DOCKER_HOST": engine.url}
        stack = new_stack(command=[sys.executable, code / "manage.py", "up"], env=ENV | its_env).start()
        with other_host(stack, code, its_env | on_engine, runtime="docker"):
            jobs = [start_counting()]
            assert stack.stop() == 0
            stack.command, stack.env = [sys.executable, ROOT / "manage.py", "up"], clean_environment() | ENV
            stack.start()
            jobs.append(start_counting())
            assert agent_versions(stack)["other"] == (number, number != RELEASE)

        with Agent(stack.folder / "other", None, "run", "--runtime", "docker", environment=on_engine):
            jobs.append(start_counting())
            assert agent_versions(stack)["other"] == (RELEASE, False)
            for job_id in jobs:
                (container,) = engine.api.containers(filters={"label": f"gpuyard.job={job_id}"})
                engine.api.exec_start(engine.api.exec_create(container, ["touch", "/tmp/enough"]))
                job = stack.wait_for_job(job_id, "succeeded")
                counted = int(stack.request("GET", f"jobs/{job_id}/outputs/count").text)
                assert stack.job_log(job_id) == [str(it + 1) for it in range(counted)]
                assert len(job["attempts"]) == 1
                assert_charged_once(stack, job)
            wait_until(lambda: not engine.api.containers(all=True), "the containers to be removed")
            succeeded(stack.manage("verify_pool"))


def test_a_lost_data_folder_is_restored_under_a_host_that_has_gone_on(new_stack):
    stack = new_stack(env=ENV, options=["--tls"]).start()
    with other_host(stack):
        stack.api("PUT", "projects/default/secrets/WORD", {"value": "swordfish"})
        lasting, ended = Steps(stack, "lasting", 3), Steps(stack, "ended", 2)
        succeeded(stack.manage("backup", backup := stack.folder / "backup"))
        refused = stack.manage("restore", backup)
        assert refused.returncode == 1
        assert "already running" in refused.stderr

        lasting.step()
        lasting.wait_for_lines()
        ended.step()
        ended.assert_whole()
        forgotten = Steps(stack, "forgotten", 2)
        password, token = stack.password, stack.token
        stack.kill_everything()
        refused = stack.manage("restore", backup)
        assert refused.returncode == 1
        assert "holds a pool already" in refused.stderr
        shutil.rmtree(stack.data)

        succeeded(stack._run([sys.executable, ROOT / "manage.py", "restore", backup, "--data", "data"], stack.env, {}))
        stack.options = []  # It remembers TLS.
        stack.start()
        assert (stack.password, stack.token, len(stack.all("nodes"))) == (password, token, 2)
        new = stack.submit(command='test "$WORD" = swordfish && echo new', secrets=["WORD"], resources={"cpus": 0.1})
        assert new > forgotten.id
        assert stack.request("GET", f"jobs/{forgotten.id}").status_code == 404
        assert node_of(stack.wait_for_job(new, "succeeded")) == "other"
        assert stack.job_log(new) == ["new"]
        assert not is_alive(forgotten.process)
        assert is_alive(lasting.process)

        lasting.step()
        lasting.assert_whole()
        first, _ = ended.assert_whole(attempts=2)["attempts"]
        assert first["reason"] == "node_lost"
        assert "intact" in succeeded(stack.manage("verify_audit"))
        succeeded(stack.manage("verify_pool"))
        with Redis.from_url(stack.setting("REDIS_URL"), decode_responses=True) as redis:
            wait_until(
                lambda: len({it["user"] for it in redis.client_list()} - {"default"}) == 2, "both agents in Redis"
            )
