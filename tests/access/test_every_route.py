"""Every page, admin URL, API route, gateway route and socket, as every role, an outsider and nobody."""

import pytest
from django.urls import path, re_path

from portal.api import health_views
from portal.config import urls
from tests.access.offered import TABLES, socket_routes, unstated
from tests.access.trying import faults


def _marks(table):
    # A socket reads the database from other threads, which see only what is committed.
    return pytest.mark.django_db(transaction=any(route.kind == "socket" for route in table.ROUTES))


def test_every_route_has_a_stated_expectation(db):
    missing = unstated()
    assert not missing, "Add to a module of tests/access/tables:\n" + "\n".join(missing)


def test_a_new_route_is_noticed(db):
    urls.urlpatterns.append(path("new", health_views.alive))
    socket_routes().insert(0, re_path("^ws/new$", health_views.alive))
    try:
        assert {"GET new (None)", "socket ^ws/new$"} <= set(unstated())
    finally:
        urls.urlpatterns.pop(), socket_routes().pop(0)


@pytest.mark.parametrize("table", [pytest.param(it, id=name, marks=_marks(it)) for name, it in TABLES.items()])
def test_each_route_as_everybody(scene, table):
    getattr(table, "prepare", id)(scene)
    found = [fault for route in table.ROUTES for fault in faults(scene, route)]
    assert not found, "\n".join(found)
