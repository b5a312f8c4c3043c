import subprocess
import sys

import pytest

from tests.support.stack import PATIENCE_S, ROOT


@pytest.mark.drill
def test_the_client_installs_alone_and_runs_a_job(tmp_path, env, work):
    programs = tmp_path / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", "--no-compile", ROOT / "client"], check=True)

    def output(*command):
        return subprocess.check_output(command, env=env | {"PYTHONPATH": ""}, cwd=work, text=True, timeout=PATIENCE_S)

    installed = {line.partition("==")[0] for line in output(programs / "pip", "list", "--format=freeze").split()}
    assert installed - {"pip", "setuptools"} == {"click", "gpuyard-client", "pathspec", "urllib3", "websockets"}
    assert list(programs.parent.glob("lib/*/site-packages/gpuyard/py.typed"))

    (work / "note").write_text("alone\n")
    assert output(programs / "gpuyard", "run", "--", "cat", "note") == "alone\n"
    assert "succeeded" in output(programs / "python", "-m", "gpuyard", "jobs")


def test_listing_jobs_loads_nothing_that_only_other_commands_need():
    script = "import sys, gpuyard.cli._jobs; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "click" in loaded
    assert loaded & {"django", "pathspec", "requests", "tarfile", "urllib.request", "gpuyard._times"} == set()
