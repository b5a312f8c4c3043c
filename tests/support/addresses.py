"""Every address of the product that a signed-in reader can GET, found from the URL resolver."""

import re

from django.urls import URLResolver, get_resolver

from agents.protocol import URL_PREFIX

_FOR_MACHINES = (URL_PREFIX.lstrip("/"), "gateway/")
_PARAMETER = re.compile(r"([\w-]+)/<(?:(\w+):)?\w+>")


def routes(resolver=None, prefix=""):
    """Those written as paths. Of the admin it gives the lists, and not each record's forms."""
    for entry in (resolver or get_resolver()).url_patterns:
        route = prefix + str(entry.pattern)
        if isinstance(entry, URLResolver):
            yield from routes(entry, route)
        elif route.startswith("admin/"):
            if (entry.name or "").endswith("_changelist"):
                yield route
        elif not route.startswith(_FOR_MACHINES) and "(" not in route and _takes_get(entry.callback):
            yield route


def address_of(route, examples):
    """`examples` gives a parameter by the word before it: "nodes" for `nodes/<str:name>`, and "nodes#" for a number.

    None if one is missing.
    """
    missing = []

    def filled(found):
        key = found[1] + "#" * (found[2] == "int")
        if key not in examples:
            missing.append(key)
        return f"{found[1]}/{examples.get(key)}"

    address = _PARAMETER.sub(filled, route)
    return None if missing or "<" in address else f"/{address}"


def _takes_get(view):
    """A page's function does not tell, and answers 405."""
    return hasattr(view.view_class, "get") if hasattr(view, "view_class") else True
