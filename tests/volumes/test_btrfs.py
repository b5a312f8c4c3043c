"""The file system's own limit, on a btrfs in a file."""

import errno
import os
import subprocess

import pytest

from tests.volumes.conftest import Browser, visit_now

pytestmark = pytest.mark.docker  # for the heavy suites' root
MIB = 2**20


@pytest.fixture
def btrfs(root, tmp_path, door):
    with (image := tmp_path / "btrfs.img").open("wb") as file:
        file.truncate(512 * MIB)
    subprocess.run(["mkfs.btrfs", "-q", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, root], check=True)
    try:
        subprocess.run(["btrfs", "quota", "enable", root], check=True)
        yield root
    finally:
        door.vaults.sweep((), linger_s=0)
        subprocess.run(["umount", "--lazy", root], check=True)
        image.unlink()


def fill(path, most_mib):
    """As a job does that nothing stops. Gives the MiB that were taken."""
    with path.open("wb", buffering=0) as file:
        try:
            for _ in range(most_mib):
                file.write(bytes(MIB))
        except OSError as error:
            if error.errno != errno.EDQUOT:
                raise
        os.fsync(file.fileno())
    return path.stat().st_size // MIB


@pytest.mark.parametrize("encrypted", [False, True])
def test_the_file_system_stops_a_writer_and_its_owner_can_still_delete(api, host, btrfs, encrypted):
    api.owner.create("/projects/vision/volumes", name="data", quota="16MB", encrypted=encrypted)
    data, folder = Browser(api.owner, "/projects/vision/volumes/data"), btrfs / "volumes/vision/data"
    assert data.put("first", bytes(4 * MIB)).status_code == 201
    assert 16 <= fill(folder / "flood", 100) <= 29
    visit_now()
    assert api.owner.read(data.route)["over_quota"]
    api.manager.change(data.route, quota="1MB")
    visit_now()
    assert data.rm("first").status_code == 204

    api.manager.change(data.route, quota=None)
    visit_now()
    assert fill(folder / "more", 50) == 50
    api.manager.request("DELETE", data.route)
    visit_now()
    assert not folder.exists()
