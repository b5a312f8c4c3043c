"""What only the Docker runtime does, on a real engine."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest

from agents.protocol import Action, Ending, Phase
from tests.agents.rig import UID, Agent, until
from tests.support.images import busybox_image, pytorch_image

pytestmark = pytest.mark.docker

LAUNCHER = """
import signal, subprocess, sys, time
worker = subprocess.Popen(["sleep", "300"])
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
print("ready")
while not signals:
    time.sleep(0.05)
time.sleep(1.5)
print(f"saved after {len(signals)} signal, worker alive: {worker.poll() is None}")
"""


@pytest.fixture(scope="module")
def runtime():
    return "docker"


def container_of(engine, job):
    (found,) = engine.api.containers(all=True, filters={"label": f"gpuyard.member={job.id}"})
    return engine.api.inspect_container(found["Id"])


def stop(*jobs):
    for job in jobs:
        job.action = Action.STOP
    for job in jobs:
        job.ended()


def test_a_container_is_unprivileged_and_limited(yard, engine):
    looks = "whoami; id -u; id -g; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; echo $NVIDIA_VISIBLE_DEVICES"
    job = yard.submit(
        f"{looks}; echo ready; sleep 300", gpus=["GPU-a", "MIG-b"], cpu_milli=500, secrets={"K": "hunter2"}
    )
    job.printed("ready")
    assert job.texts()[:-1] == ["gpuyard", str(UID), str(UID), f"CapBnd:\t{0:016}", "NoNewPrivs:\t1", "GPU-a,MIG-b"]
    container = container_of(engine, job)
    limits = container["HostConfig"]
    assert limits["Memory"] == limits["MemorySwap"] == limits["ShmSize"] == 256 * 2**20
    assert (limits["CpuQuota"] / limits["CpuPeriod"], limits["PidsLimit"]) == (0.5, 128)
    assert [request["DeviceIDs"] for request in limits["DeviceRequests"]] == [["GPU-a", "MIG-b"]]
    assert "hunter2" not in json.dumps(container)
    stop(job)
    assert not engine.api.containers(all=True, filters={"label": f"gpuyard.member={job.id}"})


def test_an_image_runs_its_own_command_only_when_the_job_has_none(yard, engine):
    changes = ['ENTRYPOINT ["sh", "-c", "echo $0 in $PWD $MADE"]', 'CMD ["default"]', "WORKDIR /tmp"]
    image = busybox_image(engine, "gpuyard.test/entrypoint:1", [*changes, "ENV NVIDIA_VISIBLE_DEVICES=all"])
    jobs = {
        "default in /tmp": yard.submit(image=image),
        "default in /tmp yes": yard.submit(image=image, setup="export MADE=yes"),
        "default in /gpuyard/work": yard.submit(image=image, files={}),
        "void": yard.submit("echo $NVIDIA_VISIBLE_DEVICES", image=image),
    }
    for expected, job in jobs.items():
        assert (job.ended().exit_code, job.texts()) == (0, [expected])
    assert "neither has the image" in yard.submit().ended().detail


def test_an_image_without_a_shell_runs_a_list_and_refuses_a_string(yard, engine):
    image = busybox_image(engine, "gpuyard.test/no-shell:1", without=["sh"])
    job = yard.submit(["env"], image=image, secrets={"KEY": "hunter2"})
    assert (job.ended().exit_code, "KEY=***" in job.texts()) == (0, True)
    report = yard.submit("env", image=image).ended()
    assert (report.ending, "has no /bin/sh" in report.detail) == (Ending.START_FAILED, True)


@pytest.mark.parametrize("image", ["localhost/missing:1", "Not An Image", "../containers"])
def test_an_image_that_cannot_be_had_is_named(yard, image):
    report = yard.submit("true", image=image).ended()
    assert (report.ending, image in report.detail) == (Ending.IMAGE_UNAVAILABLE, True)


def test_a_job_that_outlives_a_killed_child_succeeds(yard):
    report = yard.submit("""awk 'BEGIN { s = "x"; while (1) s = s s }'; echo $?""", memory_mib=32).ended()
    assert (report.ending, report.exit_code) == (Ending.EXIT, 0)


def test_a_read_only_volume_is_so_and_new_folders_belong_to_the_project(yard, tmp_path):
    mount = {"name": "data", "root": str(tmp_path), "path": "p/data", "target": "/data", "create": True}
    job = yard.submit("touch /data/f", mounts=[mount | {"read_only": True}])
    assert (job.ended().exit_code, job.texts()) == (1, ["touch: /data/f: Read-only file system"])
    assert (tmp_path / "p/data").stat().st_uid == UID


def test_only_a_projects_own_jobs_reach_each_other(yard, engine):
    listener = yard.submit("echo hello >index.html; httpd -p 8000; echo ready; sleep 300").printed("ready")
    (network,) = container_of(engine, listener)["NetworkSettings"]["Networks"].values()
    fetch = f"timeout {{}} wget -qO- http://{network['IPAddress']}:8000/".format
    friend, stranger = yard.submit(fetch(60)), yard.submit(fetch(3), project="speech")
    assert (friend.ended().exit_code, friend.texts()) == (0, ["hello"])
    assert (stranger.ended().exit_code, stranger.texts("stdout")) == (143, [])
    stop(listener)


def test_a_restarted_agent_removes_its_strays_reports_the_vanished_and_leaves_others_alone(yard, engine):
    stray, vanished = (yard.submit("echo ready; sleep 300").printed("ready") for _ in range(2))
    labels = {"gpuyard.agent": "another", "gpuyard.member": "0"}
    foreign = engine.api.create_container(yard.image, ["true"], labels=labels)
    yard.agent.kill()
    (yard.agent.folder(stray) / "member.json").write_text("{")
    engine.api.remove_container(container_of(engine, vanished), force=True)
    yard.agent.start()
    assert vanished.ended().ending is Ending.VANISHED
    members = engine.api.containers(all=True, filters={"label": "gpuyard.member"})
    assert [container["Id"] for container in members] == [foreign["Id"]]
    engine.api.remove_container(foreign)


def test_a_long_line_begun_well_before_a_restart_is_whole(yard):
    piece = "head -c 20000 /dev/zero | tr '\\0' x >&2"
    job = yard.submit(f"{piece}; sleep 4; echo later; until [ -e go ]; do sleep 0.05; done; {piece}; echo >&2")
    job.printed("later")
    yard.agent.kill()
    (yard.agent.folder(job) / "work/go").touch()
    yard.agent.start()
    job.ended()
    assert job.texts() == ["later", "x" * 40_000]


def test_a_job_that_saves_when_the_engine_shuts_down_has_not_succeeded(yard, engine):
    job = yard.submit("trap 'echo saved; exit 0' TERM; echo ready; sleep 300 & wait").printed("ready")
    engine.stop_engine()
    assert job.phase is Phase.RUNNING
    engine.start_engine()
    assert (job.ended().exit_code, job.texts("stdout")) == (143, ["ready", "saved"])


def test_a_python_program_behind_debians_shell_is_signalled_once_and_keeps_its_workers(yard, engine):
    files = {"train.py": LAUNCHER}
    job = yard.submit("python train.py | tee log; echo next", image=pytorch_image(engine), files=files)
    stop(job.printed("ready"))
    assert job.texts("stdout") == ["ready", "saved after 1 signal, worker alive: True"]


def test_pytorch_saves_a_model_and_python_can_be_interrupted(yard, engine):
    program = "import signal, torch; torch.save(torch.ones(3), 'model.pt'); print(signal.getsignal(2).__name__)"
    job = yard.submit(["python", "-c", program], image=pytorch_image(engine), memory_mib=2048)
    assert (job.ended().exit_code, list(job.outputs)) == (0, ["model.pt"])
    assert job.texts() == ["default_int_handler"]


def test_an_agent_that_is_an_ordinary_user_runs_jobs_as_the_project(small_server, engine):
    user = 20_999
    os.chown(engine.socket, 0, user)
    small_server.image = busybox_image(engine)
    # The user may be unable to read this Python's files, so the agent is loaded before it gives up root.
    become = (
        f"import os, encodings.idna, encodings.utf_8_sig, gzip, netrc, agents.cli; os.setgroups([]); os.setgid({user})"
    )
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        state = Path(folder)
        agent = Agent(state, small_server.credentials(), "run", environment={"DOCKER_HOST": engine.url, "HOME": folder})
        agent.command[:3] = [sys.executable, "-c", f"{become}; os.setuid({user}); agents.cli.main()"]
        for path in (state, state / "credentials.json"):
            os.chown(path, user, user)
        mount = {"name": "data", "root": folder, "path": "data", "target": "/data", "create": True}
        command = "umask 077; id -u >>/data/f; echo 1 >>src/f; mkdir d; "
        command += "cd $GPUYARD_CHECKPOINT_DIR; echo x >>f; cp f $OLDPWD/d"
        with agent:
            for attempt in (1, 2):
                options = {"mounts": [mount], "checkpoint": {"path": "p/1"}, "attempt": attempt}
                job = small_server.submit(command, files={"src/f": "0\n"}, **options)
                assert (job.ended().exit_code, job.texts()) == (0, [])
                assert job.outputs == {"src/f": b"0\n1\n", "d/f": b"x\n" * attempt}
            until(lambda: not [*state.glob("members/*"), *state.glob("trash/*")])
        assert (state / "data/f").read_text().split() == [str(UID)] * 2
