"""Traefik's dynamic configuration: for each job its routers, its check at the gate, and its members."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from agents.protocol import STAY_HEADER
from portal.gateway.key import KEY_HEADER, key_header
from portal.gateway.origins import hosts_of
from projects.authority import authority_pem
from scheduler.gateway.endpoints import offer_endpoints
from scheduler.gateway.keys import caller_keys, door_name

_Config = dict[str, dict[str, Any]]

# An empty value removes a header.
_REPLY_HEADERS = {
    "Set-Cookie": "",
    "Clear-Site-Data": "",
    "Strict-Transport-Security": "",
    "Alt-Svc": "",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "SAMEORIGIN",
}
_GUARDS = {
    "reply": {"headers": {"customResponseHeaders": _REPLY_HEADERS}},
    "shared-origin": {"headers": {"customResponseHeaders": {"Content-Security-Policy": "sandbox"}}},
    # A port goes to another job later, which must not be served this one's files from the browser's cache.
    "lent-origin": {"headers": {"customResponseHeaders": {"Cache-Control": "no-store"}}},
    # Traefik tries again only if it has sent nothing, so no request is carried out twice.
    "retry": {"retry": {"attempts": 4}},
}


@dataclass(frozen=True, slots=True)
class Routes:
    config: _Config
    digest: str
    member_ids: frozenset[int]
    as_of: datetime


def current_routes(base_url: str) -> Routes:
    """`base_url` is where the proxy reaches the portal's routes for it."""
    endpoints = offer_endpoints().exclude(member__node__door="").order_by("pk")
    as_of = timezone.now()
    rows = list(endpoints.values_list("job", "job__browser_port", "pk", "member__node__agent", "member__node__door"))
    http: _Config = {
        "routers": {"unrouted": _router("PathPrefix(`/`)", "noop@internal", ["gate"], priority=1)},
        "middlewares": {
            "key": {"headers": {"customRequestHeaders": key_header(settings.SECRET_KEY)}},
            "gate": _gate(f"{base_url}/gate"),
            **_GUARDS,
        },
        "services": {},
        "serversTransports": {},
    }
    del http["routers"]["unrouted"]["entryPoints"]  # It is then on all of them.
    jobs = defaultdict(list)
    for job_id, port, member_id, agent_id, door in rows:
        jobs[job_id, port].append(_add_member(http, member_id, agent_id, door))
    for (job_id, port), members in jobs.items():
        _add_job(http, job_id, port, members, base_url)
    authority = authority_pem() if base_url.startswith("https://") else ""
    for middleware in http["middlewares"].values():
        if authority and "forwardAuth" in middleware:
            middleware["forwardAuth"]["tls"] = {"ca": authority}
    digest = hashlib.sha256(json.dumps(http, sort_keys=True).encode()).hexdigest()[:32]
    _add_receipt(http, f"{base_url}/applied/{digest}", authority)
    return Routes(
        {"http": {key: part for key, part in http.items() if part}}, digest, frozenset(row[2] for row in rows), as_of
    )


def _add_member(http: _Config, member_id: int, agent_id: int, door: str) -> str:
    name, keys = f"member-{member_id}", caller_keys()
    http["services"][name] = {"loadBalancer": {"servers": [{"url": f"https://{door}"}], "serversTransport": name}}
    http["serversTransports"][name] = {
        "serverName": door_name(agent_id, member_id),
        "rootCAs": [keys.authority],
        "certificates": [{"certFile": keys.certificate, "keyFile": keys.key}],
        # With a connection for each request, the agent counts requests, and none meets a connection that is closing.
        "maxIdleConnsPerHost": -1,
        "disableHTTP2": True,
        "forwardingTimeouts": {"dialTimeout": "3s"},
    }
    return name


def _add_job(http: _Config, job_id: int, port: int | None, members: list[str], base_url: str) -> None:
    name, prefix = f"job-{job_id}", f"/jobs/{job_id}"
    http["services"][name] = {"weighted": {"services": [{"name": member} for member in members]}}
    http["middlewares"][name] = _gate(f"{base_url}/gate/{job_id}")
    http["middlewares"][f"{name}-path"] = {"stripPrefix": {"prefixes": [prefix]}}

    def route(suffix: str, rule: str, *middlewares: str, priority: int) -> dict[str, Any]:
        router = _router(rule, name, [name, "reply", *middlewares, "retry"], priority=priority)
        return http["routers"].setdefault(f"{name}-{suffix}", router)

    route("path", f"Path(`{prefix}`) || PathPrefix(`{prefix}/`)", "shared-origin", f"{name}-path", priority=2)
    route("host", " || ".join(f"Host(`{host}`)" for host in hosts_of(job_id)), priority=3)
    if port in settings.GPUYARD_GATEWAY_PORTS:
        route("port", "PathPrefix(`/`)", "lent-origin", priority=4)["entryPoints"] = [f"port-{port}"]


def _add_receipt(http: _Config, url: str, authority: str) -> None:
    """Traefik checks a service's health only once it has applied the routes, so the check tells us that it has."""
    scheme, _, host, path = url.split("/", 3)
    check = {"path": f"/{path}", "headers": key_header(settings.SECRET_KEY), "interval": "1s", "timeout": "10s"}
    http["services"]["receipt"] = {"loadBalancer": {"servers": [{"url": f"{scheme}//{host}"}], "healthCheck": check}}
    if authority:
        http["serversTransports"]["receipt"] = {"rootCAs": [authority]}
        http["services"]["receipt"]["loadBalancer"]["serversTransport"] = "receipt"
    # A service needs a router, and this one's gate lets nothing through.
    http["routers"]["receipt"] = _router("Host(`receipt.invalid`)", "receipt", ["gate"], priority=5)


def _router(rule: str, service: str, middlewares: list[str], *, priority: int) -> dict[str, Any]:
    """The first middleware must be a gate, which reads the key and takes it out of the request again."""
    return {
        "rule": rule,
        "service": service,
        "middlewares": ["key", *middlewares],
        "priority": priority,
        "entryPoints": ["gateway"],
    }


def _gate(url: str) -> dict[str, Any]:
    # Traefik takes these headers from the gate's reply, and removes from the request those that the reply lacks.
    # Some servers read an underscore as a hyphen.
    users = (f"X{one}GPUyard{two}User" for one in "-_" for two in "-_")
    replaced = ["Authorization", "Cookie", KEY_HEADER, STAY_HEADER, *users]
    options = {"trustForwardHeader": False, "preserveLocationHeader": True, "maxResponseBodySize": 2**20}
    return {"forwardAuth": {"address": url, "authResponseHeaders": replaced, **options}}
