"""What only the process runtime does."""

import os
import shutil
import sys
from itertools import count
from unittest.mock import Mock

import psutil
import pytest

from agents.files.storage import Storage
from agents.files.workspace import Workspace
from agents.protocol import Action, Ending
from agents.runtimes.nursery import MOST_KEPT
from agents.runtimes.process import ProcessDriver
from tests.agents.rig import until


@pytest.fixture(scope="module")
def runtime():
    return "process"


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_sees_its_gpus_by_uuid_and_hears_of_an_image_only_if_it_asked_for_one(yard):
    command = 'echo "[$CUDA_VISIBLE_DEVICES$GPUYARD_IMAGE_REQUESTED]"'
    plain = yard.submit(command, env={"CUDA_VISIBLE_DEVICES": "0"})
    asking = yard.submit(command, gpus=["GPU-a", "GPU-b"], env={"GPUYARD_IMAGE_REQUESTED": "1"}, image="pytorch")
    assert (plain.ended().exit_code, plain.texts()) == (0, ["[]"])
    assert (asking.ended().exit_code, asking.texts("stdout")) == (0, ["[GPU-a,GPU-b]"])
    assert asking.texts("system") == ["This node runs jobs as plain processes, so the image pytorch is not used."]


def test_a_job_without_a_command_cannot_start(yard):
    assert yard.submit().ended().ending is Ending.START_FAILED


def test_no_child_outlives_its_job(yard):
    job = yard.submit("setsid sleep 300 & echo $!")
    assert job.ended().exit_code == 0
    assert is_gone(job.texts()[0])


def test_a_programs_own_workers_are_left_for_it_to_stop(yard):
    program = """
import signal, subprocess, time
worker = subprocess.Popen(["sleep", "300"])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready")
signal.sigwait([signal.SIGTERM])
time.sleep(0.3)
print(worker.poll())
"""
    job = yard.submit(f"{sys.executable} train.py; true", files={"train.py": program}).printed("ready")
    job.action = Action.STOP
    job.ended()
    assert job.texts() == ["ready", "None"]


def test_a_job_whose_supervisor_is_killed_is_ended_and_reported(yard):
    job = yard.submit("echo $PPID $$; exec sleep 300")
    supervisor, program = until(job.texts)[0].split()
    psutil.Process(int(supervisor)).kill()
    assert job.ended().ending is Ending.VANISHED
    until(lambda: is_gone(program))


def test_python_resolves_on_a_host_that_has_only_python3(tmp_path, monkeypatch):
    (tmp_path / "python3").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path))
    driver = ProcessDriver(tmp_path)
    driver.close()
    assert os.spawnl(os.P_WAIT, shutil.which("python", path=driver.path), "python", "-c", "raise SystemExit(7)") == 7


def test_supervisors_are_forked_and_outlive_what_forked_them(yard):
    first = yard.submit("echo $PPID; exec sleep 300")
    supervisor = psutil.Process(int(until(first.texts)[0]))
    nursery = supervisor.parent()
    assert "agents.runtimes.nursery" in " ".join(nursery.cmdline())
    nursery.kill()
    until(lambda: is_gone(nursery.pid))
    assert yard.submit("exit 3").ended().exit_code == 3
    assert not is_gone(supervisor.pid)


@pytest.fixture
def supervise(tmp_path, yard):
    """Starts a command through a driver of the test's own, and returns its `Process` and its supervisor."""
    driver, numbers = ProcessDriver(tmp_path), count()
    launch = yard.submit("true").launch

    def start(command, *, wait=True):
        workspace = Workspace(tmp_path / str(next(numbers)))
        workspace.create()
        workspace.make_job_folders()
        job = driver.container(1, launch.model_copy(update={"command": command}), workspace, Mock())
        job.prepare(Storage(checkpoint=tmp_path, volumes=[], created=[]), None, None)
        job.start()
        if wait:
            job.wait()
        return job, psutil.Process(int((workspace.control / "started").read_text().split()[0]))

    start.driver = driver
    yield start
    driver.close()


def is_waiting_for_a_job(supervisor):
    return supervisor.num_fds() == 3 and supervisor.status() == psutil.STATUS_SLEEPING


def test_a_supervisor_takes_further_jobs_and_keeps_nothing_of_the_last(supervise):
    burn = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.5: pass'; echo done; sleep 300 &"
    _, supervisor = supervise(burn)
    until(lambda: is_waiting_for_a_job(supervisor))
    job, again = supervise("exec sleep 300", wait=False)
    assert again == supervisor
    assert len(job.usage().pids) == 1
    assert job.usage().cpu_s < 0.25
    assert supervise("exit 4")[1] != supervisor
    job.kill()
    assert job.wait().code == 137
    assert job.usage() is None


def test_a_waiting_supervisor_that_was_killed_costs_no_job(supervise):
    _, supervisor = supervise("true")
    until(lambda: is_waiting_for_a_job(supervisor))
    supervisor.kill()
    assert supervise("exit 4")[0].wait().code == 4


def test_a_supervisor_that_was_stopped_holds_up_neither_its_job_nor_the_next(supervise):
    job, supervisor = supervise("kill -STOP $PPID; exit 3", wait=False)
    try:
        until(lambda: not job.is_running())
        assert job.wait().code == 3
        until(lambda: is_waiting_for_a_job(supervisor))
        supervisor.suspend()
        assert supervise("exit 4")[0].wait().code == 4
    finally:
        supervisor.kill()


def test_supervisors_past_the_most_end_with_their_jobs_and_the_rest_with_the_agent(supervise):
    jobs, supervisors = zip(*(supervise("exec sleep 300", wait=False) for _ in range(MOST_KEPT + 2)), strict=True)
    for job in jobs[1:]:
        job.kill()
        job.wait()
    until(lambda: all(is_gone(it.pid) for it in supervisors[MOST_KEPT:]))
    assert not any(is_gone(it.pid) for it in supervisors[:MOST_KEPT])
    supervise.driver.close()
    until(lambda: all(is_gone(it.pid) for it in supervisors[1:]))
    assert jobs[0].is_running()
    jobs[0].kill()
    until(lambda: is_gone(supervisors[0].pid))
