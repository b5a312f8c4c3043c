"""Whatever a job leaves in a volume, or changes meanwhile, the file browser stays inside it."""

import os
import socket
import stat
import threading
from contextlib import suppress

import pytest

from tests.volumes.conftest import AS_ROOT, Browser, refusal

INVALID = (400, "invalid")


@pytest.fixture
def outside(data, api):
    """A second volume of the project, so that its files' owner and modes are no obstacle. It is left unchanged."""
    api.owner.create("/projects/vision/volumes", name="other")
    other = Browser(api.owner, "/projects/vision/volumes/other")
    other.put("file", b"outside")
    data.put("plain", b"inside")
    folder = data.folder.with_name("other")
    yield folder
    assert (other.names(), other.read("file")) == (["file"], b"outside")


def every_way(data, path):
    return [
        data.get(path),
        data.put(path, b"x", replace=True),
        data.mkdir(path),
        data.rm(path, recursive=True),
        data.ask("GET", "files", path=path),
    ]


def test_paths_stay_inside(data, outside):
    for path in ("../other/file", "a/../../other/file", "..", "a\0b", "n" * 256, "d/" * 101):
        assert {refusal(response) for response in every_way(data, path)} == {INVALID}, path
    assert refusal(data.get(str(outside / "file"))) == (404, "not_found")
    assert refusal(data.rm("/", recursive=True)) == INVALID
    assert data.read("/plain") == b"inside"


def test_links_are_listed_replaced_and_deleted_but_never_followed(data, outside):
    for name, target in {"near": "../other", "far": outside, "to-file": outside / "file"}.items():
        (data.folder / name).symlink_to(target)
    assert (data.folder / "near/file").read_bytes() == b"outside"
    for path in ("near/file", "far/file", "far/new/deeper"):
        assert {refusal(response) for response in every_way(data, path)} == {INVALID}, path
    assert refusal(data.get("to-file")) == refusal(data.ask("GET", "files", path="far")) == INVALID
    assert data.put("to-file", b"new", replace=True).status_code == 201
    data.mkdir("tree")
    (data.folder / "tree/link").symlink_to(outside)
    assert data.rm("tree", recursive=True).status_code == data.rm("far", recursive=True).status_code == 204
    listed = data.ask("GET", "files").json()["results"]
    assert {entry["name"]: entry["kind"] for entry in listed} == {"near": "link", "plain": "file", "to-file": "file"}


def test_a_hard_link_is_not_written_through(data, outside):
    os.link(outside / "file", data.folder / "twin")
    assert data.put("twin", b"new", replace=True).status_code == 201
    os.link(data.folder / "plain", data.folder / "copy")
    assert (data.read("twin"), data.read("copy")) == (b"new", b"inside")


def test_pipes_and_sockets_are_not_opened(data, outside, monkeypatch):
    os.mkfifo(data.folder / "pipe")
    monkeypatch.chdir(data.folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in ("pipe", "socket"):
        assert "Only plain files" in data.get(name).json()["detail"]
        assert refusal(data.ask("GET", "files", path=name)) == INVALID
        assert data.rm(name).status_code == 204


@pytest.mark.docker  # for the heavy suites' root
def test_devices_and_other_users_files_are_out_of_reach(data, outside, tmp_path):
    assert AS_ROOT
    os.mknod(data.folder / "device", stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
    assert "Only plain files" in data.get("device").json()["detail"]
    (tmp_path / "hosts-own").write_text("readable by all")
    os.link(tmp_path / "hosts-own", data.folder / "twin")
    (data.folder / "closed").touch(mode=0o640)
    assert refusal(data.get("twin")) == refusal(data.get("closed")) == (409, "file_denied")
    (data.folder / "closed").chmod(0o644)
    assert data.read("closed") == b""


def test_a_link_that_is_swapped_in_meanwhile_is_not_followed(data, outside):
    data.put("real/file", b"inside")
    (data.folder / "link").symlink_to(outside)
    done, seen = threading.Event(), set()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                with suppress(OSError):
                    os.rename(data.folder / name, data.folder / "moving")
                    os.rename(data.folder / "moving", data.folder / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for number in range(2_000):
            response = data.get("moving/file")
            seen.add(b"".join(response.streaming_content) if response.streaming else response.status_code)
            if number >= 20 and seen >= {b"inside", 400}:
                break
    finally:
        done.set()
        swapper.join()
    assert seen - {404} == {b"inside", 400}
