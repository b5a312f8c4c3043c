"""The scope that a request takes, unless its view names one. A write that is not listed here takes `manage`."""

import re

from projects.scopes import Scope

_WRITES = [
    (re.compile(r"jobs/<[^>]+>/budget$"), Scope.MANAGE),
    (re.compile(r"jobs/<[^>]+>/keep$"), Scope.ENTER),
    (re.compile(r"(jobs|quotes|uploads|templates)(/|$)|requests(/<[^>]+>/withdraw)?$"), Scope.JOBS),
    (re.compile(r"projects/<[^>]+>/volumes(/<[^>]+>/.+)?$|datasets/<[^>]+>/"), Scope.FILES),
]


def scope_for(method: str, route: str) -> Scope:
    if method in ("GET", "HEAD", "OPTIONS"):
        return Scope.READ
    route = route.removeprefix("api/v1/")
    return next((scope for pattern, scope in _WRITES if pattern.match(route)), Scope.MANAGE)
