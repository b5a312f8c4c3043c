"""Times every page and API list of a large pool, as an operator and as a member, and counts their queries.

    .venv/bin/python -m benchmarks.pages [--nodes 1000] [--jobs 1000000] [--repeats 20] [--only TEXT]

Requests go one at a time through Django's whole handler to a PostgreSQL of its own. No scheduler or agent runs.
The exit status is 1 if any takes over 300 ms at p95, or answers with a server error.
"""

import argparse
import os
import re
import sys
import time
from typing import Any

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver

from benchmarks import times
from tests.support import throwaway
from tests.support.addresses import address_of, routes
from tests.support.services import running

TARGET_MS = 300
# What readers do besides opening a list as it comes.
_VARIATIONS = [
    *(f"/jobs/?{query}" for query in ("page=20", "state=failed", "state=active", "project=project-0")),
    *(f"/jobs/?{query}" for query in ("owner=user-400", "name=batch-1234", "name=no-such-name")),
    *(f"/api/v1/jobs?{query}" for query in ("state=queued", "project=project-0", "owner=user-400", "search=no-such")),
    *(f"/cluster/?{query}" for query in ("colour=load", "colour=temperature&group=rack", "show=idle")),
    *("/queue/?whose=mine&span=7d", "/nodes/?page=2", "/nodes/1/?span=30d", "/nodes/1/?glance"),
    *("/costs/?by=user", "/costs/?by=job", "/costs/lines/?reference=job:1", "/api/v1/audit?actor=user-400"),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--only", default="", help="Time only the addresses that hold this text.")
    given = parser.parse_args()
    with running(throwaway.POSTGRES) as database_url, running(throwaway.REDIS):
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        django.setup()
        from benchmarks.large_pool import fill
        from portal.config.memory import settle_memory

        settings.ALLOWED_HOSTS = ["testserver"]
        settings.GPUYARD_REQUESTS_PER_MINUTE = settings.GPUYARD_DEAR_REQUESTS_PER_MINUTE = 0
        call_command("migrate", verbosity=0)
        began = time.monotonic()
        examples = fill(database_url, given.nodes, given.jobs)
        print(f"Made {given.nodes:,} nodes and {given.jobs:,} past jobs in {time.monotonic() - began:.0f} s.")
        get_resolver().check()
        settle_memory()  # As a web process does once it has loaded its views.
        return 0 if measure(examples, given.repeats, given.only) else 1


def measure(examples: dict[str, Any], repeats: int, only: str = "") -> bool:
    found = {route: address_of(route, examples) for route in routes()}
    addresses = [address for address in (*filter(None, found.values()), *_VARIATIONS) if only in address]
    print(f"{'p50 ms':>7} {'p95 ms':>7} {'queries':>7} {'kB':>6}  reader    address")
    timed, faults = [], []
    for name, (pages, api) in readers().items():
        for address in addresses:
            client = api if address.startswith(("/api/", "/metrics")) else pages
            first = client.get(address)  # It also fills the caches of templates.
            if first.status_code >= 500 and address != "/readyz":
                faults.append(f"{name} {address} answered {first.status_code}")
            if first.status_code != 200 or first.streaming:
                continue
            with CaptureQueriesContext(connection) as queries:
                client.get(address)
            count, took = len(queries), sorted(_took_ms(client, address) for _ in range(repeats))
            median, p95 = took[len(took) // 2], times.p95(took)
            timed.append((p95, f"{name} {address}"))
            print(
                f"{median:7.0f} {p95:7.0f} {count:7} {len(first.content) / 1000:6.0f}  {name:9} {address}", flush=True
            )
    faults += [f"{what} took {p95:.0f} ms" for p95, what in sorted(timed, reverse=True) if p95 > TARGET_MS]
    print("No example for:", ", ".join(route for route, address in found.items() if not address and _is_read(route)))
    print(f"{len(timed)} were timed, at a load of {os.getloadavg()[0]:.1f}. The slowest p95 is {max(timed)[0]:.0f} ms.")
    print("\n".join(faults) or f"All are within {TARGET_MS} ms.")
    return not faults


def readers() -> dict[str, tuple[Client, Client]]:
    """Each with a session, and with a token. The member has five projects, and runs more jobs than anyone."""
    from projects.actor import SYSTEM
    from projects.models import User
    from projects.services.accounts import create_token, create_user

    operator = User.objects.filter(username="operator").first()
    users = {
        "operator": operator or create_user(actor=SYSTEM, username="operator", password=None, operator=True),
        "member": User.objects.get(username="user-0"),
    }
    clients = {}
    for name, user in users.items():
        token = create_token(actor=SYSTEM, user=user, name="benchmark")[1]
        clients[name] = Client(raise_request_exception=False), Client(False, False, headers=_bearing(token))
        clients[name][0].force_login(user)
    return clients


def _is_read(route: str) -> bool:
    """A button's address refuses a GET before it asks who is there."""
    return Client().get("/" + re.sub(r"<[^>]+>", "1", route)).status_code != 405


def _bearing(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _took_ms(client: Client, address: str) -> float:
    began = time.perf_counter()
    client.get(address)
    return 1000 * (time.perf_counter() - began)


if __name__ == "__main__":
    sys.exit(main())
