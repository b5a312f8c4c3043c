"""A mistake in the settings is told by its cause."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.stack import ROOT, clean_environment


def manage(*arguments, **given):
    command = [sys.executable, ROOT / "manage.py", *arguments]
    return subprocess.run(command, env=clean_environment() | given, capture_output=True, text=True)


@pytest.mark.parametrize(
    "line",
    [
        "GPUYARD_GRACE_S=30s",
        "GPUYARD_GATEWAY_PORTS=8002-8010",
        "GPUYARD_LOG_LEVEL=verbose",
        "GPUYARD_TIME_ZONE=Berlin",
        "DATABASE_URL=postgresql://user:hunter/2@127.0.0.1/pool",
        "DATABASE_URL=//user:hunter2@127.0.0.1/pool",
        "REDIS_URL=redis://:hunter/2@127.0.0.1/0",
        "GPUYARD_EMAIL_URL=smtp+tls://user:hunter#2@127.0.0.1",
        "GPUYARD_EMAIL_URL=mail://127.0.0.1",
    ],
)
def test_a_malformed_setting_is_named_in_one_line_without_its_password(line, tmp_path):
    name, _, value = line.partition("=")
    done = manage("check_safety", **{name: value}, GPUYARD_DATA_DIR=str(tmp_path))
    (said,) = done.stderr.splitlines()
    assert (done.returncode, said.split()[0]) == (1, name)
    assert "hunter" not in said


def test_a_folder_that_can_be_read_and_not_written_is_no_file_storage():
    script = """
import os
from projects.sealing.store_mark import store_mark
store_mark()
for folder in ("store-mark", ""):
    os.chmod(os.path.join(os.environ["GPUYARD_FILES_DIR"], folder), 0o555)
if os.geteuid() == 0:
    os.seteuid(65534)
store_mark()
"""
    with tempfile.TemporaryDirectory() as folder:
        keys = {"GPUYARD_ENCRYPTION_KEYS": "A" * 43 + "="}
        done = manage("shell", "--no-imports", "--command", script, GPUYARD_FILES_DIR=folder, **keys)
        assert os.listdir(Path(folder, "store-mark"))
    assert f"cannot write to {folder}" in done.stderr
