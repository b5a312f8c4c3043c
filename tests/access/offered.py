"""What the server offers, read from its URL resolver and its socket routing."""

import pkgutil
from contextlib import suppress
from functools import cache
from importlib import import_module

from django.test import RequestFactory
from django.urls import get_resolver

from portal.backoffice.site import site
from portal.live import routing
from tests.access import tables

TABLES = {it.name: import_module(f"{tables.__name__}.{it.name}") for it in pkgutil.iter_modules(tables.__path__)}
ROUTES = [route for table in TABLES.values() for route in table.ROUTES]
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def urls(patterns=None, prefix="", namespace=""):
    """Each whole pattern, with its whole name and its view."""
    for each in get_resolver().url_patterns if patterns is None else patterns:
        if hasattr(each, "url_patterns"):
            inner = f"{namespace}{each.namespace}:" if each.namespace else namespace
            yield from urls(each.url_patterns, prefix + str(each.pattern), inner)
        else:
            yield prefix + str(each.pattern), each.name and namespace + each.name, each.callback


def methods_of(view):
    """A view that takes any method counts as GET."""
    if kind := getattr(view, "view_class", None):
        return [it for it in _METHODS if it.lower() in kind.http_method_names and hasattr(kind, it.lower())]
    with suppress(Exception):
        return [it for it in _METHODS if it in view(RequestFactory().trace("/"))["Allow"]]
    return ["GET"]


def admin_urls(model):
    prefix = f"admin/{model._meta.app_label}/{model._meta.model_name}/"
    return [prefix + str(each.pattern) for each in site.get_model_admin(model).get_urls()]


def pattern_of(route):
    assert route.address in _patterns(), f"{route}: there is no such route"
    return _patterns()[route.address]


@cache
def _patterns():
    return {key: pattern for pattern, name, _ in urls() for key in (name, pattern)}


def unstated():
    stated = {(route.method, pattern_of(route)) for route in ROUTES if route.kind in ("token", "page")}
    in_admin = [url for route in ROUTES if route.kind == "admin" for url in admin_urls(route.body)]
    stated |= {(method, url) for url in in_admin for method in _METHODS}
    offered = [(method, pattern, name) for pattern, name, view in urls() for method in methods_of(view)]
    missing = [f"{method} {pattern} ({name})" for method, pattern, name in offered if (method, pattern) not in stated]
    paths = [route.address.format_map(_Ones()) for route in ROUTES if route.kind == "socket"]
    reached = {next(it for it in socket_routes() if it.pattern.match(path)) for path in paths}
    return missing + [f"socket {it.pattern}" for it in socket_routes() if it not in reached]


def socket_routes():
    return routing.router.routes


class _Ones(dict):
    def __missing__(self, key):
        return 1
