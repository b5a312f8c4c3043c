"""A real agent runs CUDA programs as plain processes, on a GPU that nothing else uses."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agents.probes.nvml import Nvml
from agents.protocol import Action
from tests.agents.rig import Agent, SmallServer, until

pytestmark = pytest.mark.gpu
PROGRAM = [sys.executable, str(Path(__file__).with_name("use_gpu.py"))]
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


class HeedfulServer(SmallServer):
    latest = None

    def _sync(self, request):
        self.latest = request
        return super()._sync(request)

    def member(self, job):
        return next((member for member in self.latest.telemetry.members if member.id == job.id), None)

    def card(self):
        return next(gpu for gpu in self.latest.telemetry.gpus if gpu.uuid == self.gpu)

    def faults(self):
        return [fault for fault in self.latest.faults if self.gpu in fault.gpus]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with closing(Nvml()) as nvml:
        whole = [card.uuid for card in nvml.cards() if not card.mig_mode]
    if not whole:
        pytest.skip("This machine has no whole NVIDIA GPU.")
    with closing(HeedfulServer()) as server:
        server.gpu = whole[0]
        with Agent(tmp_path_factory.mktemp("agent"), server.credentials(), "run", "--runtime=process") as server.agent:
            until(lambda: server.latest)
            yield server


def test_a_job_gets_its_gpu_and_the_memory_work_and_energy_there_are_its_own(host):
    job = host.submit(PROGRAM, gpus=[host.gpu], memory_mib=4_096).printed(host.gpu)
    reading = until(lambda: (it := host.member(job)) and (it.gpu_busy_s or 0) > 5 and it)
    assert host.card().utilisation > 0.5
    assert 1_024 <= reading.gpu_memory_used_mib <= host.card().memory_used_mib < 3_072
    assert host.faults() == []

    host.agent.touch(job, "stop")
    report = job.ended()
    assert report.exit_code == 0
    watts = report.totals.gpu_energy_j / (report.totals.gpu_busy_s + report.totals.gpu_idle_s)
    assert 5 < watts < 1_500


def test_a_job_that_leaves_its_gpu_alone_is_seen_idle(host):
    job = host.submit(["sleep", "300"], gpus=[host.gpu])
    until(lambda: (it := host.member(job)) and (it.gpu_idle_s or 0) > 5)
    assert (host.card().utilisation, host.member(job).gpu_memory_used_mib) == (0, 0)
    job.action = Action.STOP
    job.ended()


def test_a_job_without_a_gpu_sees_none(host):
    job = host.submit(PROGRAM, memory_mib=4_096)
    assert job.ended().exit_code == 1
    assert job.texts() == [f"cuInit failed with {NO_DEVICE}"]


def test_a_gpu_is_out_of_service_while_a_stranger_uses_it(host, tmp_path):
    with subprocess.Popen(["env", f"CUDA_VISIBLE_DEVICES={host.gpu}", *PROGRAM], cwd=tmp_path) as stranger:
        try:
            [fault] = until(host.faults)
        finally:
            (tmp_path / "stop").touch()
    assert (fault.code, f"process {stranger.pid}" in fault.detail) == ("foreign_process", True)
    until(lambda: not host.faults())
