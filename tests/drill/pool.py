"""The drill's pool: a stack, and hosts with stand-in GPUs, a clock that can be wrong and a disk that can fill."""

import io
import signal
import time
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress

import psutil
import psycopg
import requests

from tests.drill.host_parts import Disk, SkewedClock
from tests.support.cluster import Cluster, Host, open_switch
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.stand_in_gpus import stand_in_gpus

GPUS_PER_HOST = 4
PROJECTS = ("default", "budgeted")
PATIENCE_S = 600
_SETTINGS = {"GPUYARD_NODE_LOST_AFTER_S": "20", "GPUYARD_GRACE_S": "5"}


def until(condition, what):
    """The condition's first true value. While the API or the database is away, it counts as false."""
    deadline, trouble = time.monotonic() + PATIENCE_S, ""
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (requests.RequestException, psycopg.OperationalError) as error:
            trouble = f" The last error was: {error}"
        time.sleep(0.25)
    raise AssertionError(f"Waited {PATIENCE_S} s in vain for {what() if callable(what) else what}.{trouble}")


class DrillHost(Host):
    def __init__(self, pool, number, engine):
        super().__init__(pool, number, engine)
        self.disk = Disk(self.agent.state, pool.data / "logs" / f"{self.name}.log")
        self.clock = SkewedClock(pool.folder / f"{self.name}.clock")
        gpus = stand_in_gpus(pool.folder / f"{self.name}.gpus", GPUS_PER_HOST)
        self.agent.environment |= gpus | self.clock.environment

    def stop_agent(self):
        with redirect_stdout(io.StringIO()):  # Its messages are among the stack's logs.
            self.agent.__exit__()

    def job_containers(self):
        return self.engine.api.containers(all=True, filters={"label": "gpuyard.job"})


class Pool(Cluster):
    def sql(self, query, *values):
        with psycopg.connect(self.setting("DATABASE_URL"), connect_timeout=10) as database:
            return database.execute(query, values).fetchall()

    def get(self, path):
        reply = self.request("GET", path)
        reply.raise_for_status()
        return reply.json()

    def await_heartbeats(self):
        """Until a tick and a round of metering have passed, which takes beat, Redis and both workers."""
        query, since = "SELECT name FROM scheduler_heartbeat WHERE at > to_timestamp(%s)", time.time()
        until(lambda: {("scheduler",), ("metering",)} <= set(self.sql(query, since)), "ticks and metering to go on")

    def node_state(self, host):
        return self.get(f"nodes/{host.name}")["state"]

    def witnesses(self, project):
        """The folder that the project's jobs see as /witness."""
        return self.folder / "shared/volumes" / project / "witness"

    @contextmanager
    def without(self, name, how=signal.SIGKILL):
        """Ends one of the stack's processes, and holds back the supervisor that would start it again."""
        victim = until(lambda: self.children().get(name), f"{name} to run")
        self.process.send_signal(signal.SIGSTOP)
        try:
            until(lambda: psutil.Process(self.process.pid).status() == "stopped", "the supervisor to stand still")
            victim.send_signal(how)
            until(lambda: not victim.is_running() or victim.status() == "zombie", f"{name} to end")
            yield victim
        finally:
            self.process.send_signal(signal.SIGCONT)
        until(lambda: self.children().get(name, victim) != victim, f"{name} to be started again")


@contextmanager
def open_pool(host_count):
    with ExitStack() as held:
        engines = [held.enter_context(DockerHost()) for _ in range(host_count)]
        pool = held.enter_context(Pool(held.enter_context(open_switch()), _SETTINGS))
        (pool.folder / "shared").mkdir(mode=0o711)
        pool.prepare(pool.folder / "shared")
        for number, engine in enumerate(engines, 1):
            host = DrillHost(pool, number, engine)
            pool.hosts[host.name] = host
            held.enter_context(host.disk)
            host.agent.start()
            held.callback(host.stop_agent)
            image = busybox_image(engine)
        pool.api("POST", "projects", {"slug": "budgeted"})
        pool.api("PUT", "projects/budgeted/budget", {"amount": "60", "hard": True})
        for project in PROJECTS:
            pool.api("PATCH", f"projects/{project}", {"default_image": image})
            pool.api("POST", f"projects/{project}/volumes", {"name": "witness", "storage": "shared"})
        for name in pool.hosts:
            pool.wait_for_node(name)
        pool.await_heartbeats()
        try:
            yield pool
        finally:
            with suppress(requests.RequestException):
                pool._end_jobs()
