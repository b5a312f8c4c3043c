"""Devices, images, readings and health with a real engine. The agent's parts run in this process."""

import os
import stat
import time
from contextlib import closing

import pytest
import time_machine
from click.testing import CliRunner

from agents.cli import main
from agents.probes import rdma
from agents.protocol import Action, Ending, Phase
from agents.runtimes.docker import pull
from agents.runtimes.docker.owner import EngineOwner
from tests.agents.rig import until
from tests.support.registry import LOGIN, Registry

pytestmark = pytest.mark.docker


def test_cdi_and_rdma_devices_reach_the_container_s_settings(start, small_server, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(rdma, "DEVICES", tmp_path / "infiniband")
    rdma.DEVICES.mkdir()
    for name in ("uverbs0", "rdma_cm", "umad0", "issm0"):
        os.mknod(rdma.DEVICES / name, stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
    agent = start(cdi=True, rdma=True)
    job = small_server.submit("true", gpus=["GPU-a", "MIG-b"], action=Action.PREPARE)
    agent.until(lambda: job.phase is Phase.READY)
    [container] = engine.api.containers(all=True, filters={"label": f"gpuyard.member={job.id}"})
    details = engine.api.inspect_container(container["Id"])
    settings = details["HostConfig"]
    [request] = settings["DeviceRequests"]
    assert (request["Driver"], request["DeviceIDs"]) == ("cdi", ["nvidia.com/gpu=GPU-a", "nvidia.com/gpu=MIG-b"])
    assert [os.path.basename(device["PathInContainer"]) for device in settings["Devices"]] == ["uverbs0", "rdma_cm"]
    assert {"Name": "memlock", "Soft": -1, "Hard": -1} in settings["Ulimits"]
    assert (settings["ShmSize"], "NCCL_CUMEM_HOST_ENABLE=0" in details["Config"]["Env"]) == (256 * 2**20, True)


def test_a_private_image_is_pulled_for_its_project_alone_and_in_time_pruned(start, small_server, engine, monkeypatch):
    monkeypatch.setattr(pull, "FIRST_NEWS_S", 0.1)
    agent = start()
    with closing(Registry(engine)) as registry:
        job = small_server.submit("true", image=registry.image, registry_login=LOGIN)
        agent.until(lambda: job.report and "0 of 1 layers ready" in job.report.pulling)
        registry.flowing.set()
        assert agent.ended(job).exit_code == 0
        stranger = agent.ended(small_server.submit("true", image=registry.image, project="speech"))
        assert (stranger.ending, "another project's login" in stranger.detail) == (Ending.IMAGE_UNAVAILABLE, True)

    def held_after(days, needs_room):
        with time_machine.travel(time.time() + days * 86_400):
            agent.driver.prune_images(14 * 86_400, lambda: needs_room)
        return {tag for image in engine.api.images() for tag in image["RepoTags"] or ()}

    assert registry.image in held_after(0, needs_room=True) & held_after(13, needs_room=False)
    assert held_after(15, needs_room=False) & {registry.image, small_server.image} == {small_server.image}


def test_a_container_s_use_is_measured_and_its_scratch_is_capped(start, small_server):
    agent = start(max_scratch=15 / 1024)
    write = "dd if=/dev/zero bs=1M count=10 2>/dev/null of="
    modest = small_server.submit(f"{write}a; {write}/dev/shm/b; echo done; while :; do :; done", cpu_milli=100)
    greedy = small_server.submit(f"{write}a; {write}/tmp/b; echo done; sleep 300")
    agent.until(lambda: all(job.texts() and job.phase is Phase.RUNNING for job in (modest, greedy)))

    def reading():
        agent.monitor.look()
        return next(
            (each for each in agent.monitor.findings().telemetry.members if each.id == modest.id and each.cpus), None
        )

    used = until(reading)
    assert (10 <= used.memory_used_mib < 256, used.sent_bytes is None, used.gpu_energy_j) == (True, False, None)
    agent.chores.cap_scratch()
    assert (agent.ended(greedy).ending, modest.phase) == (Ending.DISK_LIMIT, Phase.RUNNING)
    assert greedy.report.detail == "It wrote more than 0.015 GiB to its node's own disk."


def test_a_short_job_s_egress_arrives_with_its_end(start, small_server):
    agent = start()  # It does not look again, so no reading is taken while the jobs run.
    receiver = small_server.submit("hostname -i; nc -l -p 9000 -e sh -c 'cat >/dev/null'")
    address = agent.until(lambda: receiver.texts("stdout"))[0]
    sender = small_server.submit(f"until head -c 5000000 /dev/zero | nc {address} 9000; do sleep 0.1; done; exit 3")
    assert agent.ended(sender).exit_code == 3
    assert 5_000_000 < sender.report.totals.egress_bytes < 5_500_000
    assert agent.ended(receiver).totals.egress_bytes < 500_000


def test_an_agent_that_is_not_root_measures_a_project_s_folder_through_the_engine(start, tmp_path):
    (folder := tmp_path / "volume").mkdir(mode=0o700)
    (folder / "data").write_bytes(os.urandom(3 * 2**20))
    os.chown(folder, 20_001, 20_001)
    assert EngineOwner(start().driver.programs).size_of(folder) // 2**20 == 3


def test_an_engine_that_does_not_answer_is_a_fault_of_the_node(start, engine, tmp_path, monkeypatch):
    socket = tmp_path / "engine.sock"
    socket.symlink_to(engine.socket)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{socket}")
    agent = start()
    assert agent.monitor.findings().faults == []
    report = CliRunner().invoke(main, ["doctor", "--state", str(tmp_path)]).output
    assert f"Docker {engine.api.version()['Version']}" in report
    assert "live-restore" in report
    assert "iptables is installed" in report
    socket.unlink()
    agent.driver._impatient_api.close()  # A dead engine would have dropped the connection.
    agent.monitor.look()
    assert [(fault.code, fault.gpus) for fault in agent.monitor.findings().faults] == [("engine_down", [])]
