"""Every address of the portal, as everybody."""

from base64 import urlsafe_b64encode
from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction
from django.urls import reverse

from portal.web.urls import urlpatterns
from projects.models import AuditRecord
from tests.support.fleet import ONE_ITEM, ONE_RATE
from tests.support.receivers import HOOK_URL
from tests.web.reading import SECRET_VALUE, Page

WHO = ("operator", "manager", "owner", "teammate", "viewer", "outsider")
ANY_USER = "ok ok ok ok ok ok"
READ = "ok ok ok ok ok 404"
SUBMIT = "ok ok ok ok 403 404"
MANAGE = "ok ok 403 403 403 404"
ANY_MANAGER = "ok ok 403 403 403 403"
OPERATE = "ok 403 403 403 403 403"
MANAGERS_SEE = "ok ok 404 404 404 404"
PAGES = {
    **dict.fromkeys(["catalogue", "order"], ANY_USER),
    **dict.fromkeys(["overview", "password", "tokens", "jobs", "submit", "nodes", "projects"], ANY_USER),
    **dict.fromkeys(["job", "outputs", "attempts", "project", "members", "secrets", "volumes"], READ),
    **dict.fromkeys(["audit", "service-accounts"], MANAGE),
    **dict.fromkeys(["queue", "quote-accuracy", "quotas", "reservations", "costs"], ANY_USER),
    **dict.fromkeys(["add-host", "plan-maintenance"], OPERATE),
    "shell": "ok ok ok 403 403 404",
    "book": ANY_MANAGER,
    **dict.fromkeys(["rates", "corrections", "statements"], ANY_USER),
    "statement": READ,
    **dict.fromkeys(["budgets", "limit-requests"], ANY_USER),
    "budget": READ,
    "job-limits": "ok ok ok 403 403 404",
    "charge-lines": ANY_USER,
    **dict.fromkeys(["fleet", "hardware", "import-hardware", "import-rates"], OPERATE),
    **dict.fromkeys(["notices", "webhooks"], ANY_USER),
    "webhook": MANAGERS_SEE,
}
OF_ARRAYS = ("tasks", "retry", "picture")  # test_arrays.py tries these as everybody.
OF_SERVICES = ("scale-service", "update-service", "roll-back-service")  # And test_service_pages.py these.
OF_NOTEBOOKS = ("open-job", "keep-notebook", "reopen-notebook")  # And tests/gateway these.
UNTIL = {"ends_at": (datetime.now(UTC) + timedelta(days=2)).isoformat()}
NEW_PASSWORD = dict.fromkeys(["new_password1", "new_password2"], "a long new one")
BUDGET = {"amount": 900, "period": "month", "hard": "True"}
FORMS = {
    "import-hardware": ({"content": urlsafe_b64encode(ONE_ITEM).decode(), "apply": ""}, OPERATE),
    "import-rates": ({"content": urlsafe_b64encode(ONE_RATE).decode(), "apply": ""}, OPERATE),
    "sign-out": ({}, ANY_USER),
    "password": ({"old_password": "owner-password", **NEW_PASSWORD}, "400 400 ok 400 400 400"),
    "tokens": ({"name": "laptop"}, ANY_USER),
    "revoke-token": ({}, "404 404 ok 404 404 404"),
    "submit": ({"project": "vision", "command": "true"}, "ok ok ok ok 403 400"),
    "order": ({"project": "vision", "action": "launch"}, "ok ok ok ok 403 400"),
    "share-template": ({}, "ok ok ok 403 403 404"),
    "delete-template": ({}, "ok ok ok 403 403 404"),
    "cancel": ({}, "ok ok ok 403 403 404"),
    "notices": ({"jobs": "ended"}, ANY_USER),
    "webhooks": ({"scope": "Project vision", "url": HOOK_URL}, ANY_MANAGER),
    "webhook": ({"url": HOOK_URL}, MANAGERS_SEE),
    **dict.fromkeys(["test-webhook", "replace-webhook-secret", "delete-webhook"], ({}, MANAGERS_SEE)),
    **dict.fromkeys(["resend-failed", "resend-delivery"], ({}, MANAGERS_SEE)),
    "rates": ({"meter": "cpu", "per_hour": 1}, OPERATE),
    "withdraw-rate": ({}, OPERATE),
    "corrections": ({"project": "vision", "amount": -1, "reason": "A mistake"}, OPERATE),
    "add-host": ({}, OPERATE),
    "drain-node": ({}, OPERATE),
    "return-node": ({}, OPERATE),
    "projects": ({"slug": "new"}, OPERATE),
    "project": ({"name": "Vision"}, MANAGE),
    "members": ({"username": "outsider", "role": "viewer"}, MANAGE),
    "remove-member": ({}, MANAGE),
    "service-accounts": ({"name": "nightly", "role": "member"}, MANAGE),
    "service-token": ({}, MANAGE),
    "revoke-service-token": ({}, MANAGE),
    "secrets": ({"name": "KEY", "value": "x"}, MANAGE),
    "delete-secret": ({}, MANAGE),
    "volumes": ({"name": "results"}, SUBMIT),
    "quotas": ({"owner": "project:vision", "user": "owner", "weight": 2}, ANY_MANAGER),
    "book": ({"project": "vision", **UNTIL}, ANY_MANAGER),
    "budgets": ({"owner": "project:speech", **BUDGET}, "ok 400 403 403 403 403"),
    "budget": (BUDGET, MANAGE),
    "remove-budget": ({}, MANAGE),
    "job-limits": (BUDGET, "ok ok ok 403 403 404"),
    "limit-requests": ({}, "400 400 400 400 403 400"),
    "answer-request": ({}, MANAGE),
    "withdraw-request": ({}, "403 403 403 ok 403 404"),
    "cancel-reservation": ({}, MANAGE),
    "plan-maintenance": ({"nodes": "gpu-1", **UNTIL}, OPERATE),
    "cancel-maintenance": ({}, OPERATE),
}


@pytest.fixture
def url_of(world):
    def url_of(name):
        token = world.token if name == "revoke-token" else world.account.tokens.get()
        values = {"job_id": world.job, "node_id": world.node.pk, "slug": "vision", "name": "HF_TOKEN"}
        values |= {"user_id": world.account.pk, "token_id": token.pk}
        values["window_id"] = world.reservation if name == "cancel-reservation" else world.maintenance
        values["webhook_id"], values["delivery_id"] = world.webhook
        values |= {"scenario": "batch", "template_id": world.template}
        values |= {"budget_id": world.budget, "request_id": world.request}
        values |= {"rate_id": world.rate, "number": world.statement}
        route = next(route for route in urlpatterns if route.name == name)
        return reverse(name, kwargs={key: values[key] for key in route.pattern.converters})

    return url_of


def outcome(response):
    return "ok" if response.status_code in (200, 302) else str(response.status_code)


def test_every_address_is_in_the_tables():
    assert {route.name for route in urlpatterns} == {"sign-in", *OF_ARRAYS, *OF_NOTEBOOKS, *OF_SERVICES, *PAGES, *FORMS}


def test_who_reads_each_page(web, url_of):
    seen = {name: " ".join(outcome(getattr(web, who).get(url_of(name))) for who in WHO) for name in PAGES}
    assert seen == PAGES


def test_who_sends_each_form_and_that_exactly_the_changes_are_audited(web, url_of):
    def send(who, name):
        client = getattr(web, who)
        session = client.cookies["sessionid"].value
        with transaction.atomic():
            before = AuditRecord.objects.filter(actor=who).count()
            result = outcome(client.post(url_of(name), FORMS[name][0]))
            assert (AuditRecord.objects.filter(actor=who).count() > before) == (result == "ok"), (who, name)
            transaction.set_rollback(True)
        client.cookies["sessionid"] = session
        return result

    seen = {name: " ".join(send(who, name) for who in WHO) for name in FORMS}
    assert seen == {name: expected for name, (_, expected) in FORMS.items()}


def test_strangers_are_sent_to_sign_in(web, url_of):
    before = AuditRecord.objects.count()
    for name in PAGES:
        assert web.nobody.get(url_of(name)).url == f"/sign-in/?next={url_of(name)}"
    for name, (data, _) in FORMS.items():
        assert web.nobody.post(url_of(name), data).url.startswith("/sign-in/")
    assert AuditRecord.objects.count() == before


def test_a_link_presses_no_button_and_a_form_needs_its_csrf_token(web, url_of):
    for name in FORMS.keys() - PAGES.keys():
        assert web.operator.get(url_of(name)).status_code == 405, name
    web.operator.handler.enforce_csrf_checks = True
    for name, (data, _) in FORMS.items():
        assert b"The form has expired" in web.operator.post(url_of(name), data).content, name


def test_an_open_page_reloads_when_its_reader_is_signed_out(web, url_of):
    assert web.nobody.get(url_of("job"), headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_an_outsider_sees_no_trace_of_another_project(web, url_of):
    for name in (name for name, expected in PAGES.items() if expected == ANY_USER):
        assert b"vision" not in web.outsider.get(url_of(name)).content, name


def test_pages_have_no_inline_code_no_foreign_files_no_secret_and_labels_on_all_fields(web, url_of):
    for name in ["sign-in", *PAGES]:
        response = web.operator.get(url_of(name))
        page = Page(response)
        assert SECRET_VALUE.encode() not in response.content
        assert len(page.find("h1")) == 1, name
        labelled = {label.get("for") for label in page.find("label")}
        ids = [attrs["id"] for attrs in page.find() if "id" in attrs]
        assert len(ids) == len(set(ids)), name
        for tag, attrs in page.elements:
            assert tag != "style", name
            assert not [key for key in attrs if key == "style" or key.startswith(("on", "hx-on"))], (name, tag)
            if tag in ("script", "link", "img"):
                assert attrs.get("src", attrs.get("href", "")).startswith("/static/"), (name, attrs)
            if tag in ("input", "select", "textarea") and attrs.get("type") != "hidden":
                assert attrs["id"] in labelled, (name, attrs)
