"""What the web process and the gateway write as the portal goes away."""

import signal
from contextlib import suppress

import pytest
import requests

from portal.gateway.key import proxy_key
from portal.local.ports import free_port
from portal.local.readiness import own_session
from portal.tls.authority import Authority
from tests.roles.machines import two_machines
from tests.support.stack import PATIENCE_S, wait_until

pytestmark = pytest.mark.drill


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """The machine, whose web process was stopped while a client kept a connection to it."""
    folder, gateway = tmp_path_factory.mktemp("stopping"), f"127.0.0.1:{free_port()}"
    identity = Authority.of(folder / "tls").issue(["127.0.0.1"])
    (folder / "server.pem").write_text(identity.pem)
    (folder / "ca.pem").write_text(identity.authority_pem)
    given = {"GPUYARD_TLS_CERT": str(folder / "server.pem"), "GPUYARD_CA_FILE": str(folder / "ca.pem")}

    def status(url):
        with suppress(requests.ConnectionError):
            return session.get(url, timeout=PATIENCE_S).status_code

    with two_machines(folder, given) as plane, own_session(given["GPUYARD_CA_FILE"]) as session:
        machine = plane.first
        portal = machine.url.replace("http:", "https:")
        machine.env |= {"GPUYARD_PUBLIC_URL": portal, "GPUYARD_GATEWAY_LISTEN": gateway}
        machine.manage("setup").communicate()
        machine.serve("web", "gateway")
        wait_until(lambda: status(f"{portal}/readyz?role=gateway") == 200, "the gateway's receipt")
        assert status(f"https://{gateway}/jobs/1/") == 401
        machine.signal(signal.SIGTERM, "web")
        machine.children["web"].process.wait(PATIENCE_S)
        assert status(f"https://{gateway}/jobs/1/") == 500
        wait_until(lambda: "/routes" in machine.said("gateway"), "the gateway to miss its routes")
        yield machine


def test_a_clean_stop_is_no_error(stopped):
    assert stopped.children["web"].process.returncode == 0
    assert "ERROR" not in stopped.said("web")


def test_the_gateway_s_errors_do_not_hold_its_key(stopped):
    assert proxy_key(stopped.env["GPUYARD_SECRET_KEY"]) not in stopped.said("gateway")
