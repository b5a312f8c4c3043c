"""The gateway, shells and forwarded ports, into containers on other hosts."""

import socket

import pytest
import requests

import gpuyard
from agents.runtimes.docker.host_programs import HostPrograms
from agents.runtimes.docker.sockets import ContainerSockets
from agents.runtimes.ports import connect_to_loopback
from tests.client.terminal import Terminal
from tests.support.gateway import wait_for_service
from tests.support.stack import PATIENCE_S, wait_until

pytestmark = pytest.mark.docker
SERVE = "echo rank-$GPUYARD_NODE_RANK >index.html; httpd -f -p 127.0.0.1:${GPUYARD_SERVICE_PORT:-8080}"
SMALL = {"cpus": 0.25, "memory": "64MB"}


@pytest.fixture
def sdk(cluster_stack):
    with gpuyard.Client(cluster_stack.url, cluster_stack.token) as client:
        yield client


def test_each_rank_is_reached_on_its_own_loopback(cluster_stack, sdk, tmp_path):
    cluster_stack.api("PUT", "projects/default/secrets/KEY", {"value": "it's secret"})
    job = cluster_stack.submit(command=SERVE, port=8080, secrets=["KEY"], resources=SMALL | {"nodes": 2})
    url = wait_for_service(cluster_stack, job)
    assert cluster_stack.request("GET", url).text == "rank-0\n"
    with sdk.port_forward(job, 8080, rank=1) as forward:
        assert requests.get(f"http://127.0.0.1:{forward.port}/").text == "rank-1\n"

    data = bytes(range(256)) * 10_000
    done = sdk.exec(job, 'cat; echo "$(hostname) $(whoami) $PWD $KEY" >&2; exit 9', input=data, rank=1)
    assert sdk.exec(job, "echo $GPUYARD_PORT").stdout == b"29500\n"
    assert (done.exit_code, done.stderr) == (9, b"rank-1 gpuyard /gpuyard/work it's secret\n")
    assert done.stdout == data

    size = {"LINES": "31", "COLUMNS": "97"}
    with Terminal("exec", job, env=cluster_stack.client_env | size, cwd=tmp_path) as shell:
        shell.expect("$ ")
        shell.type("stty size; sleep 601\n")
        shell.expect("31 97")
        wait_until(lambda: b"sleep 601" in sdk.exec(job, ["ps"]).stdout, "its command")
    wait_until(lambda: b"sleep 601" not in sdk.exec(job, ["ps"]).stdout, "the shell's command to be hung up")

    host = cluster_stack.hosts_of(job)[0]
    (container,) = host.containers(job)
    assert container["Ports"] == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host.address, 8080))

    # An agent that is not root cannot step into the container's network.
    sockets = ContainerSockets(HostPrograms(host.engine.api, "test"), container["Id"], tmp_path / "sockets")
    for _ in range(2):
        with connect_to_loopback(lambda family: sockets.make("/out-of-reach", family), 8080, 30) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert connection.makefile("rb").read().endswith(b"rank-0\n")
    sockets.close()

    host.agent.kill()
    with pytest.raises(gpuyard.ApiError, match=f"The agent on {host.name} does not answer"):
        sdk.exec(job, "true")
    host.agent.start()
    wait_until(lambda: cluster_stack.request("GET", url).text == "rank-0\n", "the new agent to carry requests")


@pytest.mark.browser
def test_with_no_dns_a_browser_finds_each_job_on_an_origin_of_its_own(cluster_stack, browser):
    jobs = [cluster_stack.submit(command=SERVE, port=8080, resources=SMALL) for _ in range(2)]
    with browser.new_context(base_url=cluster_stack.url) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page, origins = context.new_page(), set()
        page.goto("/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(cluster_stack.password)
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="Overview").wait_for()
        for job in jobs:
            page.goto(f"/jobs/{job}/open/")
            page.get_by_text("rank-0").wait_for()
            origins.add(page.url)
            assert page.evaluate("document.cookie") == ""
            page.evaluate("document.cookie = 'planted=1; path=/'")
            assert "planted" not in [cookie["name"] for cookie in context.cookies(cluster_stack.url)]
            page.evaluate("document.cookie = 'planted=; path=/; max-age=0'")
    assert len(origins) == 2
