"""The real `manage.py up`, for end-to-end tests. Also a pytest plugin, with the fixtures `stack` and `new_stack`."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import psutil
import pytest
import requests

from portal.local.ports import free_port
from portal.local.supervisor import is_alive

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
ENDED = ("succeeded", "failed", "cancelled")
PATIENCE_S = 240
SMALL_FLEET = """\
name,gpus,gpu_model,cpus,memory_mib
sim-1,8,H100,96,1048576
sim-2,8,H100,96,1048576
sim-3,4,A100,48,524288
"""

_open_stacks = []


def wait_until(condition, what, timeout_s=PATIENCE_S):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout_s} s in vain for {what() if callable(what) else what}")
        time.sleep(0.1)
    return value


def clean_environment():
    """This process's environment, without what could point a test at somebody's real GPUyard."""
    ours = ("GPUYARD_", "DATABASE_URL", "REDIS_URL", "DJANGO_", "DOCKER_")
    ours += ("PYTHONDONTWRITEBYTECODE",)  # As in ./run: a start is several times as slow with it.
    return {
        name: value for name, value in os.environ.items() if name == "GPUYARD_CACHE_DIR" or not name.startswith(ours)
    }


class Stack:
    """`with Stack() as stack:` starts one, and afterwards cancels its jobs, stops it and deletes its folder.

    `fleet` is a node list's path or its text. `env` is added to the environment, as DOCKER_HOST would be. `command`
    stands in for `manage.py up`, and `popen` holds more arguments for `subprocess.Popen`. `options` are more
    options of the command, and may be changed between starts.
    """

    def __init__(self, *, runtime="process", fleet=None, env=None, listen=None, command=None, popen=None, options=()):
        self.folder = Path(tempfile.mkdtemp(prefix="gpuyard-stack-")).resolve()
        self.folder.chmod(0o711)
        self.data = self.folder / "data"
        self.port = free_port()
        self.runtime, self.fleet, self.listen = runtime, fleet, listen
        self.env = clean_environment() | (env or {})
        self.command = command or [sys.executable, ROOT / "manage.py", "up"]
        self.popen, self.options = popen or {}, list(options)
        self.process = None
        self._http = requests.Session()
        self._http.trust_env = False
        _open_stacks.append(self)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    def __exit__(self, kind, error, traceback):
        if kind:
            print(self.logs())
        self.close()

    @property
    def url(self):
        host = self.listen if self.listen not in (None, "0.0.0.0") else "127.0.0.1"
        return f"{'https' if self.ca_file else 'http'}://{host}:{self.port}"

    @property
    def ca_file(self):
        """None without TLS."""
        has_tls = "GPUYARD_CA_FILE" in _read(self.data / "stack.env")
        return self.setting("GPUYARD_CA_FILE") if has_tls else None

    @property
    def output(self):
        """What the latest start has printed."""
        return _read(self.folder / "output.txt")

    @property
    def token(self):
        return tomllib.loads((self.data / "client.toml").read_text())["token"]

    @property
    def password(self):
        """That of the user `admin`."""
        return re.search(r"Password: +(\S+)", self.output)[1]

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self):
        """Starts it without waiting."""
        assert not self.running
        arguments = ["--port", str(self.port), "--data", self.data, "--runtime", self.runtime, *self.options]
        if self.listen:
            arguments += ["--listen", self.listen]
        if isinstance(self.fleet, str):
            (self.folder / "nodes.csv").write_text(self.fleet)
            arguments += ["--fleet", self.folder / "nodes.csv"]
        elif self.fleet:
            arguments += ["--fleet", self.fleet.resolve()]
        with (self.folder / "output.txt").open("w") as output:
            self.process = subprocess.Popen(
                [*self.command, *arguments],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **self.popen,
            )
        return self

    def start(self, timeout_s=PATIENCE_S):
        self.launch()
        wait_until(lambda: "Ctrl-C" in self.output or not self.running, "the banner", timeout_s)
        assert self.running, f"The stack did not start:\n{self.output}"
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def restart(self):
        if self.running:
            self.stop()
        return self.start()

    def children(self):
        """The supervised processes, by name."""
        found = {}
        for record in json.loads(_read(self.data / "processes.json") or "[]"):
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(record["pid"])
                if abs(process.create_time() - record["created_at"]) < 1:
                    found[record["name"]] = process
        return found

    def kill_everything(self):
        """SIGKILL for every process of the stack. Jobs, which descend from an agent, and Docker engines are spared."""
        # Frozen first, so that it neither restarts a child nor, by dying, lets one stop gracefully.
        self.process.send_signal(signal.SIGSTOP)
        doomed = []
        for name, child in self.children().items():
            with contextlib.suppress(psutil.NoSuchProcess):
                doomed += [child] if name == "agent" else [child, *child.children(recursive=True)]
        for process in doomed:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, doomed)), "the killed processes to go")

    def close(self):
        try:
            if self.running and "Ctrl-C" in self.output:
                self._end_jobs()
        finally:
            try:
                if self.running:
                    self.stop()
            finally:
                if self.process:
                    self.kill_everything()
                self._http.close()
                _open_stacks.remove(self)
                shutil.rmtree(self.folder, ignore_errors=True)

    def request(self, method, path, *, token=None, headers=None, **options):
        """Returns the `requests` response. A path that starts with a slash is outside /api/v1."""
        url = path if "://" in path else self.url + (path if path.startswith("/") else f"/api/v1/{path}")
        headers = {"Authorization": f"Bearer {token or self.token}"} | (headers or {})
        return self._http.request(
            method, url, headers=headers, timeout=PATIENCE_S, verify=self.ca_file or True, **options
        )

    def api(self, method, path, body=None, **options):
        """`stack.api("POST", "jobs", {"command": "true"})` returns the reply's JSON, and fails on an error status."""
        reply = self.request(method, path, json=body, **options)
        assert reply.ok, f"{method} {path} answered {reply.status_code}: {reply.text[:2000]}"
        return reply.json() if reply.content else None

    def all(self, path):
        """The results of every page of a list."""
        results = []
        while path:
            page = self.api("GET", path)
            results += page["results"]
            path = page["next"]
        return results

    def submit(self, **job):
        """Returns the job's id."""
        return self.api("POST", "jobs", {"project": "default"} | job)["id"]

    def wait_for_job(self, job_id, *states, timeout_s=PATIENCE_S):
        """Returns the job once it is in one of the states, or by default once it has ended."""
        job = {}

        def arrived():
            job.update(self.api("GET", f"jobs/{job_id}"))
            return job["state"] in states + ENDED

        wait_until(arrived, lambda: f"job {job_id} to reach {states or ENDED}; it is {job}", timeout_s)
        assert job["state"] in (states or ENDED), f"The job ended otherwise: {job}\n{self.job_log(job_id)[-20:]}"
        return job

    def job_log(self, job_id):
        """The lines that the program printed, without GPUyard's own notes."""
        return [line["text"] for line in self.all(f"jobs/{job_id}/logs") if line["stream"] != "system"]

    @property
    def client_env(self):
        """For running `gpuyard` as the administrator, with no config file of the person who runs the tests."""
        config = str(self.folder / "config")
        env = {"GPUYARD_URL": self.url, "GPUYARD_TOKEN": self.token, "XDG_CONFIG_HOME": config}
        return clean_environment() | env | ({"GPUYARD_CA_FILE": self.ca_file} if self.ca_file else {})

    def client(self, *arguments, env=None, **options):
        """Runs `gpuyard`, and returns the completed process."""
        return self._run([BIN / "gpuyard", *arguments], self.client_env | (env or {}), options)

    def manage(self, *arguments, **options):
        """Runs a management command on this stack's data, and returns the completed process."""
        env = self.env | {"GPUYARD_DATA_DIR": str(self.data)}
        return self._run([sys.executable, ROOT / "manage.py", *arguments], env, options)

    def setting(self, name):
        """A value of stack.env, such as DATABASE_URL."""
        return re.search(rf"^{name}='?(.*?)'?$", (self.data / "stack.env").read_text(), re.MULTILINE)[1]

    def logs(self):
        files = [self.folder / "output.txt", *sorted(self.data.glob("logs/*.log"))]
        return "\n".join("\n".join([f"--- {file.name}", *_read(file).splitlines()[-40:]]) for file in files)

    def _run(self, command, env, options):
        defaults = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": PATIENCE_S}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run([str(word) for word in command], env=env, **defaults | options)

    def _end_jobs(self):
        # Jobs outlive a stop, and would outlive the test run.
        with contextlib.suppress(AssertionError, requests.RequestException):
            unfinished = "jobs?state=queued,starting,running,stopping"
            for job in self.all(unfinished):
                self.request("POST", f"jobs/{job['id']}/cancel")
            wait_until(lambda: not self.all(unfinished), "the cancelled jobs to end", timeout_s=60)


def _read(path):
    try:
        return path.read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""


@pytest.fixture(scope="session")
def stack():
    """Shared by all tests, so leave it running: this host with the process runtime, and SMALL_FLEET."""
    with Stack(fleet=SMALL_FLEET) as shared:
        yield shared


@pytest.fixture
def new_stack():
    """Makes stacks for this test alone, with `Stack`'s options. They are not started: `new_stack().start()`."""
    with contextlib.ExitStack() as made:
        yield lambda **options: made.enter_context(contextlib.closing(Stack(**options)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and any("stack" in name for name in item.fixturenames):
        report.sections += [(f"the stack on port {each.port}", each.logs()) for each in _open_stacks]
    return report
