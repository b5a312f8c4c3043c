"""Several hosts on one switch, each a network namespace with its own Docker engine and agent, and a stack beside them.

While a cluster is open, the calling thread and all that it starts are in the switch's namespace, so that they reach the
stack. The machine's own network stays untouched.
"""

import ctypes
import os
import secrets
import shlex
import subprocess
from contextlib import ExitStack, contextmanager

from tests.agents.rig import Agent
from tests.support.docker_host import DockerHost
from tests.support.stack import BIN, Stack, wait_until

SERVER_ADDRESS = "10.80.0.254"
CLONE_NEWNET = 0x40000000


def plug_in(engine, switch, number):
    """It gets the switch's port of that number, and the address 10.80.0.NUMBER."""
    _ip(switch, f"link add port{number} type veth peer name eth0 netns {engine.namespace}")
    _ip(switch, f"link set port{number} master switch up")
    _ip(engine.namespace, f"address add 10.80.0.{number}/24 dev eth0")
    _ip(engine.namespace, "link set eth0 up")


class Host:
    def __init__(self, cluster, number, engine):
        self.name, self.address, self.engine = f"host-{number}", f"10.80.0.{number}", engine
        self._cluster, self._port = cluster, f"port{number}"
        plug_in(engine, cluster.switch, number)
        program, *arguments = shlex.split(cluster.api("POST", "enrolment-tokens")["command"])
        self.agent = Agent(cluster.folder / self.name, None, environment={"DOCKER_HOST": engine.url})
        inside = ["nsenter", f"--net=/run/netns/{engine.namespace}", BIN / program]
        self.agent.command = [*inside, *arguments, "--name", self.name, "--state", self.agent.state]

    def containers(self, job_id):
        return self.engine.api.containers(filters={"label": f"gpuyard.job={job_id}"})

    @contextmanager
    def cut_off(self):
        """It runs on, and still reaches the shared storage, but neither the server nor another host."""
        _ip(self._cluster.switch, f"link set {self._port} nomaster")
        try:
            yield
        finally:
            _ip(self._cluster.switch, f"link set {self._port} master switch")
        self._cluster.wait_for_node(self.name)

    @contextmanager
    def dead(self):
        """Its agent and containers are killed. The kernel lives, so their peers hear of it at once."""
        self.agent.kill()
        for container in self.engine.api.containers():
            self.engine.api.kill(container["Id"])
        try:
            yield
        finally:
            self.agent.start()
        self._cluster.wait_for_node(self.name)


class Cluster(Stack):
    hosts: dict[str, Host]

    def __init__(self, switch, env):
        super().__init__(listen=SERVER_ADDRESS, env=env)
        self.switch, self.hosts = switch, {}

    def prepare(self, shared):
        """Keeps jobs off the stack's own host, and makes the folder `shared` a storage of that name."""
        (own,) = self.all("nodes")
        self.api("PATCH", f"nodes/{own['name']}", {"draining": True})
        script = f"from projects.models import Storage; Storage.objects.create(name='shared', path={str(shared)!r})"
        assert self.manage("shell", "-c", script).returncode == 0

    def wait_for_node(self, name):
        wait_until(lambda: (name, "ready") in [(node["name"], node["state"]) for node in self.all("nodes")], name)

    def wait_for_line(self, job_id, start):
        def printed():
            return any(line.startswith(start) for line in self.job_log(job_id))

        wait_until(lambda: printed() or self.api("GET", f"jobs/{job_id}")["ended_at"], repr(start))
        assert printed(), (self.api("GET", f"jobs/{job_id}"), self.job_log(job_id))

    def hosts_of(self, job_id):
        """Those of its latest attempt, by rank."""
        return [self.hosts[member["node"]] for member in self.api("GET", f"jobs/{job_id}")["attempts"][-1]["members"]]

    def cancel(self, job_id):
        self.api("POST", f"jobs/{job_id}/cancel")
        return self.wait_for_job(job_id, "cancelled")


@contextmanager
def open_cluster(count, env):
    """All hosts reach the storage `shared`. The stack's own host takes no job."""
    with ExitStack() as held:
        engines = [held.enter_context(DockerHost()) for _ in range(count)]
        cluster = held.enter_context(Cluster(held.enter_context(open_switch()), env))
        (shared := cluster.folder / "shared").mkdir(mode=0o711)
        cluster.prepare(shared)
        hosts = [Host(cluster, number, engine) for number, engine in enumerate(engines, 1)]
        cluster.hosts = {host.name: host for host in hosts}
        for host in hosts:
            held.enter_context(host.agent)
        for host in hosts:
            cluster.wait_for_node(host.name)
        yield cluster


@contextmanager
def open_switch():
    name = f"gpuyard-test-{secrets.token_hex(4)}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        for command in ("link add switch type bridge", f"address add {SERVER_ADDRESS}/24 dev switch"):
            _ip(name, command)
        # A bridge would take the address of one of its ports, and change it when that port leaves.
        _ip(name, "link set switch address 02:00:00:00:00:fe up")
        _ip(name, "link set lo up")
        with open("/proc/thread-self/ns/net") as outside, open(f"/run/netns/{name}") as inside:
            _enter(inside)
            try:
                yield name
            finally:
                _enter(outside)
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ip(namespace, command):
    subprocess.run(["ip", "-n", namespace, *command.split()], check=True)
