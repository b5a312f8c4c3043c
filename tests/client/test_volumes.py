import json
import os
import random

import pytest

from gpuyard import FileError


def tree(folder):
    return {str(it.relative_to(folder)): it.is_dir() or it.read_bytes() for it in folder.rglob("*")}


def test_folders_go_up_and_come_down(gpuyard, client, work):
    (work / "set/empty").mkdir(parents=True)
    (work / "set/a b").mkdir()
    (work / "set/a b/é&?.bin").write_bytes(random.Random(1).randbytes(5 * 2**20))
    (work / "set/run.sh").touch(mode=0o755)
    given = tree(work / "set")
    (work / "set/link").symlink_to("run.sh")
    gpuyard("volumes", "create", "data", "--quota", "8MB")
    done = gpuyard("volumes", "put", "set", "data:in", "--json")
    assert (json.loads(done.stdout), "Left out" in done.stderr) == (
        {"files": 2, "bytes": 5 * 2**20, "skipped": 1},
        True,
    )
    assert "--force" in gpuyard("volumes", "put", "set", "data:in", code=1).stderr
    assert "of its 8 MiB" in gpuyard("volumes", "put", "set/a b/.", "data", code=1).stderr
    listed = gpuyard("volumes", "ls", "data:in/set").stdout.splitlines()
    assert [line.split("  ")[0] for line in listed] == ["NAME", "a b/", "empty/", "run.sh"]
    gpuyard("volumes", "get", "data:/in/set/", "--to", "back")
    assert (tree(work / "back/set"), os.access(work / "back/set/run.sh", os.X_OK)) == (given, True)

    files = client.volume_files("data")
    assert files.put(work / "set", "in", skip_existing=True).skipped == 3
    with pytest.raises(FileError, match="already exists"):
        files.get("in/set/run.sh", work / "back/set")
    (work / "in").symlink_to(work / "back")
    with pytest.raises(FileError, match="is a link"):
        files.get(to=work)
    gpuyard("volumes", "rm", "-r", "data:in")
    assert list(files.ls()) == []
    assert client.set_volume_quota("data", None).quota_bytes is None
    assert "--yes" in gpuyard("volumes", "delete", "data", code=2).stderr
    gpuyard("volumes", "delete", "data", "--yes")
    assert client.volumes() == []


def test_an_operator_publishes_a_data_set_and_a_project_reads_it(stack, gpuyard, project, work):
    (work / "words").write_text("one two")
    for arguments in (["publish", project, "--project", project], ["put", work / "words", project]):
        assert (done := stack.client("datasets", *arguments)).returncode == 0, done.stderr
    assert project in gpuyard("datasets", "list").stdout
    assert gpuyard("datasets", "cat", f"{project}:words").stdout == "one two"
    assert "Only an operator" in gpuyard("datasets", "rm", f"{project}:words", code=1).stderr
    assert stack.client("datasets", "withdraw", project).returncode == 0
