"""Volumes and data sets as real containers see them."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest

from agents.runtimes.docker.host_programs import HostPrograms
from agents.volumes.clerks import run_in_engine
from gpuyard import Client
from tests.agents.end_to_end.pool import containers, gate
from tests.support.stack import wait_until

pytestmark = pytest.mark.docker


@pytest.fixture
def client(docker_stack):
    with Client(docker_stack.url, docker_stack.token, project="default") as opened:
        yield opened


def test_a_writer_is_stopped_at_the_quota_and_its_owner_gets_back_under(docker_stack, client):
    client.create_volume("small", quota="4MB")
    mounted = {"volumes": {"small": "/data"}}
    writer = docker_stack.run("while sleep 0.2; do head -c 500000 /dev/urandom >>/data/big; done", **mounted)
    assert docker_stack.wait_for_job(writer, "failed")["reason"] == "volume_full"
    reader = docker_stack.run("test -s /data/big && ! touch /data/more", **mounted)
    docker_stack.wait_for_job(reader, "succeeded")
    assert any("over its quota" in line["text"] for line in docker_stack.all(f"jobs/{reader}/logs"))
    client.volume_files("small").rm("big")
    wait_until(lambda: not client.volume("small").over_quota, "the volume to have room")
    docker_stack.wait_for_job(docker_stack.run("touch /data/more", **mounted), "succeeded")
    client.delete_volume("small")
    wait_until(lambda: not (docker_stack.data / "storage/volumes/default/small").exists(), "its folder to go")


def test_a_job_keeps_an_encrypted_volume_over_an_agent_s_restart_and_cannot_write_to_a_data_set(
    docker_stack, client, engine, tmp_path
):
    def open_vaults():
        return [
            line
            for line in Path("/proc/mounts").read_text().splitlines()
            if f" {docker_stack.data}/agent/vaults/" in line
        ]

    (tmp_path / "given").write_text("marked-upload\n")
    client.create_volume("vault", encrypted=True)
    client.publish_data_set("corpus", everyone=True)
    files = client.volume_files("vault")
    files.put(tmp_path / "given")
    client.data_set_files("corpus").put(tmp_path / "given")
    (docker_stack.data / "storage/datasets/corpus").chmod(0o777)  # So that only the mount is in the way.
    command = (
        "set -e; cmp /vault/given /corpus/given; touch /corpus/new && exit 9; echo marked-before >>/vault/given; "
        f"ln -s /etc/passwd /vault/link; echo waiting; {gate('go')}; echo marked-after >>/vault/given"
    )
    job_id = docker_stack.run(command, volumes={"vault": "/vault", "corpus": "/corpus"})
    docker_stack.wait_for_line(job_id, "waiting")
    assert any("Read-only file system" in line for line in docker_stack.job_log(job_id))

    script = "from projects.crypto import decrypt; print(decrypt(Volume.objects.get(name='vault').key_ciphertext))"
    key = docker_stack.manage("shell", "-c", script).stdout.split()[-1]
    on_disk = [
        path for folder in ("agent/members", "storage", "logs") for path in (docker_stack.data / folder).rglob("*")
    ]
    assert len(key) == 43
    assert not any(key.encode() in path.read_bytes() for path in on_disk if path.is_file())
    assert key not in json.dumps(containers(engine, job_id))

    work, agent = docker_stack.work_folder(), docker_stack.children()["agent"]
    agent.send_signal(signal.SIGKILL)
    wait_until(lambda: docker_stack.children().get("agent", agent).pid != agent.pid, "a new agent")
    route = "projects/default/volumes/vault/files"
    wait_until(lambda: docker_stack.request("GET", route).ok, "its door")
    assert len(open_vaults()) == 1
    (work / "go").touch()
    docker_stack.wait_for_job(job_id, "succeeded")
    assert b"".join(files.read("given")) == b"marked-upload\nmarked-before\nmarked-after\n"
    assert docker_stack.request("GET", "projects/default/volumes/vault/download?path=link").status_code == 400
    stored = (docker_stack.data / "storage/volumes/default/vault").iterdir()
    assert not any(b"marked" in path.read_bytes() for path in stored if not path.is_symlink())
    wait_until(lambda: not open_vaults(), "the volume to be closed")


def test_an_agent_that_is_not_root_runs_its_clerk_through_the_engine(engine, tmp_path):
    os.chown(tmp_path, 20_001, 20_001)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        orders = {"action": "make_folder", "path": "a/b", "uid": 20_001}
        run_in_engine(HostPrograms(engine.api, "clerks"), tmp_path, orders, theirs)
        assert json.loads(ours.recv(2**16)[5:])["done"]
    assert (tmp_path / "a/b").stat().st_uid == 20_001
