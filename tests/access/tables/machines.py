"""What agents, the proxy and load balancers call."""

from django.conf import settings

from agents.protocol import URL_PREFIX
from portal.gateway import gate
from portal.gateway.key import proxy_key
from tests.access.expecting import AGENTS, OPERATE, OWN, PUBLIC, READ, alike, but, page, route
from tests.gateway.playing import serve

AGENT = URL_PREFIX.lstrip("/")
NOTEBOOK = {"using": {"jobs": "notebook"}}


def prepare(scene):
    gate._job_and_user.cache_clear()
    host, owner = scene.host, scene.api.owner
    scene.values |= {
        "members": host.member_of(scene.world.job),
        "port": serve(host, owner.submit(port=8000)),
        "notebook": serve(host, owner.submit(scenario="notebook", command=None)),
        "gateway": proxy_key(settings.SECRET_KEY),
        "wrong": "wrong",
        "digest": "old",
    }


def _through_the_gate(job, expected, pattern="gateway/<str:key>/gate/<int:job_id>"):
    asked = {"Method": "GET", "Proto": "http", "Host": "127.0.0.1:8001", "Uri": f"/jobs/{{{job}}}/"}
    headers = {f"X-Forwarded-{name}": value for name, value in asked.items()}
    return route(f"GET {pattern}", expected, using={"gate": job}, headers=headers)


_PROXY = ("routes", "applied/<str:digest>", "gate", "gate/<int:job_id>")
ROUTES = [
    route("GET healthz", PUBLIC),
    route("GET ca.pem", alike("404")),
    route("GET metrics", OPERATE),
    route("GET readyz", PUBLIC),
    route(f"POST {AGENT}/enrol", alike("401"), {"token": "wrong", "name": "new"}),
    route(f"POST {AGENT}/sync", AGENTS, {"node": "gpu-1", "sequence": 99}, audited=False),
    route(f"POST {AGENT}/cluster", but(AGENTS, agent="403"), {"holder": "one"}, audited=False),
    route(f"POST {AGENT}/surveys", AGENTS, audited=False),
    route(f"POST {AGENT}/fences", but(AGENTS, agent="403"), {"projects": ["vision"]}),
    route(f"POST {AGENT}/sizes", but(AGENTS, agent="400"), []),
    route(f"POST {AGENT}/members/<int:member_id>/logs", AGENTS, {"offset": 1, "lines": []}, audited=False),
    route(f"GET {AGENT}/members/<int:member_id>/upload", but(AGENTS, agent="404")),
    route(f"PUT {AGENT}/members/<int:member_id>/outputs", AGENTS, b"x", query="path=x", audited=False),
    *(route(f"GET gateway/<str:key>/{it}", alike("404"), using={"gateway": "wrong", "gate": "port"}) for it in _PROXY),
    _through_the_gate("port", READ),
    _through_the_gate("notebook", but(OWN, job="404")),
    _through_the_gate("port", "503 503 503 503 503 404 404", "gateway/<str:key>/gate"),
    page("GET open-job", READ, using={"jobs": "port"}, audited=True),
    page("GET open-job", OWN, audited=True, **NOTEBOOK),
    page("POST keep-notebook", OWN, **NOTEBOOK),
    page("POST reopen-notebook", "400 400 400 400 400 404", **NOTEBOOK),
]
