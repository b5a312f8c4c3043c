from contextlib import closing
from types import SimpleNamespace

import pytest

from agents.housekeeping import Housekeeper
from agents.monitor import Monitor
from agents.node import Node
from agents.options import Options
from agents.protocol import Action, Phase
from agents.runtimes.docker.driver import DockerDriver
from agents.runtimes.host import HostRuntime
from agents.server import Server
from tests.agents.rig import Agent, SmallServer, until
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image


@pytest.fixture(scope="package")
def engine():
    with DockerHost() as host:
        yield host


@pytest.fixture
def small_server():
    with closing(SmallServer()) as server:
        yield server


@pytest.fixture(scope="module", params=["process", pytest.param("docker", marks=pytest.mark.docker)])
def runtime(request):
    """A module that is about one runtime overrides this."""
    return request.param


@pytest.fixture(scope="module")
def yard(request, runtime, tmp_path_factory):
    """A small server with a running agent, as `yard.agent`. A module's tests share them."""
    with closing(SmallServer()) as server:
        environment = {"AGENTS_OWN_SECRET": "not for jobs"}
        if runtime == "docker":
            host = request.getfixturevalue("engine")
            server.image, environment["DOCKER_HOST"] = busybox_image(host), host.url
        state = tmp_path_factory.mktemp("agent")
        with Agent(state, server.credentials(), "run", "--runtime", runtime, environment=environment) as server.agent:
            yield server
        assert "Exception in thread" not in server.agent.output()


@pytest.fixture
def storage(tmp_path):
    """The root of a storage that the yard's agent reaches."""
    return tmp_path


@pytest.fixture
def start(engine, small_server, tmp_path, monkeypatch):
    """Starts an agent whose parts run in this process, on the real engine."""
    small_server.image = busybox_image(engine)
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    agents = []

    def start(**given):
        options, server = Options(min_free_disk=0, **given), Server(small_server.url, "t")
        driver = DockerDriver(tmp_path, "node", options)
        runtime = HostRuntime(tmp_path, server, driver)
        monitor = Monitor(tmp_path, driver, runtime.holdings, options)
        node = Node("node", server, runtime, monitor, lambda _: None, firewall=driver.firewall)
        monitor.look()
        agent = SimpleNamespace(driver=driver, monitor=monitor, chores=Housekeeper(tmp_path, driver, runtime, options))
        agent.until = lambda condition: until(lambda: node.sync() and condition())
        agent.ended = lambda job: agent.until(lambda: job.phase is Phase.EXITED and job.report)
        agents.append(agent)
        return agent

    yield start
    for job in small_server.jobs.values():
        job.action = Action.STOP
        agents[-1].ended(job)
