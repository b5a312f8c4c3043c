import pytest

from tests.support.replicas import Serving
from tests.web.reading import Page, text_of

WHO = ("operator", "manager", "owner", "teammate", "viewer", "outsider")


@pytest.fixture
def service(api, host):
    return Serving(api.owner, [host], service={"replicas": "1-4", "health": "/health"}).run(2)


def test_the_job_s_page_says_how_to_call_it_and_how_it_stands(web, service):
    text = text_of(web.viewer.get(f"/jobs/{service.id}/"))
    assert f'curl -H "Authorization: Bearer $GPUYARD_TOKEN" {service.shown()["url"]}health' in text
    assert "1 ready, 1 wanted; from 1 to 4 by load" in text
    assert "366" not in text


def test_it_is_scaled_updated_and_rolled_back_and_a_mistake_keeps_what_was_typed(web, service):
    scale, update = f"/jobs/{service.id}/scale/", f"/jobs/{service.id}/update/"
    form = {"replicas": "3-2", "target_load": "8", "max_unavailable": "0"}
    refused = Page(web.owner.post(scale, form))
    assert (refused.faulty_fields, len(refused.find("input", value="3-2"))) == ({"replicas"}, 1)
    web.owner.post(scale, form | {"replicas": "2-3"})
    assert (service.shown()["wanted"], service.shown()["revision"]) == (2, 1)

    assert "Did you mean 'command'?" in text_of(web.owner.post(update, {"job_file": "comand: x"}), 400)
    web.owner.post(update, {"job_file": "command: x\r\nservice:\r\n  replicas: 2-3\r\n"})
    assert service.shown()["revision"] == 2
    web.owner.post(f"/jobs/{service.id}/revisions/1/restore/")
    assert (service.shown()["revision"], service.shown()["max_replicas"]) == (1, 3)


def test_only_its_owner_and_managers_change_it(web, service):
    for method, path in [("get", "scale"), ("post", "scale"), ("get", "update"), ("post", "revisions/1/restore")]:
        statuses = [getattr(getattr(web, who), method)(f"/jobs/{service.id}/{path}/").status_code for who in WHO]
        assert [status if status > 400 else "ok" for status in statuses] == ["ok", "ok", "ok", 403, 403, 404]
        assert getattr(web.nobody, method)(f"/jobs/{service.id}/{path}/").url.startswith("/sign-in/")
