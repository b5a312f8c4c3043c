"""Schemathesis makes requests from the API's own schema, and none may be a server error.

Random ids and names rarely get past a 404, so each case is also sent to the real objects of the access tables, with one
generated value, or one from the edge of its type, in an otherwise good request. FUZZ_EXAMPLES and FUZZ_SEED
give a longer or another run.
"""

import json
import os
import random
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

from portal.api import token_views
from tests.access.expecting import outcomes_of
from tests.access.offered import ROUTES, TABLES
from tests.access.trying import url_of

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", "6")), int(os.environ.get("FUZZ_SEED", "0"))
JSON = "application/json"
# What PostgreSQL, UTF-8 or Python's dates cannot hold, and a generator seldom hits.
EDGES = {
    "string": ["a\0b", "\ud800", "9" * 5000],
    "integer": [2**31, 10**30, -(10**30)],
    "number": [1e308, -1e308, float("nan")],
    "decimal": ["1e999999", "NaN"],
    "date": ["0001-01-01", "9999-12-31"],
    "date-time": ["0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"],
}


@schemathesis.serializer("application/gzip", "text/csv")
def as_bytes(context, value):
    return value.data if hasattr(value, "data") else str(value).encode(errors="replace")


def shape(method, path):
    return method.upper(), re.sub(r"<[^>]+>|\{[^}]+\}", "*", path).strip("/")


@pytest.fixture(scope="module")
def document():
    return json.loads(json.dumps(SchemaGenerator().get_schema(public=True), default=str))


@pytest.fixture(scope="module")
def operations(document):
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
def test_no_request_is_a_server_error(scene, document, operations, name, settings):
    settings.GPUYARD_REQUESTS_PER_MINUTE = settings.GPUYARD_DEAR_REQUESTS_PER_MINUTE = 0
    getattr(TABLES[name], "prepare", id)(scene)
    routes = {shape(route.method, route.address): route for route in reversed(TABLES[name].ROUTES)}
    errors = {}
    for key in sorted(routes.keys() & operations.keys()):
        errors |= fuzz(scene, routes[key], operations[key], document)
    assert not errors, "\n".join(errors.values())


def test_a_planted_server_error_is_found(scene, document, operations, monkeypatch):
    def fail(view, slug, name):  # PostgreSQL takes no NUL, which shows only under a project that exists.
        accounts = token_views.get_managed_project(view.actor, slug).service_accounts
        return view.one(accounts.filter(username__startswith=name), scene.world.account.pk)

    path = "api/v1/projects/*/service-accounts/*"
    TABLES["sign_in"].prepare(scene)
    monkeypatch.setattr(token_views._AccountsView, "account", fail)
    route = next(it for it in ROUTES if shape(it.method, it.address) == ("DELETE", path))
    (error,) = fuzz(scene, route, operations["DELETE", path], document).values()
    assert error.startswith("500 for DELETE")


def fuzz(scene, route, operation, document):
    """Gives the first request that failed, by route."""
    who = next((who for who, outcome in outcomes_of(route.expected).items() if outcome == "ok"), "operator")
    token, errors = getattr(scene.api, who).token, {}
    real_path, _, good_query = url_of(scene, route).partition("?")
    good_body = route.body if isinstance(route.body, bytes) else json.dumps(route.body or {})
    good = (real_path, good_query, good_body, JSON)
    if outcomes_of(route.expected)[who] == "ok" and not route.headers:  # Or all the rest might stop at one refusal.
        assert send(token, route.method, *good) < 400, route

    def try_all(tries):
        for each in dict.fromkeys(tries):
            if (status := send(token, route.method, *each)) >= 500:
                errors.setdefault(str(route), f"{status} for {route.method} {each!r:.600}")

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
        body, kind = made.body or b"", made.headers.get("Content-Type", JSON)
        path, _, query = made.path_url.partition("?")
        tries = [(path, query, body, kind), (real_path, query, body, kind)]
        if isinstance(case.body, dict) and not isinstance(route.body, bytes):
            for key in dice.sample(list(case.body), min(len(case.body), 3)):
                tries.append((real_path, good_query, json.dumps((route.body or {}) | {key: case.body[key]}), JSON))
        for key in dice.sample(list(case.query), min(len(case.query), 3)):
            pair = urlencode({key: case.query[key]}, doseq=True, errors="replace")
            tries.append((real_path, f"{good_query}&{pair}", good_body, JSON))
        try_all(tries)

    try_case()
    try_all((path, *good[1:]) for path in paths_with_an_edge(operation.path, real_path))
    edges = list(requests_with_an_edge(document, operation, route.body, *good[:3]))
    try_all(random.Random(SEED).sample(edges, min(len(edges), EXAMPLES)))
    return errors


def paths_with_an_edge(template, real_path):
    """Each part in turn, so that a name is also tried under a parent that exists."""
    parts = real_path.split("/")
    for index, name in enumerate(template.split("/")):
        if name.startswith("{"):
            edge = "9" * 30 if parts[index].isdecimal() else "a%00b"
            yield "/".join([*parts[:index], edge, *parts[index + 1 :]])


def requests_with_an_edge(document, operation, body, path, query, good_body):
    def resolved(schema):
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def edges(schema):
        kinds = (schema := resolved(schema)).get("format", schema.get("type", "string"))
        for kind in [kinds] if isinstance(kinds, str) else kinds:
            if kind == "array":
                yield from ([edge] for edge in edges(schema.get("items", {})))
            elif kind != "null":
                yield from EDGES.get({"double": "number", "int64": "integer"}.get(kind, kind), EDGES["string"])

    described = document["paths"][operation.path][operation.method.lower()]
    for parameter in described.get("parameters", ()):
        for edge in edges(parameter["schema"]) if parameter["in"] == "query" else ():
            pair = urlencode({parameter["name"]: edge}, doseq=True, errors="surrogatepass")
            yield path, f"{query}&{pair}", good_body, JSON
    schema = described.get("requestBody", {}).get("content", {}).get(JSON, {}).get("schema", {})
    for key, field in resolved(schema).get("properties", {}).items() if not isinstance(body, bytes) else ():
        for edge in edges(field):
            yield path, query, json.dumps((body or {}) | {key: edge}), JSON


def send(token, method, path, query, body, content_type):
    with transaction.atomic():
        client = Client(raise_request_exception=False, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = client.generic(method, f"{path}?{query}", body, content_type)
        response.getvalue()
        if response.status_code < 500:
            connection.check_constraints()
        transaction.set_rollback(True)
    return response.status_code
