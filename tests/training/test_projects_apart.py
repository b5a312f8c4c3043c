"""What a job on a real host reaches and leaves behind, with the real server, database and broker beside it."""

import base64
import io
import json
import socket
import subprocess
import tarfile
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
import redis

from agents.protocol import DOOR_PORT
from agents.state import load_credentials
from portal.local.programs import ensure_programs
from tests.agents.test_secrets import files_with
from tests.support.cluster import SERVER_ADDRESS
from tests.support.gateway import wait_for_service
from tests.support.images import busybox_image
from tests.support.namespaces import inside
from tests.support.stack import wait_until

pytestmark = pytest.mark.docker

SMALL = {"cpus": 0.25, "memory": "64MB"}
IMAGE = "gpuyard.test/busybox:1"


def probing(targets):
    """A command that prints one line: those of the targets that take a connection."""
    tries = "".join(f"(nc -w 2 {host} {port} -e true && echo {name}) & " for name, (host, port) in targets.items())
    return f"echo reached $( ({tries}wait) 2>/dev/null | sort)"


def line_for(*names):
    return " ".join(["reached", *sorted(names)])


@pytest.fixture
def on_one_host(cluster_stack):
    first, *others = cluster_stack.hosts.values()
    for host in others:
        cluster_stack.api("POST", f"nodes/{host.name}/cordon", {"reason": "A test"})
    yield first
    for host in others:
        cluster_stack.api("POST", f"nodes/{host.name}/return")


@pytest.fixture
def mirror(cluster_stack):
    """A server of the company's, beside the control plane."""
    with socket.create_server((SERVER_ADDRESS, 0), backlog=1024) as server:
        yield server.getsockname()
    cluster_stack.api("PUT", "projects/default/egress", {"mode": "open"})
    cluster_stack.api("PATCH", "isolation", {"opened": []})


def open_the_database(cluster):
    """The stack's listens on loopback. A company's is on the network, and so this one now is."""
    port = urlsplit(cluster.setting("DATABASE_URL")).port
    script = f"""echo 1 >/proc/sys/net/ipv4/conf/switch/route_localnet
        iptables -t nat -A PREROUTING -d {SERVER_ADDRESS} -p tcp --dport {port} -j DNAT --to-destination 127.0.0.1"""
    subprocess.run(["nsenter", f"--net=/run/netns/{cluster.switch}", "sh", "-ec", script], check=True)
    return port


def test_a_job_reaches_no_other_project_host_database_or_broker(cluster_stack, on_one_host, mirror):
    cluster, host, other_host = cluster_stack, on_one_host, cluster_stack.hosts["host-2"]
    cluster.api("POST", "projects", {"slug": "neighbour", "default_image": IMAGE})
    for project, volume in [("neighbour", "data"), ("neighbour", "theirs"), ("default", "data")]:
        cluster.api("POST", f"projects/{project}/volumes", {"name": volume, "storage": "shared"})
    serve = "echo private >/data/file; httpd -p 8000; hostname -i; sleep 600"
    theirs = cluster.submit(project="neighbour", command=serve, volumes={"data": "/data"}, resources=SMALL)
    (address,) = wait_until(lambda: cluster.job_log(theirs), "the neighbour's address")
    (their_file,) = (cluster.folder / "shared").glob("volumes/neighbour/data/file")

    with ExitStack() as held:
        service = held.enter_context(inside(host.engine.namespace, socket.create_server, ("", 0)))
        targets = {
            "api": (SERVER_ADDRESS, cluster.port),
            "mirror": mirror,
            "database": (SERVER_ADDRESS, open_the_database(cluster)),
            "broker": (SERVER_ADDRESS, urlsplit(cluster.setting("REDIS_URL")).port),
            "host": (host.address, service.getsockname()[1]),
            "other-host": (other_host.address, DOOR_PORT),
            "neighbour": (address, 8000),
        }
        looks = f"{probing(targets)}; ls /data; cat {their_file} /data/../data/file 2>&1 | grep -c 'No such'"
        ours = cluster.submit(command=looks, volumes={"data": "/data"}, resources=SMALL)
        friend = cluster.submit(project="neighbour", command=looks, volumes={"data": "/data"}, resources=SMALL)

        # The host itself reaches every one of them.
        engine = host.engine.api
        settings = engine.create_host_config(network_mode="host")
        control = engine.create_container(
            busybox_image(host.engine), ["sh", "-c", probing(targets)], host_config=settings
        )
        held.callback(engine.remove_container, control, force=True)
        engine.start(control)
        engine.wait(control)
        assert engine.logs(control).decode().strip() == line_for(*targets)

        for job in (ours, friend):
            cluster.wait_for_job(job, "succeeded")
        assert cluster.job_log(ours) == [line_for("api", "mirror"), "2"]
        assert cluster.job_log(friend) == [line_for("api", "mirror", "neighbour"), "file", "1"]
        asked = {"project": "default", "command": "true", "volumes": {"theirs": "/data"}}
        assert "has no volume" in cluster.request("POST", "jobs", json=asked).json()["detail"]

        # Rules reach a job that runs, and hold while its agent is away.
        watcher = cluster.submit(command=f"while :; do {probing(targets)}; done", resources=SMALL)

        def comes_to(*names):
            seen = len(cluster.job_log(watcher))
            wait_until(lambda: line_for(*names) in cluster.job_log(watcher)[seen:], f"it to reach just {names}")

        comes_to("api", "mirror")
        cluster.api("PATCH", "isolation", {"opened": ["0.0.0.0/0"]})
        comes_to("api", "mirror", "host", "other-host")
        cluster.api(
            "PUT", "projects/default/egress", {"mode": "allow-list", "allow": ["{}:{}".format(*targets["host"])]}
        )
        comes_to("api", "host")
        seen = len(cluster.job_log(watcher))
        host.agent.kill()
        host.agent.start()
        wait_until(lambda: len(cluster.job_log(watcher)) > seen + 2, "three more tries")
        assert set(cluster.job_log(watcher)[seen:]) == {line_for("api", "host")}


def test_with_no_egress_a_gang_still_meets_and_is_served(cluster_stack, mirror):
    cluster_stack.api("PUT", "projects/default/egress", {"mode": "none"})
    targets = {"api": (SERVER_ADDRESS, cluster_stack.port), "mirror": mirror}
    command = f"""echo rank-$GPUYARD_NODE_RANK >index.html; httpd -p 8080; {probing(targets)}
        until wget -qO- http://rank-$((1 - GPUYARD_NODE_RANK)):8080/ 2>/dev/null; do sleep 0.2; done; sleep 600"""
    job = cluster_stack.submit(command=command, port=8080, resources=SMALL | {"nodes": 2})
    assert cluster_stack.request("GET", wait_for_service(cluster_stack, job)).text == "rank-0\n"
    wait_until(lambda: len(cluster_stack.job_log(job)) == 4, "both ranks' lines")
    assert sorted(cluster_stack.job_log(job)) == ["rank-0", "rank-1", line_for("api"), line_for("api")]


def test_a_host_s_credentials_reach_only_its_own_queue_and_jobs(cluster_stack, on_one_host):
    ours, theirs = (load_credentials(host.agent.state) for host in (on_one_host, cluster_stack.hosts["host-2"]))
    job = cluster_stack.submit(command="echo ready; sleep 600", resources=SMALL)
    cluster_stack.wait_for_line(job, "ready")
    member = on_one_host.containers(job)[0]["Labels"]["gpuyard.member"]

    def answers(credentials):
        key = cluster_stack.request("POST", f"/agent/v1/members/{member}/key", token=credentials.token)
        with suppress(redis.exceptions.NoPermissionError), redis.Redis.from_url(credentials.broker_url) as broker:
            return key.status_code, broker.llen(ours.key_prefix + ours.queue) >= 0
        return key.status_code, False

    assert (answers(ours), answers(theirs)) == ((200, True), (404, False))
    assert cluster_stack.request("GET", f"jobs/{job}", token=theirs.token).status_code == 401


def test_an_upload_s_links_lead_nowhere_on_the_host(cluster_stack, on_one_host, tmp_path):
    (outside := tmp_path / "outside").write_text("the host's")

    def upload(*entries):
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
            for name, target in entries:
                entry = tarfile.TarInfo(name)
                entry.type, entry.linkname = (tarfile.SYMTYPE, target) if target else (tarfile.REGTYPE, "")
                tar.addfile(entry)
        headers = {"Content-Type": "application/gzip"}
        return cluster_stack.request("POST", "uploads?project=default", data=archive.getvalue(), headers=headers).json()

    def run(command, *entries):
        job = {"project": "default", "command": command, "resources": SMALL}
        return cluster_stack.api("POST", f"jobs?upload={upload(*entries)['id']}", job)["id"]

    for entry in [("link", str(outside)), ("../outside", None)]:
        assert "leads outside" in upload(entry)["detail"]
    # As text this stays inside, so the server takes it. Followed on a disk, it leads out.
    way_out = [("here", "."), ("out", "here/" * 20 + "../" * 20 + str(tmp_path).lstrip("/"))]
    reader = run(f"cat out/outside || echo kept >kept; ln -s {outside} file; ln -s {tmp_path} folder", *way_out)
    writer = run("true", *way_out, ("out/outside", None))
    cluster_stack.wait_for_job(reader, "succeeded")
    assert [output["path"] for output in cluster_stack.all(f"jobs/{reader}/outputs")] == ["kept"]
    assert cluster_stack.wait_for_job(writer, "failed")["reason"] == "start_failed"
    assert (outside.read_text(), outside.stat().st_uid) == ("the host's", 0)


def test_a_marked_secret_is_nowhere_but_in_its_job(cluster_stack, on_one_host):
    cluster, engine = cluster_stack, on_one_host.engine
    mark, plain = "marked0secret0value0of0a0job", "marked0plain0value0of0a0job"
    broker, heard = redis.Redis.from_url(cluster.setting("REDIS_URL")), []

    def listen(monitor):
        for command in monitor.listen():
            heard.append(command["command"])
            if "the end" in heard[-1]:
                return

    with broker.monitor() as monitor:
        (listener := threading.Thread(target=listen, args=[monitor], daemon=True)).start()
        cluster.api("PUT", "projects/default/secrets/MARKED", {"value": f"{mark}\nsecond-{mark}"})
        refused = cluster.request("PUT", "projects/default/secrets/not a name", json={"value": mark})
        command = 'echo ${#MARKED}; echo "[$MARKED]"; echo "$MARKED" | tail -n1 >&2; printf "$MARKED\\r"; '
        command += "until [ -e go ]; do sleep 0.1; done; exit 3"
        job = cluster.submit(command=command, secrets=["MARKED"], env={"PLAIN": plain}, resources=SMALL)
        cluster.wait_for_line(job, "[***]")

        def look():
            dump = subprocess.check_output([ensure_programs() / "pg_dump", cluster.setting("DATABASE_URL")], text=True)
            containers = [engine.api.inspect_container(it) for it in on_one_host.containers(job)]
            replies = [cluster.api("GET", f"jobs/{job}"), *map(cluster.all, (f"jobs/{job}/logs", "audit"))]
            return {"dump": dump, "inspect": json.dumps(containers), "api": json.dumps(replies) + refused.text}

        def on_disk(text):
            return [file for folder in (cluster.data, on_one_host.agent.state) for file in files_with(text, folder)]

        during = look()
        assert all(plain in text for text in during.values())
        assert any(file.endswith("member.json") for file in on_disk(plain))
        assert on_disk(mark) == []
        member = on_one_host.containers(job)[0]["Labels"]["gpuyard.member"]
        (on_one_host.agent.state / f"members/{member}/work/go").touch()
        assert cluster.wait_for_job(job, "failed")["exit_code"] == 3
        broker.echo("the end")
        listener.join()

    assert sorted(cluster.job_log(job)) == ["***", "***", str(2 * len(mark) + 8), "[***]"]
    assert any("agents.sync" in command for command in heard)
    # Celery's messages have their bodies in base 64, where a text has three spellings, by where it starts.
    encoded = [base64.b64encode(b"x" * shift + mark.encode())[4:-4].decode() for shift in range(3)]
    for text in [*during.values(), *look().values(), "".join(heard)]:
        assert not any(form in text for form in (mark, mark.encode().hex(), *encoded))
    assert on_disk(mark) == []
