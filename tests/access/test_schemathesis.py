"""Schemathesis makes requests from the API's own schema, and none may be a server error.

Random ids and names rarely get past a 404, so each case is also sent to the real objects of the access tables, with one
generated value in an otherwise good request. FUZZ_EXAMPLES and FUZZ_SEED give a longer or another run.
"""

import json
import os
import re
import socket
from urllib.parse import urlencode

import pytest
import requests
import schemathesis
from django.db import connection, transaction
from django.test import Client
from drf_spectacular.generators import SchemaGenerator
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.access.expecting import outcomes_of
from tests.access.offered import ROUTES, TABLES
from tests.access.trying import url_of

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", "6")), int(os.environ.get("FUZZ_SEED", "0"))


@schemathesis.serializer("application/gzip", "text/csv")
def as_bytes(context, value):
    return value.data if hasattr(value, "data") else str(value).encode(errors="replace")


def shape(method, path):
    return method.upper(), re.sub(r"<[^>]+>|\{[^}]+\}", "*", path).strip("/")


@pytest.fixture(scope="module")
def operations():
    document = json.loads(json.dumps(SchemaGenerator().get_schema(public=True), default=str))
    found = (result.ok() for result in schemathesis.openapi.from_dict(document).get_all_operations())
    return {shape(operation.method, operation.path): operation for operation in found}


@pytest.fixture(autouse=True)
def no_lookups(monkeypatch):
    """A made-up name must reach no resolver."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "::1"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


def test_every_operation_is_in_a_table(operations):
    assert len(operations) > 100
    assert operations.keys() - {shape(route.method, route.address) for route in ROUTES} == set()


@pytest.mark.parametrize("name", [name for name, it in TABLES.items() if any("api/" in r.address for r in it.ROUTES)])
def test_no_request_is_a_server_error(scene, operations, name, settings):
    settings.GPUYARD_REQUESTS_PER_MINUTE = settings.GPUYARD_DEAR_REQUESTS_PER_MINUTE = 0
    getattr(TABLES[name], "prepare", id)(scene)
    routes = {shape(route.method, route.address): route for route in reversed(TABLES[name].ROUTES)}
    errors = {}
    for key in sorted(routes.keys() & operations.keys()):
        errors |= fuzz(scene, routes[key], operations[key])
    assert not errors, "\n".join(errors.values())


def fuzz(scene, route, operation):
    """Gives the first request that failed, by route."""
    who = next((who for who, outcome in outcomes_of(route.expected).items() if outcome == "ok"), "operator")
    token, errors = getattr(scene.api, who).token, {}
    real_path, _, good_query = url_of(scene, route).partition("?")

    @seed(SEED)
    @settings(
        max_examples=EXAMPLES,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(map(operation.as_strategy, schemathesis.GenerationMode)), st.randoms(use_true_random=True))
    def try_case(case, dice):
        try:
            made = requests.Request(**case.as_transport_kwargs(base_url="http://testserver")).prepare()
        except (UnicodeError, requests.exceptions.InvalidHeader):
            return  # No client could send it.
        body, kind = made.body or b"", made.headers.get("Content-Type", "application/json")
        path, _, query = made.path_url.partition("?")
        tries = [(path, query, body, kind), (real_path, query, body, kind)]
        good_body = route.body if isinstance(route.body, bytes) else json.dumps(route.body)
        if isinstance(case.body, dict) and isinstance(route.body, dict):
            for key in dice.sample(list(case.body), min(len(case.body), 3)):
                tries.append(
                    (real_path, good_query, json.dumps(route.body | {key: case.body[key]}), "application/json")
                )
        for key in dice.sample(list(case.query), min(len(case.query), 3)):
            pair = urlencode({key: case.query[key]}, doseq=True, errors="replace")
            tries.append((real_path, f"{good_query}&{pair}", good_body, "application/json"))
        for each in dict.fromkeys(tries):
            if (status := send(token, route.method, *each)) >= 500:
                errors.setdefault(str(route), f"{status} for {route.method} {each!r:.600}")

    try_case()
    return errors


def send(token, method, path, query, body, content_type):
    with transaction.atomic():
        client = Client(raise_request_exception=False, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = client.generic(method, f"{path}?{query}", body, content_type)
        response.getvalue()
        if response.status_code < 500:
            connection.check_constraints()
        transaction.set_rollback(True)
    return response.status_code
