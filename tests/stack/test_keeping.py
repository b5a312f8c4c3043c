"""One real stack that logs JSON and has retention on."""

import json

import pytest

from tests.support.stack import Stack, clean_environment, wait_until

SETTINGS = {"GPUYARD_LOG_FORMAT": "json", "GPUYARD_KEEP_OUTPUTS_DAYS": "7", "GPUYARD_KEEP_LOGS_DAYS": "7"}
OURS = ("web", "scheduler", "chores", "beat", "forecasts", "agent")


@pytest.fixture(scope="module")
def keeping():
    with Stack(env=SETTINGS | {"GPUYARD_KEEP_JOBS_DAYS": "30"}) as stack:
        yield stack


def run_job(stack, **options):
    job = stack.api("POST", "jobs", {"command": "echo hello; echo 1 > $GPUYARD_OUTPUT_DIR/result"}, **options)["id"]
    stack.wait_for_job(job, "succeeded")
    return job


def age(stack, job, days):
    """Waits until the tick has counted the job, as it is kept until then."""
    script = (
        "import datetime, time\nfrom scheduler.jobs.models import *\n"
        "while UnlearnedJob.objects.exists() or UnlearnedAttempt.objects.exists(): time.sleep(0.1)\n"
        f"Job.objects.filter(pk={job}).update(ended_at=timezone.now() - datetime.timedelta({days}))\n"
        "from django.core.management import call_command; call_command('retention', '--delete')"
    )
    done = stack.manage("shell", "-v", "0", "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_process_logs_json_and_a_job_can_be_followed_through_them(keeping):
    job = run_job(keeping, headers={"X-Request-ID": "from-the-test"})

    def lines(name, **wanted):
        whole = (keeping.data / "logs" / f"{name}.log").read_text().split("\n")[:-1]
        return [line for line in map(json.loads, whole) if wanted.items() <= line.items()]

    wait_until(lambda: lines("agent", job_id=job, state="exited") and lines("web", state="succeeded"), "its last lines")
    assert lines("web", job_id=job, state="queued", request_id="from-the-test")
    [placed] = lines("scheduler", job_id=job, state="starting", attempt=1)
    assert lines("agent", job_id=job, attempt=1, node=placed["node"])
    everything = json.dumps([lines(name) for name in OURS])
    for secret in (keeping.token, keeping.password, keeping.setting("GPUYARD_SECRET_KEY")):
        assert secret not in everything


def test_the_client_says_what_expires_and_what_has(keeping):
    job = str(run_job(keeping))
    assert keeping.client("show", job).stdout.count("kept until") == 3

    keeping.env = clean_environment()  # Commands find the periods of the running pool by themselves.
    age(keeping, job, 8)
    assert keeping.client("show", job).stdout.count("expired on") == 2
    assert "This log expired on" in keeping.client("logs", job).stderr
    refused = keeping.client("download", job, cwd=keeping.folder)
    assert (refused.returncode != 0, f"The outputs of job {job} expired on" in refused.stderr) == (True, True)

    age(keeping, job, 31)
    assert "Its charges and audit records remain" in keeping.client("show", job).stderr
