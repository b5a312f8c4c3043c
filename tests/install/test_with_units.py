"""The guide's plain install, onto a server and three GPU hosts."""

import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from portal.install.env_file import with_settings
from portal.local.servers import Postgres
from portal.management.commands.serve import ROLES
from tests.install.guide import Operator, command_with, shell
from tests.install.units import UNITS, Machine, read_unit
from tests.support.cluster import open_switch, plug_in
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.services import running
from tests.support.stack import ROOT, wait_until
from tests.support.stand_in_gpus import stand_in_gpus

# Each rank serves its name, and fetches the next one's over the job's own network.
RING = """
mkdir www; echo "rank $GPUYARD_NODE_RANK" >www/index.html; httpd -p 7000 -h www
until timeout 10 wget -q -O - http://198.18.0.$(( (GPUYARD_NODE_RANK + 1) % 3 + 1 )):7000 2>/dev/null; do sleep 1; done
until [ -e /tmp/done ]; do sleep 0.2; done
"""


def test_the_target_starts_every_role():
    assert {f"gpuyard@{role}.service" for role in ROLES} <= set(read_unit("gpuyard.target")["Wants"])


@pytest.mark.docker
def test_systemd_accepts_the_units(tmp_path):
    def complaints():
        names = [file.name for file in tmp_path.iterdir()]
        done = subprocess.run(["systemd-analyze", "verify", *names], cwd=tmp_path, capture_output=True, text=True)
        return [line for line in done.stderr.splitlines() if "gpuyard" in line]  # It also reads the system's own.

    for file in UNITS.glob("gpuyard*.*"):
        # It wants each program to exist.
        (tmp_path / file.name).write_text(re.sub(r"(?<=ExecStart=)/\S+", "/bin/true", file.read_text()))
    assert complaints() == []
    with (tmp_path / "gpuyard-setup.service").open("a") as unit:
        unit.write("Restart=sometimes\n")
    assert complaints()


@pytest.mark.docker
def test_the_manuals_nightly_backup_starts_with_crons_path(tmp_path):
    def here(text):
        return re.sub("/usr/local/sbin|/opt/gpuyard/bin|/etc/gpuyard", str(tmp_path), text)

    manage = here((UNITS / "gpuyard-manage").read_text()).replace("--user gpuyard", "--user root")
    for name, script in {"gpuyard-manage": manage, "gpuyard-server": '#!/bin/sh\necho "$SETTING $1"\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "gpuyard.env").write_text("SETTING='read'\n")
    (line,) = re.findall(r"^0 2 \* \* \* root (.*)", (ROOT / "docs/backup.md").read_text(), re.MULTILINE)

    assert shell(here(line), {"PATH": "/usr/bin:/bin"}) == "read backup\n"


def database_of_a_plain_role(held, folder):
    """As the guide's createuser and createdb leave it: its owner is no superuser."""
    url = held.enter_context(running(Postgres(folder / "postgres", 5432, "owner", durable=False)))
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE ROLE plain LOGIN PASSWORD 'plain'")
        database.execute("CREATE DATABASE pool OWNER plain")
    return "postgresql://plain:plain@127.0.0.1/pool"


@pytest.mark.docker
def test_the_guide_leads_to_a_job_on_three_hosts_that_outlives_a_renewal():
    with ExitStack() as held:
        folder = Path(tempfile.mkdtemp(prefix="gpuyard-install-"))
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.chmod(0o711)
        engines = [held.enter_context(DockerHost()) for _ in range(3)]
        switch = held.enter_context(open_switch())
        database = database_of_a_plain_role(held, folder)

        server = held.enter_context(Machine(folder / "server"))
        here = " --folder /etc/gpuyard --user root"
        server.run(command_with(" configure ", "With systemd") + here + " --data /var/lib/gpuyard")
        settings = Path(server.place("/etc/gpuyard/gpuyard.env"))
        settings.write_text(with_settings(settings.read_text(), {"DATABASE_URL": database}))
        printed = server.run("/opt/gpuyard/bin/gpuyard-server setup", env_of="gpuyard-setup.service")
        server.start("gpuyard.target")
        operator = Operator(server.place("/etc/gpuyard/portal/ca.pem"), printed)

        for number, engine in enumerate(engines, 1):
            plug_in(engine, switch, number)
            image = busybox_image(engine)
            env = {"DOCKER_HOST": engine.url} | stand_in_gpus(folder / f"gpus-{number}", 2)
            host = held.enter_context(Machine(folder / f"host-{number}", namespace=engine.namespace, env=env))
            host.run(f"{operator.enrol_command()} --name host-{number} --state /var/lib/gpuyard-agent")
            host.run(f"echo \"GPUYARD_AGENT_RACK='r{number}'\" >/etc/gpuyard/agent.env")
            host.start("gpuyard-agent.service")
        operator.wait_for_nodes(3)
        wait_until(lambda: operator.status("/readyz") == 200, "the scheduler")
        assert sorted(node["rack"] for node in operator.api("GET", "nodes")["results"]) == ["r1", "r2", "r3"]

        ring = operator.submit(image, RING, resources={"nodes": 3, "gpus": 2})
        wait_until(lambda: len(operator.log(ring)) >= 3, lambda: operator.api("GET", f"jobs/{ring}"))
        page = operator.submit(image, "echo served >index.html; httpd -f -p 127.0.0.1:8000", port=8000)
        assert operator.call(page) == "served\n"

        server.run("/opt/gpuyard/bin/gpuyard-server configure" + here)
        server.stop()
        server.start("gpuyard.target")
        wait_until(lambda: operator.status("/readyz") == 200, "the restart")
        assert operator.call(page) == "served\n"
        for engine in engines:
            (rank,) = engine.api.containers(filters={"label": f"gpuyard.job={ring}"})
            engine.api.exec_start(engine.api.exec_create(rank["Id"], "touch /tmp/done"), detach=True)
        assert sorted(operator.log_of_success(ring)) == ["rank 0", "rank 1", "rank 2"]
        assert len(operator.api("GET", f"jobs/{ring}")["attempts"]) == 1
