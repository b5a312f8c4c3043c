"""What a command says when there is no database. It looks for one only in the test's own folder."""

import subprocess
import sys

import pytest

from tests.support.stack import ROOT, clean_environment


def refusal(command, folder, **env):
    env |= {"PGHOST": str(folder), "GPUYARD_DATA_DIR": str(folder)}
    options = {"env": clean_environment() | env, "cwd": folder, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, ROOT / "manage.py", *command.split()], **options)
    assert str(folder) in done.stderr
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("command", "status"),
    [("verify_audit", 1), ("changepassword admin", 1), ("export_trace --out trace", 1), ("verify_pool", 2)],
)
def test_without_settings_it_says_how_to_give_them(command, status, tmp_path):
    code, said = refusal(command, tmp_path)
    assert (code, "Traceback" in said) == (status, False)
    assert "DATABASE_URL is not set. On an install, run this through gpuyard-manage" in said


def test_a_database_that_is_named_and_away_is_not_blamed_on_the_settings(tmp_path):
    code, said = refusal("verify_audit", tmp_path, DATABASE_URL="postgresql:///pool")
    assert (code, said.startswith("The database failed: "), "DATABASE_URL" in said) == (1, True, False)
    assert "Traceback" in refusal("verify_audit --traceback", tmp_path)[1]
