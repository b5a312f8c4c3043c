import pytest

from projects.models import Project, Storage, Team
from scheduler.control.tick import tick
from scheduler.inventory.models import Agent
from tests.volumes.conftest import FEATURES, Browser, refusal

JOB = {"command": "true", "volumes": {"imagenet": "/data"}}


@pytest.fixture
def imagenet(api, host):
    api.operator.create("/datasets", name="imagenet", projects=["vision"], description="Pictures")
    assert "has no files yet" in api.owner.post("/jobs", JOB).json()["detail"]
    assert Browser(api.operator, "/datasets/imagenet").put("train/1.jpg", b"picture").status_code == 201


def test_only_those_it_is_published_to_list_read_and_mount_it(api, imagenet):
    def has(caller):
        listed = [it["name"] for it in caller.read("/datasets")["results"]] == ["imagenet"]
        reads = Browser(caller, "/datasets/imagenet").ask("GET", "files").status_code == 200
        (answer,) = {listed, reads, caller.post("/jobs", JOB).status_code == 201}
        return answer

    assert (has(api.owner), has(api.outsider)) == (True, False)
    assert api.owner.read("/datasets/imagenet")["projects"] == []
    Project.objects.filter(slug="speech").update(team=Team.objects.create(slug="audio"))
    assert api.operator.change("/datasets/imagenet", teams=["audio"], projects=[])["teams"] == ["audio"]
    assert (has(api.owner), has(api.outsider)) == (False, True)
    assert api.operator.change("/datasets/imagenet", everyone=True)["teams"] == ["audio"]
    assert has(api.owner)


def test_it_is_read_only_in_jobs_and_to_its_readers(api, imagenet, host, root):
    reader = Browser(api.manager, "/datasets/imagenet")
    assert reader.read("train/1.jpg") == b"picture"
    assert {it.status_code for it in (reader.put("a", b"a"), reader.mkdir("b"), reader.rm("train/1.jpg"))} == {403}
    host.start(job_id := api.owner.submit(**JOB))
    (mount,) = host.launch_of(job_id)["mounts"]
    assert (mount["path"], mount["read_only"], mount["create"]) == ("datasets/imagenet", True, False)
    assert refusal(api.owner.post("/projects/vision/volumes", {"name": "imagenet"})) == (409, "name_taken")


def test_a_job_that_waits_loses_a_data_set_that_is_withdrawn(api, imagenet, host, root):
    job_id = api.owner.submit(**JOB)
    assert api.operator.request("DELETE", "/datasets/imagenet").status_code == 204
    tick(), host.sync()
    assert "no longer published" in api.owner.job(job_id)["message"]
    assert (root / "datasets/imagenet/train/1.jpg").exists()


def test_a_folder_on_the_storage_is_published_as_it_is(api, host, root):
    (root / "public/coco").mkdir(parents=True)
    (root / "public/coco/a").write_bytes(b"a")
    assert (
        api.operator.post("/datasets", {"name": "coco", "path": f"{root}/public/coco/", "everyone": True}).json()[
            "path"
        ]
        == "public/coco"
    )
    assert Browser(api.outsider, "/datasets/coco").read("a") == b"a"
    assert refusal(Browser(api.operator, "/datasets/coco").rm("a")) == (409, "file_denied")
    for path in ("/etc", "../up", ".", "volumes/vision/data", "./checkpoints", "datasets", str(root)):
        assert refusal(api.operator.post("/datasets", {"name": "bad", "path": path})) == (400, "invalid"), path


def test_placement_needs_a_node_that_reaches_it_and_can_mount_it_read_only(api, root, add_host):
    Storage.objects.update(everywhere=False)
    api.operator.post("/datasets", {"name": "imagenet", "path": "public", "everyone": True})
    add_host("far", volume_features=FEATURES)
    assert "no node reaches" in api.owner.post("/jobs", JOB).json()["detail"]
    add_host("old")
    Agent.objects.get(name="old").storages.set(Storage.objects.all())
    assert "it mounts a data set, and no node that reaches it" in api.owner.post("/jobs", JOB).json()["detail"]
    near = add_host("suitable", volume_features=FEATURES)
    Agent.objects.get(name="suitable").storages.set(Storage.objects.all())
    near.start(job_id := api.owner.submit(**JOB))
    assert api.owner.job(job_id)["state"] == "running"
