from datetime import timedelta

from django.utils import timezone

from marketplace.catalogue import services
from projects.actor import SYSTEM
from projects.services.roles import remove_role
from scheduler.jobs.models import Job, Upload
from scheduler.jobs.uploads import delete_unused_uploads
from tests.web.ordering import packed

JOB = {"command": "python train.py", "resources": {"gpus": 2}}


def names(caller):
    return [template["name"] for template in caller.read("/templates")["results"]]


def test_a_template_is_private_until_shared_and_goes_out_of_sight_with_its_project(api, cast):
    route = f"/templates/{api.owner.create('/templates', name='mine', job=JOB)['id']}"
    assert (names(api.owner), names(api.manager), api.manager.get(route).status_code) == (["mine"], [], 404)
    api.owner.change(route, shared=True)
    assert (names(api.viewer), names(api.outsider)) == (["mine"], [])
    remove_role(actor=SYSTEM, user=cast.owner, scope=cast.vision)
    assert (names(api.owner), names(api.teammate)) == ([], ["mine"])


def test_a_template_keeps_its_folder_for_as_long_as_it_lasts(api, host):
    upload = api.owner.post("/uploads", packed(a=b"1"), content_type="application/gzip").json()["id"]
    template = api.owner.create("/templates", name="kept", job="command: ./a\r\n", upload=upload)
    Upload.objects.update(created_at=timezone.now() - timedelta(days=9))
    delete_unused_uploads()
    assert api.owner.read(f"/templates/{template['id']}")["upload"]["id"] == upload
    api.owner.request("DELETE", f"/templates/{template['id']}")
    delete_unused_uploads()
    assert not Upload.objects.exists()


def test_a_past_job_runs_again_as_it_was_and_so_does_its_template(api, host):
    upload = api.owner.post("/uploads", packed(a=b"1"), content_type="application/gzip").json()["id"]
    first = api.owner.post(f"/jobs?upload={upload}", JOB).json()["id"]
    template = api.owner.create("/templates", name="of a job", from_job=first, shared=True)
    for route in f"/jobs/{first}/again", f"/templates/{template['id']}/run":
        job = Job.objects.get(pk=api.teammate.post(route).json()["id"])
        assert (job.spec, str(job.upload_id), job.owner.username) == (JOB, upload, "teammate")
    assert Job.objects.count() == 3


def test_a_wrong_template_is_refused_with_its_field(api, monkeypatch):
    api.owner.create("/templates", name="taken", job=JOB)
    for field, body in [
        ("name", {"name": " taken ", "job": JOB}),
        ("name", {"name": "x" * 101, "job": JOB}),
        ("name", {"name": "bell\a", "job": JOB}),
        ("job", {"name": "neither"}),
        ("time_limit", {"name": "wrong", "job": JOB | {"time_limit": "soon"}}),
        ("upload", {"name": "lost", "job": JOB, "upload": "nothing"}),
    ]:
        assert [error["field"] for error in api.owner.post("/templates", body).json()["errors"]] == [field], body
    monkeypatch.setattr(services, "MAX_TEMPLATES", 1)
    assert "which is the most" in api.owner.post("/templates", {"name": "more", "job": JOB}).json()["detail"]
    assert names(api.owner) == ["taken"]
