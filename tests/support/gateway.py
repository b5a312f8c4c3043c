"""For tests that reach into a stack's jobs."""

import fcntl
import subprocess
import sys

from tests.support.images import cache_folder
from tests.support.stack import ENDED, wait_until

JUPYTERLAB = "jupyterlab>=4.4,<5"


def service_url(stack, job_id):
    return f"{stack.setting('GPUYARD_GATEWAY_URL')}/jobs/{job_id}/"


def wait_for_service(stack, job_id, path=""):
    """Returns the job's address once the gateway passes requests on to it."""

    def answers():
        assert stack.api("GET", f"jobs/{job_id}")["state"] not in ENDED, stack.job_log(job_id)
        return stack.request("GET", service_url(stack, job_id) + path).status_code != 503

    wait_until(answers, f"job {job_id} to take requests")
    return service_url(stack, job_id)


def jupyter_folder():
    """The folder of a real `jupyter-lab`, for a notebook's PATH. The first call installs it from PyPI."""
    environment = cache_folder() / "jupyterlab-4"
    with (cache_folder() / "jupyterlab.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (environment / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
            subprocess.run([environment / "bin/pip", "install", "--quiet", JUPYTERLAB], check=True)
            (environment / "complete").touch()
    return environment / "bin"


def run_cell(lab, code):
    """Makes a notebook in a JupyterLab tab that shows its launcher, and runs one line in it."""
    lab.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
    # The notebook's own indicator says idle before there is a kernel, and a cell run then is dropped.
    lab.get_by_text("(ipykernel) | Idle").wait_for()
    lab.locator(".jp-Notebook .cm-content").first.fill(code)
    lab.keyboard.press("Shift+Enter")
