"""Single sign-on against the real provider, with the portal in this process."""

import time
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
import requests
import time_machine
from django.test import Client

from portal.identity.sessions import SessionStore
from portal.local.ports import free_port
from portal.sign_on import standing
from portal.sign_on.errors import BadToken
from portal.sign_on.models import Identity
from portal.sign_on.provider import _discover
from portal.sign_on.relying_party import RelyingParty
from portal.web.views import sign_in
from projects.actor import SYSTEM
from projects.models import AuditRecord, Team, User
from projects.services.accounts import create_token
from projects.services.projects import create_project
from projects.services.roles import set_role
from tests.sign_in.conftest import CLIENT, new_key
from tests.sign_in.reading import text_of
from tests.support.callers import Caller


@pytest.fixture(autouse=True)
def _sign_on(settings, provider, api):
    for name, value in provider.settings.items():
        setattr(settings, name, value)
    settings.GPUYARD_OIDC_RECHECK_S = 0
    _discover.cache_clear()
    api.operator.create("/sign-on/rules", group="/research/vision", role="member", project="vision")
    api.operator.create("/sign-on/rules", group="/it/admins", role="operator")


def way_back(browser, name, next="/jobs/"):
    """Signs in at the provider, and gives the address that it sends the browser back to."""
    with requests.Session() as there:
        url = there.get(browser.get("/sign-on/", {"next": next}).url).url
        form = {"username": name, "password": f"{name}-at-the-provider"}
        reply = there.post(url, form | {"csrfmiddlewaretoken": there.cookies["csrftoken"]}, allow_redirects=False)
        return there.send(reply.next, allow_redirects=False).headers["Location"]


def try_sign_on(name):
    browser = Client()
    return browser, browser.get(way_back(browser, name))


def sign_on(name):
    browser, reply = try_sign_on(name)
    assert (reply.status_code, reply.get("Location")) == (302, "/jobs/"), text_of(reply)
    return browser


def me(browser):
    reply = browser.get("/api/v1/me")
    return reply.json() if reply.status_code == 200 else None


def token_of(name):
    return Caller(create_token(actor=SYSTEM, user=User.objects.get(username=name), name="laptop")[1])


def test_groups_give_roles_on_projects_teams_and_the_platform(provider, api):
    create_project(actor=SYSTEM, slug="asr", team=Team.objects.create(slug="audio"))
    api.operator.create("/sign-on/rules", group="/audio", role="viewer", team="audio")
    provider.knows("ada", groups=["/research/vision", "/audio", "/it", "admins", "/IT/admins"], given_name="Ada")
    seen = me(sign_on("ada"))
    assert [seen[key] for key in ("username", "projects", "operator")] == [
        "ada",
        ["asr", "vision"],
        False,
    ]
    ada = User.objects.get(username="ada")
    assert (ada.first_name, ada.email, ada.has_usable_password()) == ("Ada", "ada@corp.test", False)
    assert AuditRecord.objects.get(action="user.signed_in", actor="ada").details["method"] == "sign-on"

    provider.knows("ada", groups="/it/admins", preferred_username="lovelace", email="new@corp.test")
    seen = me(sign_on("ada"))
    assert [seen[key] for key in ("username", "operator")] == ["ada", True]


def test_a_rule_counts_from_when_it_is_added_until_it_is_removed(provider, api):
    provider.knows("ada", groups=["speech"])
    browser = sign_on("ada")
    rule = api.operator.create("/sign-on/rules", group="speech", role="viewer", project="speech")
    assert me(browser)["projects"] == ["speech"]
    assert api.operator.request("DELETE", f"/sign-on/rules/{rule['id']}").status_code == 204
    assert me(browser)["projects"] == []
    for wrong in ({"role": "member"}, {"role": "finance", "project": "vision"}, {"role": "boss"}):
        assert api.operator.post("/sign-on/rules", {"group": "g"} | wrong).status_code == 400


@pytest.mark.parametrize(
    ("claims", "said"),
    [
        ({"iss": "https://elsewhere.test"}, "another issuer"),
        ({"aud": "another-app"}, "another application"),
        ({"aud": ["gpuyard", "another-app"], "azp": "another-app"}, "another application"),
        ({"exp": 1_000_000_000}, "has expired"),
        ({"exp": None}, "lacks one of"),
        ({"nbf": 4_000_000_000}, "not valid yet"),
        ({"nonce": "of-another-sign-in"}, "nonce is wrong"),
        ({"sub": ""}, "no usable subject"),
    ],
)
def test_a_bad_id_token_gets_nothing(provider, claims, said):
    provider.knows("eve", groups=["/it/admins"], **claims)
    browser, reply = try_sign_on("eve")
    assert (reply.status_code, me(browser), Identity.objects.count()) == (403, None, 0)
    assert said in text_of(reply)
    assert said in AuditRecord.objects.get(action="user.sign_in_failed").details["reason"]


def test_only_the_providers_current_keys_count(provider):
    provider.knows("ada")
    sign_on("ada")
    former = provider.state["key"]
    provider.set(key=new_key())
    sign_on("ada")
    provider.set(forged_key=former)
    assert "none of the provider's keys" in text_of(try_sign_on("ada")[1])

    claims = {"iss": provider.issuer, "aud": "gpuyard", "sub": "x", "iat": int(time.time()), "exp": 4_000_000_000}
    assert RelyingParty().claims_in(jwt.encode(claims, provider.state["key"], "RS256")).subject == "x"
    for forged in (jwt.encode(claims, None, "none"), jwt.encode(claims, CLIENT["client_secret"] * 4, "HS256"), "a.b"):
        with pytest.raises(BadToken):
            RelyingParty().claims_in(forged)


def test_a_way_back_works_once_and_only_in_its_own_browser(provider):
    provider.knows("ada")
    browser, other = Client(), Client()
    asked = parse_qs(urlsplit(other.get("/sign-on/").url).query)
    assert (asked["code_challenge_method"], asked["scope"]) == (["S256"], ["openid profile email groups"])
    url = way_back(browser, "ada", next="https://elsewhere.test/")
    assert other.get(url).status_code == 400
    # With a state of its own, a stolen code still fails for want of PKCE's verifier.
    stolen = parse_qs(urlsplit(way_back(Client(), "ada")).query)["code"]
    assert other.get("/sign-on/return/", {"code": stolen, "state": asked["state"]}).status_code == 403
    assert me(other) is None
    assert browser.get(url).url == "/"
    assert browser.get(url).status_code == 400
    assert browser.get("/sign-on/return/?error=access_denied").status_code == 400
    assert me(browser)["username"] == "ada"


@pytest.mark.parametrize(
    "claims",
    [
        {"email": "Boss@corp.test", "email_verified": False},
        {"email": "boss@corp.test"},
        {"preferred_username": "OPERATOR"},
    ],
)
def test_no_name_or_address_opens_an_existing_account(provider, cast, claims):
    User.objects.filter(pk=cast.operator.pk).update(email="boss@corp.test")
    provider.knows("eve", **claims)
    for _ in range(2):
        browser, reply = try_sign_on("eve")
        assert (reply.status_code, me(browser), Identity.objects.get().user) == (403, None, None)
    assert "an operator must link" in text_of(reply)


def test_an_operator_links_an_account_or_gives_a_new_one(provider, web, api):
    provider.knows("owner", groups=["/it/admins"])
    provider.knows("viewer")
    assert [try_sign_on(name)[1].status_code for name in ("owner", "viewer")] == [403, 403]
    owner, viewer = Identity.objects.order_by("id")
    user = User.objects.get(username="owner")
    assert web.operator.post(f"/admin/portal/identity/{owner.pk}/change/", {"user": user.pk}).status_code == 302
    web.operator.post("/admin/portal/identity/", {"action": "admit", "_selected_action": viewer.pk})
    browser, laptop = sign_on("owner"), token_of("owner")
    assert [me(browser)["username"], me(sign_on("viewer"))["username"]] == ["owner", "viewer-2"]
    assert not Client().login(username="owner", password="owner-password")

    api.operator.create("/sign-on/identities", subject="id-of-mo", user="manager", keep_password=True)
    provider.knows("mo")
    assert me(sign_on("mo"))["username"] == "manager"
    assert Client().login(username="manager", password="manager-password")
    assert api.operator.post("/sign-on/identities", {"subject": "second", "user": "manager"}).status_code == 400

    assert laptop.read("/me")["operator"]
    assert web.operator.post(f"/admin/portal/identity/{owner.pk}/delete/", {"post": "yes"}).status_code == 302
    assert (me(browser), laptop.get("/me").status_code) == (None, 401)
    assert not User.objects.get(username="owner").is_superuser


def test_a_linked_account_lapses_if_its_person_never_signs_in(provider, api):
    api.operator.create("/sign-on/identities", subject="id-of-tim", user="teammate")
    with time_machine.travel(timedelta(hours=23)):
        assert api.teammate.get("/me").status_code == 200
    with time_machine.travel(timedelta(hours=25)):
        assert api.teammate.get("/me").status_code == 401
        standing.lapse_unconfirmed()
    assert api.teammate.get("/me").status_code == 401
    provider.knows("tim")
    sign_on("tim")
    assert api.teammate.get("/me").status_code == 200


def test_deleting_a_link_also_ends_a_login_that_is_confirmed_but_not_collected(provider, api):
    provider.knows("ada")
    browser, login = sign_on("ada"), api.nobody.create("/logins", machine="m")
    assert "is logged in" in text_of(browser.post("/login/", {"code": login["code"], "answer": "approve"}))
    api.operator.request("DELETE", f"/sign-on/identities/{Identity.objects.get().pk}")
    assert api.nobody.post("/logins/token", {"secret": login["secret"]}).json()["code"] == "login_expired"


def test_a_lapse_in_the_midst_of_a_sign_in_ends_that_session_too(provider, monkeypatch):
    account_for = sign_in.account_for

    def and_then_lapse(*arguments):
        user = account_for(*arguments)
        standing.lapse(Identity.objects.get(), "They have left.")
        return user

    monkeypatch.setattr(sign_in, "account_for", and_then_lapse)
    provider.knows("ada")
    assert me(sign_on("ada")) is None


def test_a_departure_is_kept_for_an_hour_and_shortens_no_session(provider, settings):
    provider.knows("ada")
    browser = Client()
    url = way_back(browser, "ada")
    with time_machine.travel(timedelta(minutes=61)):
        assert not SessionStore(browser.cookies["sessionid"].value).load()
    browser.get(url)
    assert browser.session.get_expiry_age() == pytest.approx(86_400, abs=600)

    (browser := Client()).get("/sign-on/")
    browser.post("/sign-in/", {"username": "owner", "password": "owner-password"})
    browser.get("/sign-on/")
    assert browser.session.get_expiry_age() == settings.SESSION_COOKIE_AGE


@pytest.mark.parametrize(("error", "status"), [("interaction_required", 401), ("invalid_client", 200)])
def test_a_refusal_of_the_person_counts_at_once_and_one_of_gpuyard_does_not(provider, error, status):
    provider.knows("ada")
    sign_on("ada")
    provider.set(refuses_with=error)
    standing.ask_provider_again()
    assert token_of("ada").get("/me").status_code == status


def test_two_people_with_one_name_get_two_accounts(provider):
    provider.knows("a", preferred_username="CI@vision.service", email="same@corp.test")
    provider.knows("b", preferred_username="ci@vision.service", email="same@corp.test")
    assert [me(sign_on(name))["username"] for name in "ab"] == ["ci@vision-service", "ci@vision-service-2"]


def test_leaving_a_group_reaches_a_session_and_a_token_with_no_new_sign_in(provider, cast):
    provider.knows("ada", groups=["/research/vision", "/it/admins"])
    browser, laptop = sign_on("ada"), token_of("ada")
    set_role(actor=SYSTEM, user=User.objects.get(username="ada"), scope=cast.speech, role="viewer")
    standing.ask_provider_again()
    assert laptop.read("/me")["operator"]

    provider.knows("ada")
    standing.ask_provider_again()
    for seen in (me(browser), laptop.read("/me")):
        assert (seen["projects"], seen["operator"]) == (["speech"], False)

    provider.set(people={})
    standing.ask_provider_again()
    assert (me(browser), laptop.get("/me").status_code) == (None, 401)
    provider.knows("ada", groups=["/research/vision"])
    sign_on("ada")
    assert (me(browser), laptop.read("/me")["projects"]) == (None, ["speech", "vision"])


def test_a_browser_with_a_lapsed_session_signs_in_again(provider):
    provider.knows("ada")
    browser = sign_on("ada")
    standing.lapse(Identity.objects.get(), "They have left.")
    browser.get(way_back(browser, "ada"))
    assert me(browser)["username"] == "ada"


def test_an_outage_costs_nothing_for_a_day_and_access_returns_after_it(provider):
    provider.knows("ada", groups=["/research/vision"])
    sign_on("ada")
    laptop = token_of("ada")
    provider.set(down=True)
    with time_machine.travel(timedelta(hours=23)):
        standing.ask_provider_again()
        standing.lapse_unconfirmed()
        assert laptop.read("/me")["projects"] == ["vision"]
    with time_machine.travel(timedelta(hours=25)):
        assert laptop.get("/me").status_code == 401
        standing.lapse_unconfirmed()
    assert not User.objects.get(username="ada").memberships.exists()
    provider.set(down=False)
    Identity.objects.update(asked_at="2000-01-01T00:00Z")
    standing.ask_provider_again()
    assert laptop.read("/me")["projects"] == ["vision"]


@pytest.mark.parametrize("overage", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_too_many_groups_is_unknown_and_neither_grants_nor_renews(provider, overage):
    provider.knows("ada", groups=["/research/vision"])
    sign_on("ada")
    confirmed_at = Identity.objects.get().groups_confirmed_at
    provider.knows("ada", **overage)
    browser = sign_on("ada")
    assert "too many groups" in text_of(browser.get("/jobs/"))
    assert (me(browser)["projects"], Identity.objects.get().groups_confirmed_at) == (["vision"], confirmed_at)
    Identity.objects.update(groups_confirmed_at=confirmed_at - timedelta(days=1))
    standing.lapse_unconfirmed()
    assert me(sign_on("ada"))["projects"] == []


def test_allowed_groups_and_a_nested_claim(provider, settings):
    settings.GPUYARD_OIDC_ALLOWED_GROUPS, settings.GPUYARD_OIDC_GROUPS_CLAIM = ["gpu"], "realm_access.roles"
    provider.knows("ada", groups=["gpu"])
    assert (try_sign_on("ada")[1].status_code, Identity.objects.count()) == (403, 0)
    provider.knows("ada", realm_access={"roles": ["gpu"]})
    browser = sign_on("ada")
    provider.knows("ada")
    standing.ask_provider_again()
    assert me(browser) is None


def test_a_switched_off_account_stays_off(provider):
    provider.knows("ada")
    sign_on("ada")
    User.objects.filter(username="ada").update(is_active=False)
    assert "switched off" in text_of(try_sign_on("ada")[1])


def test_a_provider_that_is_down_or_misconfigured_is_explained(provider, settings):
    provider.knows("ada")
    settings.GPUYARD_OIDC_CLIENT_SECRET = "mistyped"
    reply = try_sign_on("ada")[1]
    assert (reply.status_code, "GPUYARD_OIDC_CLIENT_SECRET" in text_of(reply)) == (502, True)
    assert "mistyped" not in text_of(reply)

    for issuer, status, said in [
        (f"http://127.0.0.1:{free_port()}", 503, "cannot be reached"),
        (f"{provider.issuer}/typo", 502, "answers HTTP 404"),
        (provider.issuer.replace("localhost", "LOCALHOST"), 502, "calls itself"),
        (provider.issuer.replace("http:", "https:"), 502, "speaks no TLS"),
        (provider.issuer.replace("http:", "ftp:"), 502, "must be an https://"),
        ("", 404, "has no single sign-on"),
    ]:
        settings.GPUYARD_OIDC_ISSUER = issuer
        reply = Client().get("/sign-on/")
        assert (reply.status_code, said in text_of(reply)) == (status, True), text_of(reply)
        assert "Use a local password" in text_of(reply)
