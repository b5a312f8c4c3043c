"""The catalogue and its order page. test_submit.py has the form's rules, and test_scenarios.py runs the jobs."""

import html
import json
import re
from decimal import Decimal

import pytest
from django.core.management import call_command

from billing.services import add_rate
from marketplace.models import Preset, Scenario
from marketplace.quoting.words import amount
from marketplace.quoting.worker import Worker
from projects.actor import SYSTEM
from projects.services.roles import set_role
from scheduler.control.tick import tick
from scheduler.forecast.quoting import Quoter
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.models import Job
from scheduler.jobs.spec import parse_spec
from tests.web.ordering import OpenForm, files_of, ordered, packed
from tests.web.reading import Page, text_of

A100 = "NVIDIA A100-SXM4-80GB"
SIX = ["Batch job", "Distributed training", "Inference service", "Rendering", "Notebook", "Your own container"]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def option_keys(preview):
    return re.findall(r'id="option-([^"]+)"', preview["quote"])


def edits(preview):
    return [json.loads(html.unescape(each)) for each in re.findall(r'data-edits="([^"]+)"', preview["quote"])]


def upload(caller, project="vision", **files):
    return caller.post(f"/uploads?project={project}", packed(**files), content_type="application/gzip").json()["id"]


def test_migrating_stocks_an_empty_catalogue_and_leaves_an_edited_one_alone(db):
    Scenario.objects.all().delete()
    call_command("migrate", verbosity=0)
    assert [scenario.title for scenario in Scenario.objects.all()] == SIX
    for preset in Preset.objects.all():
        preset.full_clean()
    Scenario.objects.filter(slug="render").delete()
    call_command("migrate", verbosity=0)
    assert Scenario.objects.count() == 5


def test_every_preset_is_ordered_as_it_opens_and_is_the_job_file_shown(web, host, add_host):
    add_host("gpu-2", gpus=8)
    add_host("sim", gpus=8, runtime="simulated")
    for preset in Preset.objects.all():
        form = OpenForm(web.owner, f"/catalogue/{preset.scenario.slug}/?preset={preset.pk}")
        shown = parse_spec(read_job_file(form.preview()["job_file"].encode())).standard()
        job = form.order()
        assert job.spec == shown == preset.document() | {"project": "vision"}, preset
        starter = {preset.starter_name: preset.starter_text.encode()} if preset.starter_name else None
        assert (job.upload and files_of(job)) == starter


def test_on_one_host_without_gpus_or_docker_the_first_presets_are_cut_to_fit(web, api, add_host):
    add_host("laptop", runtime="process")
    api.operator.change("/queues/normal", default_time_limit_s=1800, max_time_limit_s=1800)
    for slug in ("batch", "training", "inference", "render", "notebook"):
        job = OpenForm(web.owner, f"/catalogue/{slug}/").order()
        assert ("resources" in job.spec, job.time_limit_s <= 1800) == (False, True), slug
    assert "no GPUs, so this is set to CPUs. It is set to 1 node" in text_of(web.owner.get("/catalogue/training/"))
    assert "Simulated job" not in text_of(web.owner.get("/catalogue/"))
    assert "A Docker or Kubernetes node" in text_of(OpenForm(web.owner, "/catalogue/container/").send(), 400)


def test_one_click_orders_a_notebook_at_the_price_shown_and_a_double_click_orders_one(web, host):
    page = Page(web.owner.get("/catalogue/"))
    assert re.search(r"Launch now Starts now, about [0-9.]+ USD, at most [0-9.]+ USD NVIDIA H100", page.text)
    sent = {name: page.find("input", name=name)[0]["value"] for name in ("nonce", "project", "quote")}
    first, second = (ordered(web.owner.post("/catalogue/notebook/", sent | {"action": "launch"})) for _ in range(2))
    assert first == second == Job.objects.get()
    assert (first.spec["scenario"], first.spec["resources"]) == ("notebook", {"gpus": 1})


def test_an_operator_edits_the_catalogue_and_a_wrong_preset_is_refused(web, host):
    batch = Scenario.objects.get(slug="batch")
    preset = {"scenario": batch.pk, "name": "Ours", "position": 1, "job_file": "command: ./go\r\ntime_limit: 7m"}
    preset |= {"starter_name": "go", "starter_text": "#!/bin/sh\r\necho hi\r\n"}
    for field, wrong in [("job_file", "comand: x"), ("job_file", "command: x\nproject: a"), ("starter_name", "../x")]:
        refused = web.operator.post("/admin/marketplace/preset/add/", preset | {field: wrong})
        assert Page(refused).faulty_fields == {field}
    assert web.operator.post("/admin/marketplace/preset/add/", preset).status_code == 302
    job = OpenForm(web.owner, "/catalogue/batch/").order()
    assert (job.time_limit_s, files_of(job)) == (420, {"go": b"#!/bin/sh\necho hi\n"})

    withdrawn = {"title": "Batch job", "slug": "batch", "summary": "Gone.", "position": 1}
    web.operator.post(f"/admin/marketplace/scenario/{batch.pk}/change/", withdrawn)
    assert "Gone." not in text_of(web.owner.get("/catalogue/"))
    assert web.owner.get("/catalogue/batch/").status_code == 404


@pytest.fixture
def two_models(web, host, add_host):
    add_host("gpu-2", gpus=4, model=A100)
    return OpenForm(web.owner, "/catalogue/batch/")


def test_the_quote_compares_models_and_the_picked_option_is_what_is_ordered(two_models):
    preview = two_models.preview(time_limit="2h")
    assert re.search(rf"Any GPU model .* {A100} Cheapest .* NVIDIA H100 .* Preemptible", words(preview["quote"]))
    assert re.search(r"Prices in USD .* Expected [0-9.]+ [0-9.]+/h At most [0-9.]+ ", words(preview["quote"]))
    key = next(key for key in option_keys(preview) if "a100" in key and "preemptible" in key)
    assert A100 in two_models.preview(option=key)["job_file"]
    # The second is sent before the quote has caught up with an edit.
    for job in two_models.order(), two_models.order(quote="", gpus="2"):
        assert (job.spec["resources"]["gpu_models"], job.preemptible) == ([A100], True)
    assert "Pick again" in text_of(two_models.send(quote="", gpus="8"), 400)


def test_an_order_is_held_to_the_ceiling_that_was_shown(two_models):
    two_models.preview()
    add_rate(actor=SYSTEM, meter="gpu", gpu_model="H100", per_hour=Decimal(90))
    assert "The quote said at most" in text_of(two_models.send(), 400)
    assert not Job.objects.exists()


def test_a_gang_that_may_mix_models_is_shown_with_the_ceiling_of_the_dearest(web, host, add_host):
    for name in ("a", "b"):
        add_host(name, gpus=8, model=A100)
    form = OpenForm(web.owner, "/catalogue/training/")
    shown = words(form.preview(nodes="2", gpus="8")["summary"])
    assert f"at most {amount(form.order().ceiling, at_most=True)} Any GPU model" in shown


def test_a_fault_in_the_forecaster_fails_no_page_and_no_order(two_models, web, api, monkeypatch, caplog):
    key = next(key for key in option_keys(two_models.preview()) if "a100" in key)
    for gpus in (8, 4):
        api.outsider.submit(gpus=gpus)
        tick()
    Worker().refresh()
    monkeypatch.setattr(Quoter, "forecast", lambda *_: 1 / 0)
    assert "Notebook" in text_of(web.owner.get("/catalogue/"))
    job = two_models.order(quote="", option=key)
    tick()
    assert job.spec["resources"]["gpu_models"] == [A100]
    assert web.owner.get(f"/jobs/{job.pk}/").status_code == 200
    assert [api.owner.job(job.pk)[key] for key in ("state", "forecast")] == ["queued", None]
    assert f"Job {job.pk} could not be forecast" in caplog.text


def test_an_impossible_request_gets_the_nearest_beside_the_field_that_mends_it(two_models):
    preview = two_models.preview(memory="9TB")
    assert (list(preview["errors"]), edits(preview)) == (["memory"], [{"memory": "512GiB"}])
    assert Page(two_models.send()).faulty_fields == {"memory"}
    assert two_models.order(**edits(preview)[0]).spec["resources"]["memory"] == "512GiB"


def test_a_suggestion_is_an_edit_of_the_form_or_of_the_file(web, api, host):
    host.start(api.outsider.submit(gpus=6, time_limit="3h"))
    form = OpenForm(web.owner, "/catalogue/batch/")
    preview = form.preview(gpus="4")
    assert "With 2 GPUs it starts now." in words(preview["quote"])
    assert {"gpus": "2"} in edits(preview)
    form.switch()
    assert any("gpus: 2" in edit["job_file"] for edit in edits(form.preview()))


@pytest.mark.parametrize(
    ("slug", "faults"),
    [
        ("inference", {"replicas": "4-1", "health": "health", "port": "99999", "target_load": "x"}),
        ("render", {"frames": "1-20000", "frames_per_task": "0", "after_any": "77"}),
        ("notebook", {"idle_timeout": "5"}),
        ("container", {"image": "No Such", "env": "A=1\nA=2"}),
    ],
)
def test_each_scenario_s_errors_are_beside_their_fields(web, host, slug, faults):
    form = OpenForm(web.owner, f"/catalogue/{slug}/")
    for field, typed in faults.items():
        refused = form.send(**{field: typed})
        assert (Page(refused).faulty_fields, refused.context["form"][field].value()) == ({field}, typed)
        assert list(form.send(action="preview", **{field: typed}).json()["errors"]) == [field]


def test_the_form_and_the_job_file_take_over_each_other_s_edits(web, host):
    form = OpenForm(web.owner, "/catalogue/batch/")
    form.switch(time_limit="90m", memory="64")
    assert "memory: '64'" in form.values["job_file"]
    assert Page(form.send(action="switch")).faulty_fields == {"job_file"}
    form.switch(job_file=form.values["job_file"].replace("'64'", "64GB") + "frames: 1-3\nrerun: false")
    assert (form.values["frames"], form.values["time_limit"]) == ("1-3", "1h30m")
    job = form.order(frames="1-5")
    assert (job.task_count, job.may_rerun, list(files_of(job))) == (5, False, ["job.sh"])


def test_own_files_replace_the_starter_and_follow_a_job_into_another_project(web, api, cast, host):
    form = OpenForm(web.owner, "/catalogue/batch/")
    first = form.order(upload=upload(api.owner, mine=b"1"))
    set_role(actor=SYSTEM, user=cast.owner, scope=cast.speech, role="member")
    assert OpenForm(web.owner, f"/jobs/new/?again={first.pk}").order().upload == first.upload
    moved = OpenForm(web.owner, f"/jobs/new/?again={first.pk}").order(project="speech")
    assert (moved.upload.project, files_of(moved)) == (cast.speech, {"mine": b"1"})
    theirs = upload(api.outsider, "speech", private=b"2")
    assert "no longer kept" in text_of(OpenForm(web.teammate, "/catalogue/batch/").send(upload=theirs), 400)


def test_a_template_is_saved_with_its_files_and_option_then_shared_and_used(web, two_models):
    name = "<b>Nightly</b>"
    assert Page(two_models.send(action="save")).faulty_fields == {"template_name"}
    key = next(key for key in option_keys(two_models.preview()) if "a100" in key)
    address = two_models.send(action="save", template_name=name, option=key).url
    assert two_models.send(action="save", template_name=name, option=key).url == address
    assert Page(two_models.send(action="save", template_name=name)).faulty_fields == {"template_name"}
    assert (name in text_of(web.teammate.get("/catalogue/")), web.teammate.get(address).status_code) == (False, 404)

    assert OpenForm(web.owner, address).send(action="save", shared="on", time_limit="3h").url == address
    assert name in text_of(web.teammate.get("/catalogue/"))
    job = OpenForm(web.teammate, address).order()
    assert (job.time_limit_s, job.spec["resources"]["gpu_models"], list(files_of(job))) == (10_800, [A100], ["job.sh"])
    assert OpenForm(web.teammate, address).send(action="save", template_name=name).url != address
