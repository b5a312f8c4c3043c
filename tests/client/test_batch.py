import json
import shutil

import pytest
import standardwebhooks
from PIL import Image

from tests.support.receivers import Receiver
from tests.support.stack import ROOT, wait_until


def test_an_array_s_failed_task_is_found_read_and_retried(gpuyard, client, stack, project):
    mended = stack.folder / f"mended-{project}"
    command = f"echo seed $GPUYARD_ARRAY_INDEX; [ $GPUYARD_ARRAY_INDEX != 2 ] || [ -e {mended} ]"
    job = gpuyard("run", "--detach", "--array", "1-3", "--cpus", "0.1", "--", command).stdout.strip()
    tidy = gpuyard("run", "--detach", "--after-failure", job, "--", "true").stdout.strip()
    assert client.wait(int(tidy)).state == "succeeded"
    assert gpuyard("tasks", job, "--state", "failed").stdout.splitlines()[1].split()[:3] == ["2", "failed", "1"]
    assert gpuyard("logs", job, "--task", "2").stdout == "[task 2] seed 2\n"

    mended.touch()
    retry = json.loads(gpuyard("retry", job, "--json").stdout)["id"]
    client.wait(retry)
    assert [(task.index, task.state) for task in client.tasks(retry)] == [(2, "succeeded")]
    assert "has no failed task" in gpuyard("retry", job, code=1).stderr


@pytest.mark.frameworks
def test_pov_ray_renders_the_example_though_a_frame_fails_once(gpuyard, stack, work):
    if not shutil.which("povray"):
        pytest.skip("POV-Ray is not installed.")
    shutil.copytree(ROOT / "examples/render", work, dirs_exist_ok=True)
    text = (work / "job.yaml").read_text().replace("frames: 1-12", "frames: 1-3")
    (work / "job.yaml").write_text(f"{text}setup: '[ \"$GPUYARD_FRAME.$GPUYARD_ATTEMPT\" != 2.1 ]'\n")
    job = json.loads(gpuyard("submit", "--follow", "--json", "job.yaml").stdout)["id"]
    assert [task["last_attempt"]["number"] for task in stack.all(f"jobs/{job}/tasks")] == [1, 2, 1]

    gpuyard("download", job, "--to", "film")
    frames = [Image.open(work / f"film/task-{number}/frame.png") for number in (1, 2, 3)]
    assert {frame.size for frame in frames} == {(480, 270)}
    assert len({frame.tobytes() for frame in frames}) == 3


def test_the_running_stack_delivers_a_job_s_end_once_the_receiver_is_up(client, stack, project):
    receiver = Receiver()
    allow = f"Destination.objects.create(host='127.0.0.1', port={receiver.port}, plain_http=True)"
    assert stack.manage("shell", "--command", allow).returncode == 0
    hook = stack.api("POST", "webhooks", {"project": project, "url": receiver.url, "events": ["job.succeeded"]})
    job = client.submit({"command": "true"})
    wait_until(lambda: any(each["tries"] for each in stack.all(f"webhooks/{hook['id']}/deliveries")), "a first try")
    receiver.start()
    try:
        (request,) = wait_until(lambda: receiver.received, "the delivery")
    finally:
        receiver.stop()
    event = standardwebhooks.Webhook(hook["secret"]).verify(request.body, request.headers)
    assert (event["type"], event["data"]["url"]) == ("job.succeeded", job.url)
