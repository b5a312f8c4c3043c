"""Chromium and the `gpuyard` command, a running stack, and the real provider."""

import json
import re
from http.client import HTTPConnection
from select import select
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from gpuyard import Client
from tests.client.terminal import Terminal
from tests.support.browser import serious_findings
from tests.support.stack import PATIENCE_S, Stack, wait_until

pytestmark = pytest.mark.browser
NO_LOGIN = {"GPUYARD_URL": "", "GPUYARD_TOKEN": "", "SSH_CONNECTION": "a remote shell"}


@pytest.fixture(scope="module")
def own_stack(running_provider):
    more = {"GPUYARD_OIDC_NAME": "Corp", "GPUYARD_OIDC_RECHECK_S": "1", "GPUYARD_DEAR_REQUESTS_PER_MINUTE": "20"}
    with Stack(env=running_provider.settings | more) as stack:
        running_provider.set(returns=[f"{stack.url}/sign-on/return/"])
        stack.api("POST", "sign-on/rules", {"group": "/research", "role": "manager", "project": "default"})
        stack.api("POST", "sign-on/rules", {"group": "/admins", "role": "operator"})
        yield stack


@pytest.fixture
def page(browser, own_stack):
    with browser.new_context(base_url=own_stack.url) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        yield context.new_page()


def sign_on(page, name, path="/jobs/"):
    page.context.clear_cookies()
    page.goto(path)
    page.get_by_role("link", name="Sign in with Corp").click()
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(f"{name}-at-the-provider")
    page.get_by_role("button", name="Continue").click()


def test_sign_on_logs_a_remote_terminal_in_until_the_group_is_left(page, own_stack, provider):
    provider.knows("ada", groups=["/research"])
    env = own_stack.client_env | NO_LOGIN
    with Terminal("login", own_stack.url, env=env, cwd=own_stack.folder) as terminal:
        terminal.expect("Token (from")
        terminal.type("\n")
        terminal.expect("only if it shows the code")
        link, code = re.search(r"(http\S+code=([A-Z-]{9}))", terminal.screen).groups()
        sign_on(page, "ada", link)
        expect(page.get_by_text(code)).to_be_visible()
        assert serious_findings(page) == []
        page.get_by_role("button", name="Log it in").click()
        assert terminal.exit_code() == 0
        assert "as ada, in project default" in terminal.screen

    def gpuyard(*arguments):
        done = own_stack.client(*arguments, env=NO_LOGIN)
        assert done.returncode == 0, done.stderr
        return done.stdout

    robot = gpuyard("service-accounts", "create", "ci", "--scope", "jobs,files").strip()
    assert own_stack.api("GET", "me", token=robot)["username"] == "ci@default.service"
    assert "jobs,files" in gpuyard("service-accounts")
    for path in ("/tokens/", "/projects/default/service-accounts/"):
        page.goto(path)
        page.get_by_label("Access", exact=True).select_option("some")
        expect(page.get_by_text("Write to volumes")).to_be_visible()
        assert serious_findings(page) == []

    provider.knows("ada", groups=[])
    wait_until(lambda: page.request.get("/projects/default/").status == 404, "the group's role to go")
    assert json.loads(gpuyard("projects", "--json")) == []


def test_bad_tokens_and_an_administrators_unverified_address_get_nothing(page, own_stack, provider):
    provider.knows("boss", groups=["/admins"])
    sign_on(page, "boss", "/admin/projects/user/?q=admin")
    page.locator("#result_list").get_by_role("link", name="admin", exact=True).click()
    page.get_by_label("Email address").fill("root@corp.test")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("was changed successfully")).to_be_visible()

    for claims, said in [
        ({"iss": "https://elsewhere.test"}, "another issuer"),
        ({"aud": "another-app"}, "another application"),
        ({"exp": 1_000_000_000}, "has expired"),
        ({"email": "root@corp.test", "email_verified": False}, "an operator must link"),
    ]:
        provider.knows("eve", groups=["/admins"], **claims)
        sign_on(page, "eve")
        expect(page.get_by_role("alert")).to_contain_text(said)
        assert page.request.get("/api/v1/me").status == 401
    assert serious_findings(page) == []
    assert {it["user"] for it in own_stack.all("sign-on/identities") if it["name"] == "eve"} == {None}


def test_a_password_works_while_the_provider_is_down_and_the_policy_holds(page, own_stack, provider, policy_violations):
    provider.set(down=True)
    page.goto("/sign-in/?password&next=/api/v1/docs")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(own_stack.password)
    page.keyboard.press("Enter")
    page.locator(".opblock-get .opblock-summary-control").first.click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    for path in ("/admin/", "/admin/portal/identity/add/", "/admin/portal/grouprule/add/"):
        page.goto(path)
    assert policy_violations == []

    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    wait_until(lambda: page.evaluate("1") and policy_violations, "the violation to be noticed")
    policy_violations.clear()
    assert page.evaluate("window.ran") is None


def test_the_sdk_waits_out_a_rate_limit(own_stack):
    token = own_stack.api("POST", "tokens", {"name": "busy"})["token"]
    assert any(own_stack.request("POST", "quotes", json={}, token=token).status_code == 429 for _ in range(200))
    with Client(own_stack.url, token, project="default") as client:
        assert client.quote({"command": "true"}).options


def test_a_provider_that_hangs_holds_up_nothing_else(own_stack, provider):
    departures = [requests.get(f"{own_stack.url}/sign-on/", allow_redirects=False) for _ in range(30)]
    provider.set(hangs=True)
    returns = [HTTPConnection(urlsplit(own_stack.url).netloc, timeout=PATIENCE_S) for _ in departures]
    for departure, each in zip(departures, returns, strict=True):
        (state,) = parse_qs(urlsplit(departure.headers["Location"]).query)["state"]
        cookie = f"sessionid={departure.cookies['sessionid']}"
        each.request("GET", f"/sign-on/return/?code=x&state={state}", headers={"Cookie": cookie})
    try:
        assert requests.get(f"{own_stack.url}/sign-in/?password").ok
        assert own_stack.api("GET", "me")["username"] == "admin"
        answered = select([each.sock for each in returns], [], [], PATIENCE_S)[0]
        assert len(answered) < 18  # Behind them on the pages' 12 threads, the two would have waited for 19.
        first = next(each for each in returns if each.sock is answered[0]).getresponse()
        assert (first.status, b"did not answer in time" in first.read()) == (503, True)
    finally:
        provider.set(hangs=False)
        for each in returns:
            each.close()


def test_the_commands_make_list_and_revoke_tokens_and_retire_an_account(own_stack):
    def gpuyard(*arguments, code=0):
        done = own_stack.client(*arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done.stderr if code else done.stdout.strip()

    def works(token):
        return own_stack.request("GET", "me", token=token).ok

    own = gpuyard("tokens", "create", "dashboard", "--scope", "read", "--days", "0")
    (row,) = [line.split() for line in gpuyard("tokens").splitlines() if "dashboard" in line]
    assert (row[1:], works(own)) == (["dashboard", own[:8], "read", "never", "never"], True)
    gpuyard("tokens", "revoke", row[0])
    assert not works(own)
    assert "at least one" in gpuyard("tokens", "create", "all", "--scope", "", code=1)

    first = own_stack.api("POST", "projects/default/service-accounts", {"name": "nightly", "role": "member"})["token"]
    account = ("--service-account", "nightly", "-p", "default")
    second = json.loads(gpuyard("tokens", "create", "next", "--scope", "jobs", "--json", *account))
    assert (second["scopes"], bool(second["expires_at"]), works(second["token"])) == (["jobs"], True, True)
    gpuyard("tokens", "revoke", str(second["id"]), *account)
    assert (works(first), works(second["token"])) == (True, False)
    gpuyard("service-accounts", "retire", "nightly", "-p", "default")
    assert not works(first)
    assert re.search(r"nightly +retired", gpuyard("service-accounts", "-p", "default"))
