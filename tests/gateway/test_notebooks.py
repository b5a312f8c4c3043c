"""When a notebook is idle, and what becomes of its files. test_browser.py has the real JupyterLab."""

import io
import json
import math
import os
import subprocess
import tarfile
import venv
import zipfile

import pytest

from projects.actor import Actor
from projects.notices.models import Notice
from scheduler.control.launchers import notebook_command
from scheduler.control.tick import tick
from scheduler.errors import CannotEnter
from scheduler.gateway import jupyter
from scheduler.gateway.notebooks import stop_idle_notebooks
from scheduler.gateway.visits import enter_job
from scheduler.jobs.models import Job
from tests.gateway.playing import WHO, serve
from tests.gateway.test_gate import ask, bearer


@pytest.fixture
def notebook(clock, api, host):
    return serve(host, api.owner.create("/jobs", scenario="notebook")["id"])


@pytest.fixture
def after(monkeypatch, clock, api, notebook):
    """Minutes pass, and Jupyter then says for how long it has been unused, or with None does not answer."""

    def after(minutes, unused_s=math.inf):
        clock.advance(minutes * 60)
        monkeypatch.setattr(jupyter, "unused_for_s", lambda _: {} if unused_s is None else {notebook: unused_s})
        stop_idle_notebooks()
        return api.owner.job(notebook)["state"], Notice.objects.filter(title__contains="about to stop").count()

    after(0)
    return after


def test_it_is_warned_and_then_stopped_without_failing(api, web, host, notebook, after):
    assert [after(49), after(1), after(9)] == [("running", 0), ("running", 1), ("running", 1)]
    assert b"stops at 01:00" in web.owner.get(f"/jobs/{notebook}/").content
    assert after(1) == ("stopping", 1)
    host.finish(notebook, ending="stopped")
    job = api.owner.job(notebook)
    assert (job["state"], job["reason"]) == ("succeeded", "idle")
    assert "idle for 1h" in job["message"]


def test_a_warning_that_comes_late_has_its_full_time(after):
    assert [after(600), after(9), after(1)] == [("running", 1), ("running", 1), ("stopping", 1)]


def test_use_after_a_warning_starts_the_time_afresh(after):
    assert [after(55), after(20, unused_s=60), after(48, unused_s=49 * 60)] == [("running", 1)] * 3
    assert after(2, unused_s=51 * 60) == ("running", 2)


def test_one_that_does_not_answer_or_is_computing_is_not_idle(host, notebook, after):
    assert after(90, unused_s=None) == ("running", 0)
    host.sync(telemetry={"members": [{"id": host.member_of(notebook), "cpus": 0.9}]})
    assert after(90) == ("running", 0)


@pytest.mark.parametrize(
    ("method", "uri", "warnings"),
    [("PUT", "api/contents/a.ipynb", 0), ("GET", "api/contents/", 1), ("PUT", "lab/api/workspaces/default", 1)],
)
def test_saving_is_use_and_an_open_tabs_polling_is_not(api, notebook, after, method, uri, warnings):
    after(40)
    assert ask(notebook, method=method, uri=f"/jobs/{notebook}/{uri}", **bearer(api.owner)).status_code == 200
    assert after(15) == ("running", warnings)


def test_its_keepers_can_keep_it(api, web, notebook, after):
    after(55)
    assert [getattr(web, who).post(f"/jobs/{notebook}/keep/").status_code for who in WHO] == [302] * 3 + [403, 403, 404]
    assert after(30) == ("running", 1)
    assert api.owner.post(f"/jobs/{notebook}/keep").status_code == 204
    assert after(30) == ("running", 1)


def test_ages_go_by_the_hosts_own_clock_and_only_jupyter_has_any():
    def listing(*states):
        found = [{"last_activity": "2001-01-01T00:00:00.5Z", "execution_state": state} for state in states]
        return b"HTTP/1.1 200 OK\r\nDate: Mon, 01 Jan 2001 00:01:00 GMT\r\n\r\n" + json.dumps(found).encode()

    missing = b"HTTP/1.1 404 Not Found\r\n\r\n"
    assert jupyter.unused_by(listing("idle"), missing) == jupyter.unused_by(listing(), listing("")) == 59.5
    assert jupyter.unused_by(listing("idle", "busy"), listing()) == 0
    with pytest.raises(ValueError, match="not a reply of Jupyter"):
        jupyter.unused_by(missing, missing)


def test_a_jupyterlab_that_is_installed_at_the_start_has_the_packages_of_the_image_s_environment(tmp_path):
    venv.create(tmp_path / "image")
    (next(tmp_path.glob("image/lib/*/site-packages")) / "framework.py").write_text("print('the framework')")
    with zipfile.ZipFile(tmp_path / "jupyterlab-4.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("jupyterlab/__main__.py", "import framework")
        wheel.writestr("jupyterlab-4.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: jupyterlab\nVersion: 4.0\n")
        wheel.writestr("jupyterlab-4.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("jupyterlab-4.0.dist-info/RECORD", "")
    env = {
        "HOME": tmp_path,
        "PATH": f"{tmp_path}/image/bin:{os.defpath}",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": tmp_path,
    }
    done = subprocess.run(notebook_command(None), env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("the framework", "")


def files_of(response):
    with tarfile.open(fileobj=io.BytesIO(b"".join(response.streaming_content))) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def test_its_files_follow_it_to_its_next_attempt_and_when_it_is_reopened(api, web, host):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("a.ipynb", "data.csv"):
            archive.addfile(tarfile.TarInfo(name))
    upload = api.owner.post("/uploads", packed.getvalue(), content_type="application/gzip").json()["id"]
    job = serve(host, api.owner.create(f"/jobs?upload={upload}", scenario="notebook", retries=1)["id"])
    assert host.launch_of(job)["keep_changes"]
    host.put_output(job, "a.ipynb", b"edited")
    host.put_output(job, "new/b.py", b"new")
    left = {"a.ipynb": b"edited", "data.csv": b"", "new/b.py": b"new"}
    host.finish(job, exit_code=1)
    host.start(job)
    assert files_of(host.http.get(f"/members/{host.member_of(job)}/upload")) == left
    host.finish(job)

    assert [getattr(web, who).post(f"/jobs/{job}/reopen/").status_code for who in ("viewer", "outsider")] == [403, 404]
    (page,) = {web.owner.post(f"/jobs/{job}/reopen/", {"key": "clicked twice"}).url for _ in range(2)}
    tick()
    host.sync()
    assert files_of(host.http.get(f"/members/{host.member_of(int(page.split('/')[2]))}/upload")) == left
    assert api.owner.create(f"/jobs/{job}/reopen")["files_left_out"] == 0


@pytest.mark.parametrize(
    ("job", "field"),
    [
        ({"command": "x", "idle_timeout": "1h"}, "idle_timeout"),
        ({"scenario": "notebook", "array": "1-3"}, "array"),
        ({"scenario": "notebook", "resources": {"nodes": 2}}, "scenario"),
        ({"command": "x", "port": 70_000}, "port"),
    ],
)
def test_bad_job_files(api, host, job, field):
    assert [error["field"] for error in api.owner.post("/jobs", job).json()["errors"]] == [field]


def test_a_job_on_an_old_agent_cannot_be_entered_and_says_so(cast, api, host):
    host.door = None
    host.start(job := api.owner.submit())
    with pytest.raises(CannotEnter, match="The agent on gpu-1 is too old"):
        enter_job(actor=Actor.of(cast.owner), job=Job.objects.get(pk=job), task=None, rank=0, command=[], terminal=True)
