import os
import random
import subprocess
from io import BytesIO

import pytest

from projects.actor import Actor
from projects.errors import Invalid
from projects.models import AuditRecord, Storage, Volume
from scheduler.inventory.models import Node
from scheduler.volumes.files import store_file
from tests.support.stack import wait_until
from tests.volumes.conftest import AS_ROOT, refusal, visit_now


def test_files_go_up_and_come_down_whole_under_the_project_s_user_and_are_audited(data, cast):
    assert data.names() == []
    assert not data.folder.exists()
    content = random.Random(1).randbytes(2**20 + 17)
    assert data.put("/a/./b//naïve ✓.bin", content, executable=True).json()["size"] == len(content)
    assert data.put("empty", b"").status_code == data.mkdir("z/y").status_code == 201
    assert (data.read("a/b/naïve ✓.bin"), data.read("empty")) == (content, b"")
    assert data.names() == ["a", "z", "empty"]
    stored = data.folder / "a/b/naïve ✓.bin"
    assert {path.stat().st_uid for path in (data.folder, stored)} == {cast.vision.uid if AS_ROOT else os.geteuid()}
    assert stored.stat().st_mode & 0o777 == 0o755

    assert refusal(data.put("empty", b"x")) == (409, "file_exists")
    assert data.put("empty", b"x", replace=True).status_code == 201
    assert refusal(data.put("a", b"x", replace=True)) == refusal(data.rm("a")) == (400, "invalid")
    assert data.rm("a", recursive=True).status_code == data.rm("z/y").status_code == 204
    assert refusal(data.get("a/b")) == refusal(data.rm("a")) == (404, "not_found")
    trail = AuditRecord.objects.filter(action__startswith="volume.f", actor="owner", project=cast.vision)
    assert {(it.action, it.details["path"]) for it in trail} >= {
        ("volume.file_uploaded", "a/b/naïve ✓.bin"),
        ("volume.file_downloaded", "empty"),
        ("volume.folder_created", "z/y"),
        ("volume.file_deleted", "a"),
    }


def test_a_download_is_never_a_page_and_can_be_resumed(data):
    data.put('<b>"\n.html', b"<script>alert(1)</script>")
    response = data.get('<b>"\n.html')
    assert response["Content-Type"] == "application/octet-stream"
    assert response["Content-Disposition"].startswith("attachment")
    assert "sandbox" in response["Content-Security-Policy"]
    assert response["X-Content-Type-Options"] == "nosniff"
    whole = b"".join(response.streaming_content)
    rest = data.get('<b>"\n.html', **{"Range": "bytes=8-", "If-Range": response["ETag"]})
    assert (rest.status_code, b"".join(rest.streaming_content)) == (206, whole[8:])
    changed = data.get('<b>"\n.html', **{"Range": "bytes=8-", "If-Range": '"other"'})
    assert (changed.status_code, b"".join(changed.streaming_content)) == (200, whole)
    assert refusal(data.get('<b>"\n.html', Range="bytes=99-")) == (416, "past_the_end")


def test_a_large_folder_is_paged_without_gaps_whatever_its_names(data):
    data.mkdir("zoo")
    names = [f"f{number:04}" for number in range(2_100)]
    for name in [*names, os.fsdecode(b"g\xff")]:
        (data.folder / name).touch()
    seen, following = [], f"{data.route}/files?limit=5000"
    while following:
        page = data.caller.read(following)
        seen, following = seen + [entry["name"] for entry in page["results"]], page["next"]
        assert page["count"] == 2_102
    assert seen == ["zoo", *names, "g\\xff"]
    assert data.names(prefix="f209") == names[2_090:]
    assert refusal(data.ask("GET", "files", cursor="zz")) == (400, "invalid")


def test_an_upload_that_breaks_off_leaves_the_old_file_and_its_room(data, cast):
    data.put("model", b"old")
    volume = Volume.objects.get()
    with pytest.raises(Invalid, match="broke off"):
        store_file(
            actor=Actor.of(cast.owner),
            source=volume,
            path="model",
            stream=BytesIO(b"x" * 2**20),
            size=2**21,
            replace=True,
        )
    wait_until(lambda: os.listdir(data.folder) == ["model"], "the draft to go")
    assert (data.read("model"), Volume.objects.get().used_bytes) == (b"old", volume.used_bytes)


def test_a_tree_of_any_depth_and_mode_can_be_deleted(data):
    data.mkdir("deep")
    owner, here = data.folder.stat().st_uid, os.open(data.folder / "deep", os.O_RDONLY)
    for _ in range(1_200):
        os.mkdir("d", dir_fd=here)
        os.chown("d", owner, -1, dir_fd=here)
        following = os.open("d", os.O_RDONLY, dir_fd=here)
        os.fchmod(here, 0o500)
        os.close(here)
        here = following
    os.close(here)
    assert data.rm("deep", recursive=True).status_code == 204
    assert data.names() == []


def test_each_reason_that_no_host_serves_is_named_and_the_next_host_is_tried(data, add_host):
    def why():
        response = data.ask("GET", "files")
        assert refusal(response) == (409, "storage_unreachable")
        return response.json()["detail"]

    data.put("f", b"kept")
    for name in ("dead-1", "dead-2"):
        add_host(name, volume_features=["files"])
    assert data.read("f") == b"kept"
    Storage.objects.update(path="/no/such/mount")
    assert "gpu-1: The storage for the volume data is missing" in why()
    Node.objects.filter(name="gpu-1").update(lost=True)
    assert "dead-1 does not answer" in why()
    Node.objects.update(volume_features=[])
    assert "new enough" in why()
    Storage.objects.update(everywhere=False)
    assert "No host that reaches the storage shared is up" in why()


def test_a_lost_folder_is_reported_and_not_made_anew(data):
    data.put("f", b"x")
    data.folder.rename(data.folder.with_name("elsewhere"))
    assert "folder of the volume data is missing" in data.put("g", b"x").json()["detail"]
    assert not data.folder.exists()


def test_a_deleted_volume_is_erased_when_a_host_can_and_only_then_frees_its_name(data, api, host):
    data.put("a/b", b"x")
    job_id = api.owner.submit(volumes={"data": "/data"})
    busy = api.manager.request("DELETE", data.route)
    assert (refusal(busy), str(job_id) in busy.json()["detail"]) == ((409, "in_use"), True)
    api.owner.post(f"/jobs/{job_id}/cancel")
    assert api.manager.request("DELETE", data.route).status_code == 204
    assert api.owner.read("/projects/vision/volumes")["results"] == []
    assert api.owner.post("/jobs", {"command": "true", "volumes": {"data": "/data"}}).status_code == 400

    Node.objects.update(lost=True)
    visit_now()
    assert "still being erased" in api.owner.post("/projects/vision/volumes", {"name": "data"}).json()["detail"]
    assert data.folder.exists()
    host.sync()
    visit_now()
    assert not data.folder.exists()
    api.owner.create("/projects/vision/volumes", name="data")
    assert data.names() == []


@pytest.mark.parametrize("target", ["storage/public", "elsewhere"])
def test_erasing_a_volume_that_an_operator_made_a_link_leaves_what_it_leads_to(data, api, tmp_path, target):
    data.mkdir("made"), data.rm("made"), data.folder.rmdir()
    (shared := tmp_path / target).mkdir()
    (shared / "file").write_text("others' too")
    data.folder.symlink_to(shared)
    api.manager.request("DELETE", data.route)
    visit_now()
    assert (os.listdir(data.folder.parent), os.listdir(shared), Volume.objects.count()) == ([], ["file"], 0)


@pytest.mark.docker  # for the heavy suites' root
@pytest.mark.parametrize("place", ["", "a b"])
def test_a_volume_is_not_erased_while_an_operator_has_something_mounted_in_it(data, api, tmp_path, place):
    data.mkdir("a b")
    (shared := tmp_path / "shared").mkdir()
    (shared / "file").write_text("others' too")
    subprocess.run(["mount", "--bind", shared, data.folder / place], check=True)
    try:
        api.manager.request("DELETE", data.route)
        visit_now()
    finally:
        subprocess.run(["umount", data.folder / place], check=True)
    assert (os.listdir(shared), "unmount it" in Volume.objects.get().trouble) == (["file"], True)
    visit_now()
    assert not data.folder.exists()
