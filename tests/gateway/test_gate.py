"""What the portal answers the proxy, with the test playing the proxy and the agents."""

import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from django.conf import settings as django_settings
from django.test import Client

from portal.gateway import gate
from portal.gateway.key import KEY_HEADER, KEY_IN_HEADER, proxy_key
from portal.local.address import Address
from portal.local.proxy import BROWSER_PORTS, Proxy
from projects.actor import SYSTEM
from projects.models import AuditRecord
from projects.services.roles import remove_role
from scheduler.control.tick import tick
from scheduler.gateway.keys import caller_keys, notebook_token
from scheduler.gateway.models import Endpoint
from tests.gateway.playing import WHO, apply_routes, fetch_routes, serve

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def job(api, host):
    return serve(host, api.owner.submit(port=8000))


def ask(job, *, host="127.0.0.1:8001", uri=None, method="GET", routed=True, **headers):
    forwarded = {"Method": method, "Proto": "http", "Host": host, "Uri": uri or f"/jobs/{job}/x"}
    headers = {f"X-Forwarded-{part}": value for part, value in forwarded.items()} | headers
    route = f"/gateway/{proxy_key(django_settings.SECRET_KEY)}/gate" + f"/{job}" * routed
    client = Client()
    client.cookies.load(headers.pop("cookie", ""))
    return client.get(route, headers=headers)


def bearer(caller):
    return {"authorization": f"Bearer {caller.token}"}


def enter(visitor, job, **options):
    """Follows the Open button, and gives what a browser would then send."""
    link = urlsplit(visitor.get(f"/jobs/{job}/open/", **{"headers": {"host": "127.0.0.1"}} | options).url)
    (cookie,) = ask(job, host=link.netloc, uri=f"{link.path}?{link.query}").cookies.values()
    assert cookie["httponly"]
    return {"host": link.netloc, "uri": "/", "cookie": f"{cookie.key}={cookie.value}"}


def test_any_role_calls_a_port_and_only_its_keepers_a_notebook(api, web, host, job):
    notebook = serve(host, api.owner.submit(scenario="notebook", command=None))
    for target, expected in [(job, [200, 200, 200, 200, 200, 404]), (notebook, [200, 200, 200, 403, 403, 404])]:
        assert [ask(target, **bearer(getattr(api, who))).status_code for who in WHO] == expected
        pages = [getattr(web, who).get(f"/jobs/{target}/open/", headers={"host": "127.0.0.1"}) for who in WHO]
        assert [{302: 200}.get(page.status_code, page.status_code) for page in pages] == expected
    assert AuditRecord.objects.filter(action="job.opened").count() == 8
    assert ask(job).status_code == 401
    assert ask(job, authorization=f"Bearer {host.launch_of(job)['secrets']['GPUYARD_TOKEN']}").status_code == 403
    assert "Authorization" not in ask(job, **bearer(api.owner))
    assert ask(notebook, **bearer(api.owner))["Authorization"] == f"token {notebook_token(notebook)}"


def test_only_the_proxy_gets_routes(db):
    for route in ("routes", "gate", "applied/x"):
        assert Client().get(f"/gateway/wrong/{route}").status_code == 404
        for headers in ({}, {KEY_HEADER: "wrong"}, {KEY_HEADER: KEY_IN_HEADER}):
            assert Client().get(f"/gateway/{KEY_IN_HEADER}/{route}", headers=headers).status_code == 404


def test_a_cookie_opens_one_job_from_its_own_pages(api, web, host, job):
    other, sent = serve(host, api.owner.submit(port=8000)), enter(web.owner, job)
    assert ask(job, **sent, origin=f"http://{sent['host']}")[gate.USER_HEADER] == "owner"
    assert ask(job, **sent, origin=f"http://job-{other}.localhost:8001").status_code == 403
    assert ask(job, **sent, sec_fetch_site="same-site", sec_fetch_dest="iframe").status_code == 403
    assert ask(job, **sent, sec_fetch_site="cross-site", sec_fetch_dest="document").status_code == 200
    assert ask(job, **sent, service_worker="script").status_code == 403
    assert ask(job, cookie=sent["cookie"]).status_code == 401
    renamed = sent["cookie"].replace(f"job-{job}=", f"job-{other}=")
    assert ask(other, host=f"job-{other}.localhost:8001", uri="/", cookie=renamed).status_code == 401
    assert ask(other, **sent).status_code == 503  # The proxy and the gate disagree on whose request it is.


def test_access_ends_with_the_role_or_the_session(cast, api, web, clock, job):
    teammates, owners = enter(web.teammate, job), enter(web.owner, job)
    assert ask(job, **teammates).status_code == ask(job, **owners).status_code == 200
    remove_role(actor=SYSTEM, user=cast.teammate, scope=cast.vision)
    web.owner.post("/sign-out/")
    clock.advance(gate.TRUST_S)
    assert (ask(job, **teammates).status_code, ask(job, **owners).status_code) == (404, 401)


def test_a_ticket_is_short_lived_and_leads_only_into_its_job(web, clock, job):
    def follow(path, wait_s=0):
        link = urlsplit(web.owner.get(f"/jobs/{job}/open/", {"path": path}, headers={"host": "localhost"}).url)
        clock.advance(wait_s)
        return ask(job, host=link.netloc, uri=f"{link.path}?{link.query}")

    assert follow("/lab/tree?a=1").url == f"http://job-{job}.localhost:8001/lab/tree?a=1"
    for path in (".example.com", "@example.com", "//example.com", "/\r\nX: y"):
        assert urlsplit(follow(path).url).hostname == f"job-{job}.localhost"
    assert follow("/", wait_s=61).status_code == 401


def test_a_bookmark_leads_through_the_portal(settings, job):
    settings.GPUYARD_PUBLIC_URL = "http://portal"
    reply = ask(job, host=f"job-{job}.localhost:8001", uri="/lab", accept="text/html")
    assert reply.url == f"http://portal/jobs/{job}/open/?path=%2Flab"


def test_a_job_with_no_endpoint_says_why(api, host):
    waiting, plain = api.owner.submit(port=8000), api.owner.submit()
    reply = ask(waiting, routed=False, **bearer(api.owner))
    assert (reply.status_code, reply.json()["code"], reply["Retry-After"]) == (503, "not_serving", "2")
    assert "serves no port" in ask(plain, routed=False, **bearer(api.owner)).json()["detail"]
    host.start(waiting)
    gate._job_and_user.cache_clear()
    assert "nothing answers on its port" in ask(waiting, routed=False, **bearer(api.owner)).json()["detail"]
    host.finish(waiting)
    gate._job_and_user.cache_clear()
    assert ask(waiting, routed=False, **bearer(api.owner)).json()["code"] == "already_ended"


@pytest.mark.parametrize(
    ("portal", "domain", "cookie", "opens"),
    [
        ("gpuyard.example.com", "example-jobs.net", "sessionid", True),
        ("gpuyard.example.com", "jobs.example.com", "sessionid", False),
        ("gpuyard.example.com", "jobs.example.com", "__Host-sessionid", True),
        ("10.0.0.5", "jobs.example.com", "sessionid", True),
        ("10.0.0.5", "", "sessionid", False),
    ],
)
def test_no_job_opens_where_it_could_set_the_portals_cookies(settings, cast, job, portal, domain, cookie, opens):
    settings.ALLOWED_HOSTS, settings.GPUYARD_GATEWAY_DOMAIN, settings.SESSION_COOKIE_NAME = ["*"], domain, cookie
    visitor = Client()
    visitor.force_login(cast.owner)
    reply = visitor.get(f"/jobs/{job}/open/", headers={"host": portal})
    assert reply.status_code == (302 if opens else 503)


def test_with_no_domain_each_job_has_a_port_that_no_other_project_gets_soon(settings, api, web, host, clock, job):
    settings.ALLOWED_HOSTS, settings.GPUYARD_GATEWAY_HOST, settings.GPUYARD_GATEWAY_PORTS = ["*"], "jobs", [81, 82]
    elsewhere = {"headers": {"host": "portal"}}
    second, third, foreign = (serve(host, who.submit(port=80)) for who in (api.owner, api.owner, api.outsider))
    first_sent = enter(web.owner, job, **elsewhere)
    assert [enter(web.owner, it, **elsewhere)["host"] for it in (job, second)] == ["jobs:81", "jobs:82"]
    assert ask(job, **first_sent, origin="http://jobs:82").status_code == 403
    assert fetch_routes()["routers"][f"job-{second}-port"]["entryPoints"] == ["port-82"]
    host.finish(job)
    assert web.outsider.get(f"/jobs/{foreign}/open/", **elsewhere).status_code == 503
    assert enter(web.owner, third, **elsewhere)["host"] == "jobs:81"
    host.finish(second)
    clock.advance(8 * 86_400)
    apply_routes()
    assert enter(web.outsider, foreign, **elsewhere)["host"] == "jobs:82"


def test_the_stack_finds_a_second_host_name_without_dns():
    proxy = Proxy.plan(None, Address.resolve("0.0.0.0", 31_900), {}, port=31_901, own_ip="10.0.0.5")
    assert proxy.browser_host == "[::ffff:a00:5]"
    assert proxy.address.port not in proxy.browser_ports != []


def test_a_stack_finds_ports_for_browsers_beside_another_that_has_the_nearest():
    def plan(port):
        return Proxy.plan(None, Address.resolve("0.0.0.0", 31_000), {}, port=port, own_ip="10.0.0.5").browser_ports

    with ExitStack() as other:
        for port in plan(31_002):
            other.enter_context(socket.create_server(("127.0.0.1", port)))
        assert len(plan(31_001)) == BROWSER_PORTS


def test_an_endpoint_is_drained_once_the_proxy_has_dropped_it_and_its_requests_have_ended(host, clock, job):
    def after(seconds, open_requests):
        clock.advance(seconds)
        host.report(job, "running", traffic={"listening": True, "open_requests": open_requests})
        return Endpoint.objects.get()

    old = fetch_routes()
    Endpoint.objects.update(draining=True)
    new = fetch_routes()
    assert f"job-{job}" in old["services"].keys() - new["services"].keys()
    apply_routes(old)
    assert (after(5, 0).routed, after(5, 0).drained) == (True, False)
    apply_routes(new)
    assert [after(0, 0).drained, after(5, 1).drained, after(1, 0).drained] == [False, False, True]


def test_a_member_gets_requests_only_while_it_listens_and_is_not_stopping(api, host):
    job = api.owner.submit(port=8000)
    host.start(job)
    assert f"job-{job}" not in fetch_routes()["services"]
    host.report(job, "running", traffic={"listening": True})
    assert f"job-{job}" in fetch_routes()["services"]
    api.owner.post(f"/jobs/{job}/cancel")
    assert f"job-{job}" not in fetch_routes()["services"]


def test_a_host_gets_keys_of_its_own_until_it_has_them(add_host):
    def keys(host, keys_id=""):
        host.sequence += 1
        request = {"node": host.name, "sequence": host.sequence, "door": host.door | {"keys_id": keys_id}}
        return host.http.post("/sync", request).json()["door_keys"]

    one, other = add_host("one"), add_host("other")
    assert len({keys(one)["key"], keys(other)["key"], caller_keys().key}) == 3
    assert keys(one, keys(one)["id"]) is None


def test_a_job_with_a_port_keeps_off_an_old_agent(api, add_host):
    old = add_host("old")
    old.door = None
    old.sync()
    assert "agent is new enough" in api.owner.post("/jobs", {"command": "x", "port": 80}).json()["detail"]
    new = add_host("new")
    jobs = [api.owner.submit(port=80, resources={"cpus": 40}) for _ in range(2)]
    tick()
    assert (len(old.sync()), len(new.sync()), api.owner.job(jobs[1])["state"]) == (0, 1, "queued")


def test_with_no_gateway_only_jobs_that_need_it_are_refused(settings, api, host):
    settings.GPUYARD_GATEWAY_URL = ""
    for job in ({"scenario": "notebook"}, {"scenario": "inference", "command": "x"}, {"port": 80, "command": "x"}):
        assert "has no gateway" in api.owner.post("/jobs", job).json()["detail"]
    assert api.owner.job(api.owner.submit())["service_url"] is None
