"""The network rules that a node is sent."""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Network, collapse_addresses
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from agents.protocol import Destination, NetworkRules
from projects.models import Project
from projects.sql.reads import prepared_and_kept
from scheduler.inventory.models import Node
from scheduler.isolation.entries import parse_destination
from scheduler.isolation.models import Egress
from scheduler.isolation.queries import isolation

HOSTS_KEPT_S = 30  # Every busy node's sync needs the addresses of all the others.


def network_rules(projects: Collection[int], server_url: str) -> NetworkRules:
    pool = isolation()
    policies = _policies_of(list(projects))
    server = urlsplit(server_url).hostname or ""
    rules = NetworkRules(
        sealed=list(dict.fromkeys(_database_and_broker(server))),
        api=[*_of_url(server_url, server), *_of_url(settings.GPUYARD_PUBLIC_URL, server)],
        opened=[*map(parse_destination, pool.opened), *_gateway(server)],
        closed=[
            *map(parse_destination, pool.closed),
            *hosts_of_the_pool(int(timezone.now().timestamp() // HOSTS_KEPT_S)),
        ],
        floor=_limit(pool.floor_mode, pool.floor_allow),
        policies={slug: _limit(mode, allow) for slug, mode, allow in policies},
    )
    return rules.model_copy(update={"id": hashlib.sha256(rules.model_dump_json().encode()).hexdigest()[:16]})


@lru_cache(maxsize=1)
def hosts_of_the_pool(period: int) -> tuple[Destination, ...]:
    hosts = Node.objects.filter(retired=False, runtime__in=("docker", "kubernetes"))
    uplinks = hosts.values_list("uplink__address", flat=True)
    networks = collapse_addresses(IPv4Network(address) for address in uplinks if address)
    return tuple(Destination(host=str(network)) for network in networks)


def _limit(mode: str | None, allow: list[str] | None) -> list[Destination] | None:
    return None if mode in (None, Egress.OPEN) else [parse_destination(entry) for entry in allow or ()]


def _database_and_broker(server: str) -> Iterator[Destination]:
    database, redis = settings.DATABASES["default"], urlsplit(settings.REDIS_URL)
    for host in str(database.get("HOST") or "").split(","):
        for port in re.findall("[0-9]+", str(database.get("PORT") or 5432)):
            yield from _service(host, int(port), server)
    # Hosts never connect to the database, so its name may mean nothing to them.
    yield from _service(connection.connection.info.hostaddr, connection.connection.info.port, server)
    yield from _service(redis.hostname or "", redis.port or 6379, server)
    if address := settings.GPUYARD_AGENT_REDIS_ADDRESS:
        yield from _of_url(f"redis://{address}", "localhost", 6379)  # as each host sees it


def _gateway(server: str) -> Iterator[Destination]:
    """Jobs call services through it, and it checks who they are."""
    if settings.GPUYARD_GATEWAY_URL:
        gateway = urlsplit(settings.GPUYARD_GATEWAY_URL)
        ports = [gateway.port or (443 if gateway.scheme == "https" else 80), *settings.GPUYARD_GATEWAY_PORTS]
        for port in ports:
            yield from _service(gateway.hostname or "", port, server)


def _service(host: str, port: int, server: str) -> Iterator[Destination]:
    """What the server reaches on its loopback or by a socket file, a job would look for at the server's address."""
    is_local = host in ("", "localhost", "::1", "0.0.0.0") or host.startswith(("/", "127."))
    with suppress(ValueError):  # IPv6, which no job has
        yield parse_destination(f"{server if is_local else host}:{port}")


def _of_url(url: str, server: str, usual_port: int = 0) -> Iterator[Destination]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname:
            port = parts.port or usual_port or (443 if parts.scheme == "https" else 80)
            yield from _service(parts.hostname, port, server)


@prepared_and_kept
def _policies_of(project_ids: list[int]) -> QuerySet[Project, Any]:
    return Project.objects.filter(pk__in=project_ids).values_list("slug", "egress_policy__mode", "egress_policy__allow")
