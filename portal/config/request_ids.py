"""Each request and socket has an id. Its reply names it, and so does every log line that it causes."""

import logging
import os
import re
import time
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from agents import journal
from agents.protocol import URL_PREFIX

log = logging.getLogger("portal.requests")

HEADER = "X-Request-ID"
_WELL_FORMED = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_JOB = re.compile(r"/(?:api/v1/|ws/)?jobs/([0-9]{1,18})(?:/|$)")
# Agents, proxies and probes ask all the time, and are refused as a matter of course.
_MACHINES = (URL_PREFIX, "/gateway/", "/static/", "/favicon.ico")
_PROBES = ("/healthz", "/readyz")
_Handler = Callable[[HttpRequest], HttpResponseBase]


def new_id() -> str:
    return os.urandom(8).hex()


def current_id() -> str:
    return str(journal.ids.get().get("request_id", ""))


def ids_for(given: str, path: str) -> dict[str, Any]:
    ids: dict[str, Any] = {"request_id": given if _WELL_FORMED.fullmatch(given) else new_id()}
    if job := _JOB.match(path):
        ids["job_id"] = int(job[1])
    return ids


def identify_requests(handle: _Handler) -> _Handler:
    def identified(request: HttpRequest) -> HttpResponseBase:
        ids, began = ids_for(request.META.get("HTTP_X_REQUEST_ID", ""), request.path), time.monotonic()
        token = journal.ids.set(ids)
        try:
            response = handle(request)
            response[HEADER] = ids["request_id"]
            if log.isEnabledFor(level := _level(request, response.status_code)):
                _tell(level, request, response.status_code, began)
            return response
        finally:
            journal.ids.reset(token)

    return identified


def identify_sockets(app: Any) -> Any:
    async def identified(scope: Any, receive: Any, send: Any) -> None:
        ids = ids_for(dict(scope["headers"]).get(HEADER.lower().encode(), b"").decode("latin-1"), scope["path"])

        async def send_with_id(message: Any) -> None:
            if message["type"] == "websocket.accept":
                header = (HEADER.lower().encode(), ids["request_id"].encode())
                message = message | {"headers": [*message.get("headers", ()), header]}
            await send(message)

        with journal.about(**ids):
            await app(scope, receive, send_with_id)

    return identified


def _level(request: HttpRequest, status: int) -> int:
    if request.path in _PROBES:
        return logging.DEBUG
    if status >= 500:
        return logging.WARNING if status == 503 else logging.ERROR
    is_routine = request.path.startswith(_MACHINES) or (status < 400 and request.method in ("GET", "HEAD"))
    return logging.DEBUG if is_routine else logging.INFO


def _tell(level: int, request: HttpRequest, status: int, began: float) -> None:
    """Without the query, which may hold a sign-on code or what someone searched for."""
    # Only a user who is loaded already is named, since a log line must cost no query.
    actor = getattr(getattr(request, "auth", None), "name", None)
    fields = {
        "method": request.method,
        "path": request.path[:300],
        "status": status,
        "duration_ms": round((time.monotonic() - began) * 1000),
        "actor": actor or getattr(vars(request).get("_cached_user"), "username", None) or None,
    }
    log.log(level, "A request was answered.", extra=fields)
