import pytest

from scheduler.jobs.models import Job
from tests.web.ordering import OpenForm
from tests.web.reading import Page, text_of

FORM = {"project": "vision", "command": "python train.py", "nonce": "first"}


def submit(client, **typed):
    return client.post("/jobs/new/", FORM | typed)


def test_the_form_makes_the_job_that_its_job_file_would(web, api, world):
    response = submit(
        web.owner,
        name="train",
        command="echo one\r\necho two",
        gpus="2",
        memory="64 gb",
        time_limit="90m",
        retries="1",
        secrets="HF_TOKEN",
        after=str(world.job),
        env="EPOCHS=10\r\n\r\nFLAGS = a=b",
        volumes="datasets:/data",
    )
    twin = api.owner.submit(
        name="train",
        command="echo one\necho two",
        gpus=2,
        resources={"memory": "64GB"},
        time_limit="90m",
        retries=1,
        secrets=["HF_TOKEN"],
        after=[world.job],
        env={"EPOCHS": "10", "FLAGS": "a=b"},
        volumes={"datasets": "/data"},
        project="vision",
    )
    job = Job.objects.exclude(pk__in=[twin, world.job]).get()
    assert response.url == f"/jobs/{job.pk}/"
    assert job.spec == Job.objects.get(pk=twin).spec


def test_each_error_is_beside_its_field_and_what_was_typed_is_kept(web, host):
    faults = {
        "memory": "64",
        "time_limit": "soon",
        "gpus": "many",
        "image": "Not An Image",
        "secrets": "MISSING",
        "queue": "gone",
        "after": "999999",
        "env": "NO_SEPARATOR",
        "volumes": "missing:/data",
        "gpu_models": "TPU",
        "retries": "-1",
        "array": "9-1",
        "name": "nul\0",
        "command": "",
    }
    for field, typed in faults.items():
        response = submit(web.owner, **{"name": "my run", "gpus": "1", field: typed})
        page = Page(response)
        assert (response.status_code, page.faulty_fields) == (400, {field}), page.text
        assert page.find("input", name="gpus", value=typed if field == "gpus" else "1")
        assert page.find(id=f"id_{field}_error")
    assert not Job.objects.exists()


def test_an_error_under_more_options_unfolds_it(web, host):
    assert "open" not in Page(web.owner.get("/jobs/new/")).find("details", id="more")[0]
    assert "open" in Page(submit(web.owner, memory="64")).find("details", id="more")[0]


def test_a_job_that_can_never_fit_is_refused_with_the_reason(web, host):
    assert "No node could ever run this job" in text_of(submit(web.owner, gpus="9"), 400)


def test_a_double_click_orders_once_and_a_fresh_form_orders_again(web, host):
    first, second = submit(web.owner), submit(web.owner)
    assert (first.url, Job.objects.count()) == (second.url, 1)
    nonces = {Page(web.owner.get("/jobs/new/")).find("input", name="nonce")[0]["value"] for _ in range(2)}
    for nonce in nonces:
        submit(web.owner, nonce=nonce)
    assert Job.objects.count() == 3


def test_a_pasted_job_file_works_as_saved_and_keeps_its_text_when_wrong(web, host):
    pasted = {"project": "vision", "job_file": "\ufeffcommand: train\r\nresources:\r\n  gpus: 1\r\n  memory: 64"}
    refused = web.owner.post("/jobs/new/", pasted)
    assert Page(refused).faulty_fields == {"job_file"}
    assert "resources.memory" in text_of(refused, 400)
    assert "gpus: 1 memory: 64" in text_of(refused, 400)
    web.owner.post("/jobs/new/", pasted | {"job_file": pasted["job_file"] + "G"})
    assert Job.objects.get().spec["resources"]["gpus"] == 1


@pytest.mark.parametrize("command", ["echo 'a: b'\n  echo é\n", ["python", "-c", "print('#')"], "a\u2028b"])
def test_run_again_asks_for_the_same_job(web, api, host, command):
    unshown = {"env": {"A": "no", "B": " two\nlines=2"}, "rerun": False, "placement": {"prefer": "fabric"}}
    resources = {"gpu_models": ["H100", "A100"]}
    first = Job.objects.get(pk=api.owner.submit(1, command=command, resources=resources, time_limit="90m", **unshown))
    for tab in ("form", "file"):
        again = OpenForm(web.teammate, f"/jobs/new/?again={first.pk}&tab={tab}").order()
        assert again.spec | {"project": again.project.slug} == first.spec | {"project": "vision"}
    edited = OpenForm(web.teammate, f"/jobs/new/?again={first.pk}").order(env="C=3", time_limit="")
    assert (edited.spec["env"], edited.spec.get("time_limit")) == ({"B": " two\nlines=2", "C": "3"}, None)
    assert web.outsider.get(f"/jobs/new/?again={first.pk}").status_code == 404


def test_someone_who_cannot_submit_is_told_whom_to_ask(web):
    assert "Ask a project's manager" in text_of(web.viewer.get("/jobs/new/"))


def test_an_oversized_form_names_the_limit(web, host):
    assert "at most 1 MiB" in text_of(submit(web.owner, command="x" * 2**20), 413)
