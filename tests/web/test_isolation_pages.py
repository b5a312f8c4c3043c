from projects.models import AuditRecord
from tests.web.reading import Page, text_of

NETWORK = "/projects/vision/network/"


def test_a_manager_sets_a_policy_that_members_read(web, api, host):
    typed = "pypi.org:443\r\n*.example.com, 10.2.0.0/16\r\n"
    refused = web.manager.post(NETWORK, {"mode": "allow-list", "allow": typed})
    assert (Page(refused).faulty_fields, "wildcard" in text_of(refused, 400)) == ({"allow"}, True)
    assert typed.strip().encode() in refused.content

    web.manager.post(NETWORK, {"mode": "allow-list", "allow": typed.replace("*.", "")})
    assert api.viewer.read("/projects/vision/egress")["allow"] == ["pypi.org:443", "example.com", "10.2.0.0/16"]
    shown = text_of(web.viewer.get(NETWORK))
    assert "only these. pypi.org:443 example.com 10.2.0.0/16" in shown
    assert "1 node has no firewall. This project's jobs do not run there." in shown


def test_an_operator_sets_the_pool_s_rules_and_hears_what_they_miss(web, api, host):
    web.operator.post("/isolation/", {"floor_mode": "none", "opened": "localhost:3128", "registries": "NVCR.io/"})
    rules = api.auditor.read("/isolation")
    assert (rules["floor_mode"], rules["opened"], rules["registries"]) == ("none", ["localhost:3128"], ["nvcr.io"])
    shown = text_of(web.auditor.get("/isolation/"))
    assert ("default image are refused" in shown, host.name in shown, "Save rules" in shown) == (True, True, False)
    assert "operators allow no connection" in text_of(web.viewer.get(NETWORK))


def test_the_admin_writes_through_the_same_checks(web, api, cast):
    pool = "/admin/scheduler/isolation/"
    assert "not a registry" in text_of(web.operator.post(pool, {"floor_mode": "open", "registries": "nvidia"}))
    web.operator.post(pool, {"floor_mode": "open", "registries": "nvcr.io\r\nghcr.io"})
    assert AuditRecord.objects.get(action="isolation.changed").details == {
        "values": {"registries": ["nvcr.io", "ghcr.io"]}
    }

    policies = "/admin/scheduler/egresspolicy/"
    web.operator.post(f"{policies}add/", {"project": cast.vision.pk, "mode": "allow-list", "allow": "A.test"})
    assert api.viewer.read("/projects/vision/egress")["allow"] == ["a.test"]
    web.operator.post(f"{policies}{cast.vision.pk}/change/", {"mode": "none", "allow": ""})
    assert api.viewer.read("/projects/vision/egress")["mode"] == "none"
    web.operator.post(f"{policies}{cast.vision.pk}/delete/", {"post": "yes"})
    assert api.viewer.read("/projects/vision/egress")["mode"] == "open"


def test_a_refused_secret_is_not_sent_back(web):
    refused = web.manager.post("/projects/vision/secrets/", {"name": "not a name", "value": "marked-value"})
    assert (refused.status_code, b"not a name" in refused.content, b"marked" in refused.content) == (400, True, False)
