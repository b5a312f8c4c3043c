import pytest

from projects.actor import SYSTEM
from projects.models import AuditRecord, Storage
from projects.services.roles import set_role
from scheduler.control.tick import tick
from scheduler.models import Job, Queue


@pytest.mark.parametrize(
    ("keys", "code", "said"),
    [
        ({"resources": {"gpus": 9}}, "never_fits", "resources: No node could ever run this job"),
        ({"resources": {"gpus": 1, "nodes": 2}}, "never_fits", "2"),
        ({"resources": {"gpus": 1, "gpu_models": "H10"}}, "never_fits", "The pool has NVIDIA H100 80GB HBM3"),
        ({"resources": {"gpus": 1, "gpu_memory": "96GB"}}, "never_fits", "GPU"),
        ({"resources": {"gpus": 1, "cuda": "13"}}, "never_fits", "CUDA"),
        ({"resources": {"mig": "1g.10gb"}}, "never_fits", "No node could ever"),
        ({"resources": {"cpus": 65}}, "never_fits", "64"),
        ({"resources": {"memory": "1TB"}}, "never_fits", "512"),
        ({"simulate": "1s"}, "never_fits", "simulated"),
        ({"resources": {"gpus": 0.5}}, "invalid", "resources.gpus: This pool does not share GPUs"),
        ({"project": "visoin"}, "not_found", "project: You have no project 'visoin'. Did you mean 'vision'?"),
        ({"project": "speech"}, "not_found", "project: You have no project 'speech'"),
        ({"queue": "nromal"}, "invalid", "queue: vision has no queue 'nromal' to use. Did you mean 'normal'?"),
        ({"secrets": ["HF_TOKEN"]}, "invalid", "secrets: vision has no secret 'HF_TOKEN'"),
        ({"volumes": {"data": "/data"}}, "invalid", "volumes: vision has no volume 'data'"),
        ({"after": [999_999]}, "invalid", "after: There is no job 999999"),
    ],
)
def test_a_refused_job_says_why_and_leaves_nothing(api, host, keys, code, said):
    caller, records = api.owner, AuditRecord.objects.count()
    for route in ("/jobs", "/jobs/check"):
        reply = caller.post(route, {"command": "true"} | keys).json()
        assert reply["code"] == code
        assert said in reply["detail"]
    assert (Job.objects.count(), AuditRecord.objects.count()) == (0, records)


def test_gpus_go_by_the_name_on_the_box(api, host):
    job_id = api.owner.submit(gpus=1, resources={"gpu_memory": "80GB", "gpu_models": ["a100", "h100"], "cuda": "12.4"})
    tick()
    assert api.owner.job(job_id)["state"] == "starting"


def test_defaults(api, host, settings):
    job_id = api.owner.submit()
    host.start(job_id)
    launch = host.launch_of(job_id)
    assert (launch["cpu_milli"], launch["memory_mib"], launch["gpus"]) == (1000, 2048, [])
    assert (launch["image"], api.owner.job(job_id)["time_limit_s"]) == (settings.GPUYARD_DEFAULT_IMAGE, 4 * 3600)


def test_a_job_file_is_taken_as_yaml(api, host):
    reply = api.owner.post("/jobs", b"\xef\xbb\xbfcommand: [echo, 1]\r\n", content_type="application/yaml")
    assert (reply.status_code, reply.json()["spec"]) == (201, {"command": ["echo", "1"]})


def test_a_user_with_two_projects_names_one(api, cast, host):
    set_role(actor=SYSTEM, user=cast.owner, scope=cast.speech, role="member")
    assert (
        api.owner.post("/jobs", {"command": "x"}).json()["detail"]
        == "project: Name one of your projects: speech, vision."
    )
    assert api.owner.post("/jobs?project=speech", {"command": "x"}).json()["project"] == "speech"
    assert api.owner.post("/jobs?project=speech", {"command": "x", "project": "vision"}).json()["project"] == "vision"


def test_a_queue_sets_the_order_and_the_longest_time(api, host):
    Queue.objects.create(name="urgent", priority=5, default_time_limit_s=60, max_time_limit_s=600)
    assert (
        "at most 10m"
        in api.owner.post("/jobs", {"command": "x", "queue": "urgent", "time_limit": "1h"}).json()["detail"]
    )
    ordinary, urgent = api.owner.submit(gpus=8), api.owner.submit(gpus=8, queue="urgent")
    tick()
    assert [api.owner.job(job_id)["state"] for job_id in (ordinary, urgent)] == ["queued", "starting"]


def test_a_job_with_no_command_needs_a_container(api, add_host):
    add_host("laptop", runtime="process")
    assert "containers" in api.owner.post("/jobs", {"image": "nginx"}).json()["detail"]


def test_a_job_goes_where_its_volume_is_and_its_folder_is_made_only_once(api, cast, add_host):
    from scheduler.inventory.services import declare_storage

    far, near = add_host("a"), add_host("b")
    declare_storage(actor=SYSTEM, name="disk", path="/mnt/disk", agent_name="b")
    assert api.owner.post("/projects/vision/volumes", {"name": "data"}).json()["storage"] == Storage.objects.get().name
    creates = []
    for _ in range(2):
        job_id = api.owner.submit(volumes={"data": "/data"})
        near.start(job_id)
        [mount] = near.launch_of(job_id)["mounts"]
        creates.append(mount["create"])
    assert (mount["root"], mount["path"], mount["target"]) == ("/mnt/disk", "volumes/vision/data", "/data")
    assert (creates, far.sync()) == ([True, False], [])
