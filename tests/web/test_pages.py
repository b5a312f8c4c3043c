from datetime import timedelta
from decimal import Decimal

import pytest
import time_machine

from portal.web import formats, pages
from projects.models import AuditRecord, Membership, Project
from projects.queries import secret_values
from scheduler.control.tick import tick
from tests.support.callers import Caller
from tests.web.reading import Page, text_of


def listed_jobs(response):
    return [int(row["id"].removeprefix("job-")) for row in Page(response).find("tr") if "id" in row]


def test_signing_in_and_failing_to_are_audited(web):
    wrong = web.nobody.post("/sign-in/", {"username": "owner", "password": "wrong"})
    assert "The username or the password is wrong" in text_of(wrong)
    assert Page(wrong).find("input", name="username", value="owner")
    right = web.nobody.post("/sign-in/", {"username": "owner", "password": "owner-password", "next": "/nodes/"})
    assert right.url == "/nodes/"
    actions = AuditRecord.objects.filter(action__startswith="user.sign").order_by("id").values_list("action", "target")
    assert list(actions) == [("user.sign_in_failed", "owner"), ("user.signed_in", "owner")]


def test_every_empty_list_says_what_to_do_next(web):
    for url, advice in {
        "/": "Submit a job",
        "/jobs/": "gpuyard run",
        "/jobs/?name=x": "show all jobs",
        "/nodes/": "Ask an operator to add a host",
        "/tokens/": "Create one",
        "/projects/vision/": "Submit the first one",
        "/projects/vision/secrets/": "Save a key",
        "/projects/vision/volumes/": "Create one",
        "/projects/vision/service-accounts/": "Create one for CI",
    }.items():
        assert advice in text_of(web.manager.get(url)), url


def test_the_job_list_filters_and_pages(web, api, host, monkeypatch):
    train, test = api.owner.submit(name="Train"), api.teammate.submit(name="test")
    speech = api.outsider.submit(name="train speech")
    api.teammate.post(f"/jobs/{test}/cancel")
    for query, expected in {
        "": [speech, test, train],
        "name=train": [speech, train],
        "name=%25": [],
        "project=vision&state=active": [train],
        "state=cancelled": [test],
        "owner=Teammate": [test],
        "state=nonsense": [],
        "name=%00": [],
    }.items():
        assert listed_jobs(web.operator.get(f"/jobs/?{query}")) == expected, query
    monkeypatch.setattr(pages, "PAGE_ROWS", 1)
    next_page = Page(web.operator.get("/jobs/?name=train")).find("a", rel="next")[0]["href"]
    assert listed_jobs(web.operator.get(f"/jobs/{next_page}")) == [train]


def test_an_ended_job_shows_its_cost_and_outputs_and_stops_refreshing(web, api, host, world):
    host.finish(world.job, exit_code=3)
    response = web.viewer.get(f"/jobs/{world.job}/")
    cost = Decimal(api.owner.job(world.job)["cost"])
    assert cost > 0
    assert f"Cost {formats.money(cost)} USD final" in text_of(response)
    assert "exited with code 3" in text_of(response)
    downloads = [link["href"] for link in Page(response).find("a") if "download" in link]
    assert [web.viewer.get(url).getvalue() for url in downloads] == [b"epoch 1\n", b"weights"]
    assert not Page(response).find(id="live")
    (live,) = Page(web.viewer.get(f"/jobs/{world.job}/", headers={"HX-Request": "true"})).find(id="live")
    assert "data-topics" not in live
    assert "nothing to cancel" in text_of(web.owner.post(f"/jobs/{world.job}/cancel/", follow=True))


def test_only_those_who_may_cancel_get_the_button(web, world):
    names = ("owner", "manager", "teammate", "viewer")
    with_button = [name for name in names if Page(getattr(web, name).get(f"/jobs/{world.job}/")).find(id="cancel")]
    assert with_button == ["owner", "manager"]


def test_the_log_cap_is_shown_once_reached(web, host, world, settings):
    settings.GPUYARD_MAX_LOG_LINES = 3
    assert "reached its cap" not in text_of(web.owner.get(f"/jobs/{world.job}/"))
    host.print(world.job, "two", "three", "four", offset=1)
    assert "reached its cap of 100 MiB or 3 lines" in text_of(web.owner.get(f"/jobs/{world.job}/"))


def test_markup_in_names_stays_text(web, cast, api, host):
    markup = "<marquee>hi</marquee>"
    job = api.owner.submit(name=markup, command=markup)
    web.operator.post("/projects/vision/", {"name": markup})
    web.operator.post("/tokens/", {"name": markup})
    urls = ["/", "/jobs/", f"/jobs/{job}/", "/projects/", "/projects/vision/audit/", "/tokens/"]
    for url in [*urls, "/admin/scheduler/job/", f"/admin/scheduler/job/{job}/change/"]:
        page = Page(web.operator.get(url))
        assert markup in page.text, url
        assert not page.find("marquee"), url


@pytest.mark.parametrize(
    ("runtime", "keys", "label"), [("simulated", {"simulate": "5m"}, "simulated"), ("process", {}, "not isolated")]
)
def test_simulated_and_unisolated_are_labelled(web, api, add_host, runtime, keys, label):
    add_host("odd", gpus=1, runtime=runtime)
    job = api.owner.submit(gpus=1, **keys)
    tick()
    urls = ["/", "/nodes/", "/jobs/new/", f"/jobs/{job}/", f"/jobs/{job}/attempts/", "/admin/scheduler/node/"]
    for url in urls + ["/jobs/", "/projects/vision/"] * bool(keys):
        assert label in text_of(web.operator.get(url)).lower(), url


def test_gpu_time_without_a_rate_is_not_shown_as_free(web, api, add_host):
    host = add_host("new", gpus=1, model="Unheard Of")
    job = api.owner.submit(gpus=1)
    host.start(job)
    host.finish(job)
    for url in ("/", "/nodes/", "/jobs/", f"/jobs/{job}/", "/projects/vision/"):
        assert "no rate" in text_of(web.owner.get(url)), url


def test_a_token_is_shown_once_and_works_until_it_is_revoked(web, cast):
    created = web.owner.post("/tokens/", {"name": "laptop", "days": "7"})
    value = created.context["new_token"]
    assert value in text_of(created)
    assert "no-store" in created["Cache-Control"]
    assert value not in text_of(web.owner.get("/tokens/"))
    assert Caller(value).read("/me")["username"] == "owner"
    web.owner.post(f"/tokens/{cast.owner.tokens.get().pk}/revoke/")
    assert Caller(value).get("/me").status_code == 401


def test_an_operator_gets_the_command_that_enrols_a_host(web):
    assert "gpuyard-agent join --server http://testserver --token gye_" in text_of(web.operator.post("/nodes/add/"))


def test_a_manager_sets_roles_and_secrets(web, cast):
    web.manager.post("/projects/vision/members/", {"username": "viewer", "role": "member"})
    assert Membership.objects.get(user=cast.viewer).role == "member"
    web.manager.post("/projects/vision/secrets/", {"name": "TOKEN", "value": "pasted\r\n"})
    web.manager.post("/projects/vision/secrets/", {"name": "KEY", "value": "one\r\ntwo\r\n"})
    assert secret_values(cast.vision, ["TOKEN", "KEY"]) == {"TOKEN": "pasted", "KEY": "one\ntwo\n"}
    left = web.manager.post(f"/projects/vision/members/{cast.manager.pk}/remove/")
    assert left.url == "/projects/"


def test_a_refused_form_marks_its_field_keeps_its_text_and_changes_nothing(web, world):
    before = AuditRecord.objects.count()
    for url, field, typed, rest in [
        ("/projects/", "slug", "vision", {}),
        ("/projects/", "slug", "Not A Slug", {}),
        ("/projects/vision/", "default_image", "No Image", {}),
        ("/projects/vision/", "name", "x" * 101, {}),
        ("/projects/vision/members/", "username", "nobody", {"role": "viewer"}),
        ("/projects/speech/members/", "username", world.account.username, {"role": "viewer"}),
        ("/projects/vision/secrets/", "name", "9 lives", {"value": "x"}),
        ("/projects/vision/volumes/", "name", "datasets", {}),
        ("/projects/vision/service-accounts/", "name", "ci", {"role": "member"}),
        ("/tokens/", "name", "x" * 101, {}),
    ]:
        response = web.operator.post(url, {field: typed} | rest)
        assert (response.status_code, Page(response).faulty_fields) == (400, {field}), url
        assert Page(response).find("input", name=field, value=typed), url
    assert (AuditRecord.objects.filter(refused=False).count(), Project.objects.count()) == (before, 2)


@pytest.mark.parametrize(
    ("amount", "shown"), [("0", "0.00"), ("0.000417", "0.00042"), ("0.5", "0.50"), ("1234.565", "1,234.57")]
)
def test_a_small_cost_never_reads_as_zero(amount, shown):
    assert formats.money(Decimal(amount)) == shown


def test_an_address_that_keeps_failing_to_sign_in_must_wait(web):
    def sign_in(password, address="127.0.0.1"):
        return web.nobody.post("/sign-in/", {"username": "owner", "password": password}, REMOTE_ADDR=address)

    for _ in range(10):
        sign_in("wrong")
    refused = sign_in("owner-password")
    assert (refused.status_code, b"Wait five minutes" in refused.content) == (429, True)
    assert sign_in("owner-password", "127.0.0.2").status_code == 302
    with time_machine.travel(timedelta(minutes=5)):
        assert sign_in("owner-password").status_code == 302
