"""The guide's install with Compose, on a server that is also a GPU host. The Dockerfile is really built."""

import json
import re
import resource
import shutil
import tempfile
from pathlib import Path

import pytest
import requests

from tests.install import stand_ins
from tests.install.guide import Operator, commands_under, shell
from tests.install.units import Machine
from tests.support.cluster import SERVER_ADDRESS
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.namespaces import inside, ip, reached
from tests.support.stack import ROOT, clean_environment, wait_until
from tests.support.stand_in_gpus import stand_in_gpus

pytestmark = pytest.mark.docker


class Server:
    def __init__(self, folder, engine):
        self.folder, self.engine = folder, engine
        (folder / "docker/cli-plugins").mkdir(parents=True)
        (folder / "docker/cli-plugins/docker-compose").symlink_to(stand_ins.compose_program())
        self.env = clean_environment() | {
            "DOCKER_HOST": engine.url,
            "DOCKER_CONFIG": str(folder / "docker"),
            "GPUYARD_ETC": str(folder / "etc"),
            "GPUYARD_VAR": str(folder / "var"),
            "OPEN_FILES": str(min(65536, resource.getrlimit(resource.RLIMIT_NOFILE)[1])),
            "COMPOSE_DISABLE_ENV_FILE": "1",
        }

    def run(self, *commands):
        script = "\n".join(commands).replace("-v /etc/gpuyard:", "-v $GPUYARD_ETC:")
        return shell(script.replace("-v /var/lib/gpuyard:", "-v $GPUYARD_VAR:"), self.env)

    def compose(self, arguments):
        return self.run("cd deploy", f"docker compose {arguments}")


@pytest.fixture(scope="module")
def server():
    folder = Path(tempfile.mkdtemp(prefix="gpuyard-compose-"))
    folder.chmod(0o711)
    try:
        with DockerHost() as engine:
            ip(engine.namespace, "link add eth0 type bridge", f"address add {SERVER_ADDRESS}/24 dev eth0")
            ip(engine.namespace, "link set eth0 up")
            server = Server(folder, engine)
            base = re.search("ARG BASE=(.+)", (ROOT / "deploy/Dockerfile").read_text())[1]
            stand_ins.add_base(engine, base, folder)
            build, configure, *start = commands_under("With Compose")
            server.run(build, configure)
            services = json.loads(server.compose("config --format json"))["services"]
            stand_ins.add_servers(engine, base, {name: service["image"] for name, service in services.items()})
            try:
                server.printed = server.run(*start)
                yield server
            finally:
                print(server.compose("logs --tail 20"))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def test_only_the_guide_s_ports_are_open_to_the_network(server):
    ports = {"portal": 8443, "gateway": 18443, "redis": 6380, "postgres": 5432, "prometheus": 9090}

    def open_at(address):
        return reached(server.engine.namespace, {name: (address, port) for name, port in ports.items()})

    wait_until(lambda: open_at("127.0.0.1") == set(ports), "every server")
    assert open_at(SERVER_ADDRESS) == {"portal", "gateway", "redis"}


def test_a_job_runs_and_is_served_and_prometheus_sees_it(server):
    def gpus_in_prometheus():
        with requests.Session() as http:
            http.trust_env = False
            reply = http.get("http://127.0.0.1:9090/api/v1/query?query=sum(gpuyard_gpus)", timeout=60)
            rules = http.get("http://127.0.0.1:9090/api/v1/rules", timeout=60)
        return reply.ok and rules.json()["data"]["groups"] and [it["value"][1] for it in reply.json()["data"]["result"]]

    def walk():
        operator = Operator(server.folder / "etc/portal/ca.pem", server.printed)
        env = {"DOCKER_HOST": server.engine.url} | stand_in_gpus(server.folder / "gpus", 2)
        with Machine(server.folder / "host", env=env) as host:
            host.run(f"{operator.enrol_command()} --state /var/lib/gpuyard-agent")
            host.start("gpuyard-agent.service")
            operator.wait_for_nodes(1)
            command = "echo served >index.html; httpd -f -p 127.0.0.1:8000"
            page = operator.submit(busybox_image(server.engine), command, port=8000, resources={"gpus": 1})
            assert operator.call(page) == "served\n"
            wait_until(lambda: gpus_in_prometheus() == ["2"], "a scrape")

    inside(server.engine.namespace, walk)


def test_the_database_wants_tls_and_the_password_even_on_loopback(server):
    script = """
        psql "$DATABASE_URL" -Atc "SELECT 42"
        psql "$DATABASE_URL&sslmode=disable" -c "" 2>&1
        psql --no-password postgresql://gpuyard@127.0.0.1/gpuyard -c "" 2>&1; true
    """
    said = server.compose(f"exec -T web sh -c '{script}'")
    assert (said.split()[0], "no encryption" in said, "no password supplied" in said) == ("42", True, True), said


def test_grafana_s_user_can_read_what_its_settings_name(server):
    script = """
        cat "$GF_SERVER_CERT_FILE" "$GF_SERVER_CERT_KEY" /etc/grafana/provisioning/datasources/*.yml >/dev/null
        ls "$(sed -n "s/ *path: //p" /etc/grafana/provisioning/dashboards/*.yml)"
        echo "${#GF_SECURITY_ADMIN_PASSWORD}"
    """
    said = server.compose(f"exec -T grafana sh -ec '{script}'")
    assert said.split() == ["cluster.json", "finance.json", "queue.json", "32"]


def test_the_image_makes_a_backup_with_no_download(server):
    manage = "run --rm -e GPUYARD_BACKUP_PASSPHRASE=several-words-of-my-own manage"
    server.compose(f"{manage} backup /var/lib/gpuyard/backups/")
    assert [file.suffix for file in (server.folder / "var/backups").iterdir()] == [".backup"]
